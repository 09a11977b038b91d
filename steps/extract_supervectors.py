#!/usr/bin/env python3
"""Extract a MAP supervector for each segment with at least --supervector.min-seconds of speech.

With --training-set=true, extract those of the longest duration level instead, and write the extractor too.

Example:
  steps/extract_supervectors.py exp/segments/test exp/mfcc/feats/test exp/mfcc/posteriors/test \\
    exp/mfcc/frontend exp/mfcc/ubm exp/mfcc/supervectors/test
"""

from pathlib import Path

from lidrec.gmm.supervector import SupervectorExtractor
from lidrec.io.kaldi_table import ArkWriter
from lidrec.jobs.step import Job, run
from lidrec.segmentation.segments import SegmentDir
from lidrec.systems.feature_dir import FeatureDir
from lidrec.systems.serialization import load_component, save_component
from lidrec.systems.stored_statistics import StoredStatistics

SETTINGS = ["supervector"]


def main(
    job: Job,
    segments_dir: Path,
    feats_dir: Path,
    posteriors_dir: Path,
    frontend_dir: Path,
    ubm_dir: Path,
    *,
    training_set: bool = False,
) -> None:
    config = job.settings.supervector
    segment_dir = SegmentDir(segments_dir)
    extractor = SupervectorExtractor(load_component(ubm_dir), config.relevance, config.unit_length)
    statistics = StoredStatistics(extractor.ubm, FeatureDir(feats_dir, frontend_dir), posteriors_dir)
    first_level = next(segment_dir.read_duration_levels())[1] if training_set else []
    for shard, output_dir in job.shards():
        if training_set:
            # A level's segment may span shards. It belongs to the shard of its first chunk.
            chunk_ids = {chunk.id for chunk in segment_dir.read_chunks(shard)}
            segments = [segment for segment in first_level if segment.chunk_ids[0] in chunk_ids]
            if shard == next(iter(segment_dir.shard_durations)):
                save_component(extractor, output_dir / "extractor")
        else:
            segments = [
                segment
                for segment in segment_dir.read_segments(shard)
                if segment.chunk_parts and segment.speech_duration >= config.min_seconds
            ]
        with ArkWriter(output_dir / f"vectors.{shard}.ark") as writer:
            for segment in segments:
                writer.write(segment.id, extractor.extract_vector(statistics.accumulate_segment(segment)))


if __name__ == "__main__":
    run(main, SETTINGS)
