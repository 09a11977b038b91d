#!/usr/bin/env python3
"""Write feats.scp with the final frames of each utterance: those that the UBM is trained on and scores.

For MFCCs, that is after RASTA, SDC, CMVN and VAD. Kaldi's programs can use them with exp/mfcc/ubm/final.dubm.
An utterance without speech has no entry.

Example:
  steps/export_frames.py exp/segments/train exp/mfcc/feats/train exp/mfcc/frontend exp/mfcc/frames/train
"""

from pathlib import Path

import numpy as np

from lidrec.io.kaldi_table import ArkWriter
from lidrec.jobs.step import Job, run
from lidrec.segmentation.segments import SegmentDir
from lidrec.systems.feature_dir import FeatureDir

SETTINGS: list[str] = []


def main(job: Job, segments_dir: Path, feats_dir: Path, frontend_dir: Path) -> None:
    features = FeatureDir(feats_dir, frontend_dir)
    for shard, output_dir in job.shards():
        segments_by_utterance = dict(SegmentDir(segments_dir).iterate_utterance_segments(shard))
        with ArkWriter(output_dir / f"feats.{shard}.ark") as writer:
            for utterance_id, segments in segments_by_utterance.items():
                chunk_ids = [*segment.chunk_ids for segment in segments]
                writer.write(utterance_id, np.concatenate(list(map(features.read_frames, chunk_ids))))


if __name__ == "__main__":
    run(main, SETTINGS)
