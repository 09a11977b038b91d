#!/usr/bin/env python3
"""Convert raw test scores to detection LLRs: SET/SYSTEM.tsv, and SET/open/SYSTEM.tsv for the open set.

Example:
  steps/apply_fusion.py --sets=test exp/segments exp/fusion exp/raw_scores/{gmm_svm,ivector,pprlm} exp/llrs
"""

import itertools
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from lidrec.calibration.calibrated_system import CalibratedSystem
from lidrec.calibration.score_conversion import convert_scores_to_llrs, restore_silent_segments
from lidrec.io.scores import read_scores, write_scores
from lidrec.jobs.step import Job, run
from lidrec.metrics import compute_detection_llrs
from lidrec.segmentation.segments import FULL_LEVEL, SegmentDir
from lidrec.systems.reporting import read_reported_systems
from lidrec.systems.serialization import load_component
from lidrec.utils.arrays import Mask, Matrix

SETTINGS: list[str] = []


def generate_llr_tables(
    reported: Mapping[str, Any], set_dir: Path, score_paths: Mapping[str, Path]
) -> Iterator[tuple[str, list[str], Matrix]]:
    """Yield each table's file stem, segment ids and LLRs. Memory holds one system's tables at a time."""
    rows = [
        (segment.id, segment.speech_duration, segment.duration_level == FULL_LEVEL)
        for segment in SegmentDir(set_dir).iterate_segments()
    ]
    segment_ids = [segment_id for segment_id, _, _ in rows]
    durations = np.array([duration for _, duration, _ in rows])
    is_uncut = np.array([is_full_level for _, _, is_full_level in rows], bool)
    is_target = reported["is_target"]

    def compute_llrs(name: str, system: CalibratedSystem, is_scored: Mask) -> dict[str, Matrix]:
        scored_ids = set(itertools.compress(segment_ids, is_scored))
        member_scores = {}
        for member in system.members:
            table = read_scores(score_paths[member])
            member_scores[member] = table.values[
                np.array([key in scored_ids for key in table.segments], bool)
            ]
        closed_set, open_set = convert_scores_to_llrs(
            {name: system}, member_scores, durations[is_scored], is_target
        )
        return closed_set | {f"open/{name}": llrs for llrs in open_set.values()}

    for name, system in reported["calibrated"].items():
        llrs_by_stem = compute_llrs(name, system, np.ones_like(is_uncut))
        if utterance_system := reported["utterance_level"].get(name):  # the fusion
            for stem, llrs in compute_llrs(name, utterance_system, is_uncut).items():
                llrs_by_stem[stem][is_uncut] = llrs
        yield from ((stem, segment_ids, llrs) for stem, llrs in llrs_by_stem.items())
    utterance_ids = list(itertools.compress(segment_ids, is_uncut))
    for name, system in reported["utterance_level"].items():
        if name not in reported["calibrated"]:
            yield from (
                (stem, utterance_ids, llrs) for stem, llrs in compute_llrs(name, system, is_uncut).items()
            )
    for name, (source_name, needs_normalization) in reported["raw"].items():
        scores = read_scores(score_paths[source_name]).values[:, is_target]
        llrs = compute_detection_llrs(scores) if needs_normalization else scores
        yield name, segment_ids, restore_silent_segments(llrs, durations)


def main(job: Job, segments_dir: Path, fusion_dir: Path, *raw_score_dirs: Path, sets: str = "test") -> None:
    reported = load_component(fusion_dir / "reported")
    target_languages, _ = read_reported_systems(fusion_dir)
    with job.output() as output_dir:
        for set_name in sets.split(","):
            paths = (*(directory / set_name).glob("*.tsv") for directory in raw_score_dirs)
            tables = generate_llr_tables(
                reported, segments_dir / set_name, {path.stem: path for path in paths}
            )
            for stem, segment_ids, llrs in tables:
                write_scores(output_dir / set_name / f"{stem}.tsv", segment_ids, target_languages, llrs)


if __name__ == "__main__":
    run(main, SETTINGS)
