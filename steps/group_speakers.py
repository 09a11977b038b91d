#!/usr/bin/env python3
"""Divide each language's speakers into groups, by gender or by clustering, and write them to groups.tsv.

Example:
  steps/group_speakers.py --pprlm.groups=2 exp/segments/train exp/plp/feats/train exp/segments/dev \\
    exp/plp/feats/dev exp/plp/frontend exp/plp/speaker_groups
"""

import logging
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np

from lidrec.jobs.step import Job, run
from lidrec.segmentation.segments import SegmentDir
from lidrec.systems.feature_dir import FeatureDir
from lidrec.systems.pprlm.config import PprlmConfig
from lidrec.systems.pprlm.speaker_groups import compute_scatter_matrix, group_speakers, write_speaker_groups
from lidrec.utils.arrays import Matrix

logger = logging.getLogger(__name__)

SETTINGS = ["pprlm.groups"]
MAX_SEGMENTS_PER_SPEAKER = 12


def main(
    job: Job, train_segments: Path, train_feats: Path, dev_segments: Path, dev_feats: Path, frontend_dir: Path
) -> None:
    scatters: dict[str, dict[str, Matrix]] = defaultdict(dict)  # by language and speaker
    genders: dict[str, str] = {}
    segment_counts: Counter[tuple[str, str]] = Counter()
    for segments_dir, feats_dir in ((train_segments, train_feats), (dev_segments, dev_feats)):
        features = FeatureDir(feats_dir, frontend_dir)
        for segment in SegmentDir(segments_dir).iterate_segments():
            language, speaker = segment.language, segment.speaker
            is_usable = segment.is_uncut_speech and not segment.copy_index and language
            if is_usable and segment_counts[language, speaker] < MAX_SEGMENTS_PER_SPEAKER:
                segment_counts[language, speaker] += 1
                scatter = compute_scatter_matrix(features.read_frames(segment.chunk_ids[0]))
                scatters[language][speaker] = scatters[language].get(speaker, 0) + scatter
                genders.setdefault(speaker, segment.gender)

    group_by_speaker: dict[tuple[str, str], int] = {}
    gender_grouped_count = 0
    for language, scatter_by_speaker in sorted(scatters.items()):
        speakers = list(scatter_by_speaker)
        groups, is_by_gender = group_speakers(
            np.array(list(scatter_by_speaker.values())),
            [genders[speaker] for speaker in speakers],
            job.settings.get_group(PprlmConfig).groups,
        )
        gender_grouped_count += is_by_gender
        group_by_speaker |= {
            (language, speaker): group for speaker, group in zip(speakers, groups, strict=True)
        }
    with job.output() as output_dir:
        write_speaker_groups(output_dir, group_by_speaker)
    clustered_count = len(scatters) - gender_grouped_count
    logger.info(
        "Speaker groups: %d languages by gender, %d by clustering", gender_grouped_count, clustered_count
    )


if __name__ == "__main__":
    run(main, SETTINGS)
