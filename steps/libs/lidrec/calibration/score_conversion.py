"""From the members' raw scores of a test set to each system's detection LLRs."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from lidrec.calibration.calibrated_system import CalibratedSystem, MemberScores
from lidrec.classifiers.blocks import get_row_blocks
from lidrec.utils.arrays import Mask, Matrix, Vector


class DetectionLlrs(NamedTuple):
    """By system: LLRs [segment_count, target_count]."""

    closed_set: dict[str, Matrix]
    open_set: dict[str, Matrix]  # of the systems that have an out-of-set detector


def restore_silent_segments(llrs: Matrix, durations: Vector) -> Matrix:
    """Insert a row of zeros, which is no evidence, for each segment whose speech duration is 0."""
    all_llrs = np.zeros((len(durations), llrs.shape[1]))
    all_llrs[durations > 0] = llrs
    return all_llrs


def convert_scores_to_llrs(
    systems: Mapping[str, CalibratedSystem], scores: MemberScores, durations: Vector, is_target: Mask
) -> DetectionLlrs:
    """`durations` covers every segment, and `scores` only those with speech. `is_target` selects columns."""
    llrs = DetectionLlrs({}, {})
    speech_rows = np.flatnonzero(durations > 0)
    for name, system in systems.items():
        conversions = [(llrs.closed_set, system.compute_closed_set_llrs)]
        if system.out_of_set_detector is not None and len(speech_rows):
            conversions.append((llrs.open_set, system.compute_open_set_llrs))
        for llrs_by_system, compute_llrs in conversions:
            llrs_by_system[name] = system_llrs = np.zeros((len(durations), np.count_nonzero(is_target)))
            for block in get_row_blocks(scores[system.members[0]]):
                block_scores = {member: scores[member][block] for member in system.members}
                rows = speech_rows[block]
                system_llrs[rows] = compute_llrs(block_scores, durations[rows], is_target)
    return llrs
