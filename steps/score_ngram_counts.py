#!/usr/bin/env python3
"""Score test sets with the back ends of a PPRLM system. SET/SYSTEM.tsv holds the raw scores.

The last inputs are two directories per set: its segments and its n-gram counts.

Example:
  steps/score_ngram_counts.py exp/systems/pprlm exp/plp/ngrams/extractor exp/segments/test \\
    exp/plp/counts/test exp/raw_scores/pprlm
"""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from lidrec.jobs.step import Job, run
from lidrec.segmentation.segments import Segment
from lidrec.systems.pprlm.ngram_counts import read_counts, sum_chunk_statistics
from lidrec.systems.raw_scores import group_set_dirs, write_raw_scores
from lidrec.systems.serialization import load_component
from lidrec.utils.arrays import Vector

SETTINGS: list[str] = []


def main(job: Job, system_dir: Path, extractor_dir: Path, *set_dirs: Path) -> None:
    sets = group_set_dirs(set_dirs, ("segments", "counts"))
    extractor = load_component(extractor_dir)

    def extract_vectors(counts_dir: Path, shard: str, segments: Sequence[Segment]) -> Iterator[Vector]:
        statistics_by_chunk = read_counts(counts_dir, shard)
        for segment in segments:
            yield extractor.extract_vector(sum_chunk_statistics(statistics_by_chunk, segment))

    with job.output() as output_dir:
        for segments_dir, counts_dir in sets:
            write_raw_scores(system_dir, segments_dir, partial(extract_vectors, counts_dir), output_dir)


if __name__ == "__main__":
    run(main, SETTINGS)
