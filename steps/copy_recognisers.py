#!/usr/bin/env python3
"""Import the phone recognizers of another experiment, to decode the sets in SEGMENTS_DIRS.

Example:
  steps/copy_recognisers.py --phones.recogniser-dir=../other/exp/plp/recognisers exp/plp/frontend \\
    exp/segments/{train,dev,test} exp/plp/recognisers
"""

import logging
from pathlib import Path

from lidrec.jobs.step import Job, run
from lidrec.phone_recognition.training import NO_FOLD
from lidrec.segmentation.segments import SegmentDir
from lidrec.systems.pprlm.config import PhonesConfig
from lidrec.systems.pprlm.recognizer_import import import_recognizers
from lidrec.systems.serialization import load_component

logger = logging.getLogger(__name__)

SETTINGS = ["phones.recogniser-dir", "phones.beam", "phones.prior-weight", "phones.frame-step"]


def main(job: Job, frontend_dir: Path, *segments_dirs: Path) -> None:
    frontend = load_component(frontend_dir)
    speakers = {segment.speaker for path in segments_dirs for segment in SegmentDir(path).iterate_segments()}
    config = job.settings.get_group(PhonesConfig)
    trained = import_recognizers(config, frontend, speakers)
    with job.output() as output_dir:
        trained.write(output_dir, frontend)
    names = ", ".join(trained.by_held_out_fold[NO_FOLD].names)
    logger.info("Recognizers from %s: %s", config.recogniser_dir, names)


if __name__ == "__main__":
    run(main, SETTINGS)
