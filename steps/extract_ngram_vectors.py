#!/usr/bin/env python3
"""Write each segment's score vector to scores.scp.

Example:
  steps/extract_ngram_vectors.py exp/segments/test exp/plp/counts/test exp/plp/ngrams/extractor \\
    exp/plp/ngram_vectors/test
"""

from pathlib import Path

from lidrec.io.kaldi_table import ArkWriter
from lidrec.jobs.step import Job, run
from lidrec.segmentation.segments import SegmentDir
from lidrec.systems.pprlm.ngram_counts import CountedSet
from lidrec.systems.serialization import load_component

SETTINGS: list[str] = []


def main(job: Job, segments_dir: Path, counts_dir: Path, extractor_dir: Path) -> None:
    counted_set = CountedSet(SegmentDir(segments_dir), counts_dir)
    extractor = load_component(extractor_dir)
    for shard, output_dir in job.shards():
        with ArkWriter(output_dir / f"scores.{shard}.ark") as writer:
            for segment, statistics in counted_set.read_statistics(shard):
                writer.write(segment.id, extractor.compute_scores(statistics))


if __name__ == "__main__":
    run(main, SETTINGS)
