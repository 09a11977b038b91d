#!/usr/bin/env python3
"""Extract an x-vector for each segment.

Example:
  steps/extract_xvectors.py exp/segments/test exp/xvector/feats/test exp/xvector/frontend \\
    exp/xvector/extractor exp/xvector/vectors/test
"""

from pathlib import Path

import numpy as np

from lidrec.io.kaldi_table import ArkWriter
from lidrec.jobs.step import Job, run
from lidrec.segmentation.segments import SegmentDir
from lidrec.systems.feature_dir import FeatureDir
from lidrec.systems.serialization import load_component
from lidrec.systems.xvector.extractor import XvectorExtractor

SETTINGS: list[str] = []


def main(job: Job, segments_dir: Path, feats_dir: Path, frontend_dir: Path, extractor_dir: Path) -> None:
    extractor: XvectorExtractor = load_component(extractor_dir)
    features = FeatureDir(feats_dir, frontend_dir)
    for shard, output_dir in job.shards():
        statistics_by_chunk = {
            chunk_id: extractor.accumulate_statistics(frames)
            for chunk_id, frames in features.read_shard_frames(shard)
        }
        with ArkWriter(output_dir / f"vectors.{shard}.ark") as writer:
            for segment in SegmentDir(segments_dir).read_segments(shard):
                if chunk_statistics := [statistics_by_chunk[chunk_id] for chunk_id in segment.chunk_ids]:
                    writer.write(segment.id, extractor.extract_vector(np.sum(chunk_statistics, axis=0)))


if __name__ == "__main__":
    run(main, SETTINGS)
