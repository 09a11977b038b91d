#!/usr/bin/env python3
"""Check that the table `--feats NAME` has every utterance, and save its dimension and frame shift.

The inputs are pairs of directories: a set's segments and its VAD output. The first set is measured.

The example reads the output of export_frames.py's example.

Example:
  steps/make_external_frontend.py --name=own --feats=own=exp/mfcc/frames/train/feats.scp \\
    exp/segments/train exp/speech/train exp/external/feats/own/frontend
"""

import itertools
import logging
from pathlib import Path

from lidrec.errors import LidrecError
from lidrec.io.kaldi_table import ScpReader
from lidrec.jobs.step import Job, run
from lidrec.segmentation.segments import SegmentDir
from lidrec.systems.external.frontend import ExternalFrontend
from lidrec.systems.external.tables import ExternalFeatures
from lidrec.systems.serialization import save_component

SETTINGS = ["feats", "external.cmvn"]

_SAMPLED_UTTERANCE_COUNT = 100

logger = logging.getLogger(__name__)


def main(job: Job, *set_dirs: Path, name: str) -> None:
    if not set_dirs or len(set_dirs) % 2:
        raise LidrecError("make_external_frontend.py needs a segments and a VAD directory for each set.")
    features = ExternalFeatures(job.settings.feats, name)
    keys_by_set = {
        path.name: [key for key, _ in SegmentDir(path).iterate_utterance_segments()] for path in set_dirs[::2]
    }
    for set_name, keys in keys_by_set.items():
        features.check_keys(keys, set_name)

    keys = keys_by_set[set_dirs[0].name]
    sampled_keys = itertools.islice(keys, 0, None, max(len(keys) // _SAMPLED_UTTERANCE_COUNT, 1))
    speech_reader = ScpReader(set_dirs[1] / "vad.scp")
    speech_masks = {key: speech_reader.read_vector(key) > 0 for key in sampled_keys}
    job.add_file_dependencies(features.list_files(speech_masks))
    frontend = ExternalFrontend.from_sample(features, speech_masks, job.settings.external.cmvn)
    with job.output() as output_dir:
        save_component(frontend, output_dir)

    details = f"{1 / frontend.frame_shift_seconds:.0f} frames per second"
    if features.has_vad:
        details += ", with vad.scp"
    elif not frontend.is_time_aligned:
        details = "speech frames only, as their number is not proportional to the duration"
    logger.info("%s: dimension %d, %s", features.description, frontend.dim, details)


if __name__ == "__main__":
    run(main, SETTINGS)
