#!/usr/bin/env python3
"""Write SET/vectors.scp for the table `--embeddings NAME`, keyed by each utterance's first segment.

The vectors are centered on the mean of the first set, and scaled to length 1.

Example:
  steps/import_embeddings.py --name=own --embeddings=own=exp/mfcc/ivectors/dev/vectors.scp \\
    exp/segments/dev exp/external/embeddings/own
"""

import logging
import statistics
from pathlib import Path

import numpy as np

from lidrec.errors import LidrecError
from lidrec.io.kaldi_table import ArkWriter
from lidrec.jobs.step import Job, run
from lidrec.segmentation.segments import SegmentDir
from lidrec.systems.external.tables import ExternalTable

SETTINGS = ["embeddings"]

_SAMPLED_UTTERANCE_COUNT = 20

logger = logging.getLogger(__name__)


def main(job: Job, *segments_dirs: Path, name: str) -> None:
    if not segments_dirs:
        raise LidrecError("import_embeddings.py needs at least one segments directory. See --help.")
    table = ExternalTable("embeddings", job.settings.embeddings, name)
    segment_ids_by_set = {
        path.name: {key: segments[0].id for key, segments in SegmentDir(path).iterate_utterance_segments()}
        for path in segments_dirs
    }
    for set_name, segment_id_by_utterance in segment_ids_by_set.items():
        table.check_keys(segment_id_by_utterance, set_name)
        job.add_file_dependencies(table.list_files(segment_id_by_utterance))

    training_keys = list(segment_ids_by_set[segments_dirs[0].name])
    dim = statistics.mode(len(table.read_vector(key)) for key in training_keys[:_SAMPLED_UTTERANCE_COUNT])
    mean = sum((table.read_vector(key, dim) for key in training_keys), np.zeros(dim)) / len(training_keys)
    with job.output() as output_dir:
        for set_name, segment_id_by_utterance in segment_ids_by_set.items():
            (output_dir / set_name).mkdir()
            with ArkWriter(output_dir / set_name / "vectors.ark") as writer:
                for key, segment_id in segment_id_by_utterance.items():
                    vector = table.read_vector(key, dim) - mean
                    writer.write(segment_id, (vector / (np.linalg.norm(vector) or 1)).astype(np.float32))
    logger.info("%s: dimension %d", table.description, dim)


if __name__ == "__main__":
    run(main, SETTINGS)
