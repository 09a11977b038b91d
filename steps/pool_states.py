#!/usr/bin/env python3
"""Pool an encoder's states over each segment: every layer's mean and deviation, and the decoder's state.

With --statistics=bigram or covariance, the vectors hold those statistics of the frames instead.

Example:
  steps/pool_states.py exp/segments/test exp/encoder/feats/test exp/encoder/frontend exp/encoder/pooled/test
"""

from pathlib import Path

import numpy as np

from lidrec.errors import LidrecError
from lidrec.io.kaldi_table import ArkWriter, ScpReader
from lidrec.jobs.step import Job, run
from lidrec.segmentation.segments import SegmentDir
from lidrec.systems.embedding.frame_pairs import BigramExtractor, CovarianceExtractor
from lidrec.systems.embedding.pooling import PooledStatesExtractor
from lidrec.systems.parts import Extractor
from lidrec.systems.serialization import load_component, save_component

SETTINGS: list[str] = []


def main(
    job: Job, segments_dir: Path, feats_dir: Path, frontend_dir: Path, *, statistics: str = "moments"
) -> None:
    segment_lists = SegmentDir(segments_dir)
    network = load_component(frontend_dir).network
    extractors: dict[str, Extractor] = {
        "moments": PooledStatesExtractor.from_network(network),
        "bigram": BigramExtractor(),
        "covariance": CovarianceExtractor(),
    }
    if statistics not in extractors:
        raise LidrecError(f"--statistics is {statistics!r}. Choose one of {', '.join(extractors)}.")
    extractor = extractors[statistics]
    chunk_reader = ScpReader(feats_dir / f"{extractor.input_table}.scp")
    first_shard = next(iter(segment_lists.shard_durations))
    for shard, output_dir in job.shards():
        with ArkWriter(output_dir / f"vectors.{shard}.ark") as writer:
            for segment in segment_lists.read_segments(shard):
                chunk_statistics = [
                    extractor.accumulate_statistics(chunk_reader.read_vector(chunk_id))
                    for chunk_id in segment.chunk_ids
                ]
                if chunk_statistics:
                    writer.write(segment.id, extractor.extract_vector(np.sum(chunk_statistics, axis=0)))
        if shard == first_shard:
            save_component(extractor, output_dir / "extractor")


if __name__ == "__main__":
    run(main, SETTINGS)
