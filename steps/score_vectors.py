#!/usr/bin/env python3
"""Score test vectors with every back end of a system directory. SET/SYSTEM.tsv holds the raw scores.

The system directory is followed by one pair of directories per set: its segments and its vectors.

Example:
  steps/score_vectors.py exp/systems/ivector exp/segments/test exp/mfcc/ivectors/test exp/raw_scores/ivector
"""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from lidrec.io.kaldi_table import ScpReader
from lidrec.jobs.step import Job, run
from lidrec.segmentation.segments import Segment
from lidrec.systems.raw_scores import group_set_dirs, write_raw_scores
from lidrec.utils.arrays import Vector

SETTINGS: list[str] = []


def read_segment_vectors(reader: ScpReader, shard: str, segments: Sequence[Segment]) -> Iterator[Vector]:
    return (reader.read_vector(segment.id) for segment in segments)


def main(job: Job, system_dir: Path, *set_dirs: Path) -> None:
    sets = group_set_dirs(set_dirs, ("segments", "vectors"))
    with job.output() as output_dir:
        for segments_dir, vectors_dir in sets:
            source = partial(read_segment_vectors, ScpReader(vectors_dir / "vectors.scp"))
            write_raw_scores(system_dir, segments_dir, source, output_dir)


if __name__ == "__main__":
    run(main, SETTINGS)
