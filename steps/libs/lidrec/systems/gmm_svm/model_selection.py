"""GMM-SVM's model selection on dev: the number of features, and the iteration for each test duration."""

import itertools
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from lidrec.classifiers.linear_fusion import LinearFusion
from lidrec.classifiers.linear_svm import LinearSvm
from lidrec.classifiers.scorer import DurationScorer
from lidrec.model_selection.cross_validation import (
    FittedBackend,
    compute_calibrated_losses,
    has_enough_data_to_select,
    select_candidate,
)
from lidrec.model_selection.splitter import HOLD_OUT_DEV, HOLD_OUT_NOTHING, HoldOut, iterate_folds
from lidrec.model_selection.training_set import TrainingSet
from lidrec.systems.gmm_svm.iterations import IterationCache
from lidrec.utils.arrays import Matrix
from lidrec.utils.threads import map_in_threads

_TEST_DURATIONS = (3, 10, 30)  # seconds; the nominal duration of each band
_DURATION_LIMITS = (5.5, 17.0)  # seconds; the boundaries between the bands

type _DevScores = Mapping[tuple[int, int], Matrix]  # by (feature count, level index): [dev rows, languages]


class _Plan(NamedTuple):
    feature_count: int  # per SVM; 0: all
    level_indices: tuple[int, ...]  # the iteration that scores each duration band
    gains: Mapping[int, float]  # by level index: puts its scores on the last level's scale; 1 if absent


def _get_default_level_indices(iterations: IterationCache) -> tuple[int, ...]:
    """Return the last level or, with --svm.choose-iteration=false, the nearest one to each band."""
    if iterations.config.choose_iteration:
        return (len(iterations.levels) - 1,) * len(_TEST_DURATIONS)
    mean_durations = [np.mean([s.speech_duration for s in level.segments]) for level in iterations.levels]
    distances = np.abs(np.log(mean_durations) - np.log(_TEST_DURATIONS)[:, None])
    return tuple(distances.argmin(axis=1).tolist())


def _estimate_calibration_scale(scores: Matrix, dev_set: TrainingSet) -> float:
    return float(LinearFusion.fit(scores[None], dev_set.speech_durations, dev_set.labels).scales.mean())


def _select_plan(iterations: IterationCache, dev_set: TrainingSet, dev_scores: _DevScores) -> _Plan:
    """Select on the rows of `dev_set` only. Without a significant gain, the defaults stay."""
    feature_counts = iterations.feature_counts
    default_indices = _get_default_level_indices(iterations)
    if not has_enough_data_to_select(dev_set.speakers):
        return _Plan(feature_counts[0], default_indices, {})
    compute_losses = partial(
        compute_calibrated_losses, speech_durations=dev_set.speech_durations, labels=dev_set.labels
    )
    losses = dict(zip(dev_scores, map_in_threads(compute_losses, dev_scores.values()), strict=True))
    bands = np.searchsorted(_DURATION_LIMITS, dev_set.speech_durations)
    last_index = len(iterations.levels) - 1

    def select_level(feature_count: int, band: int) -> int:
        if not iterations.config.choose_iteration:
            return default_indices[band]
        in_band = bands == band
        band_losses = [losses[feature_count, index][in_band] for index in range(last_index, -1, -1)]
        return last_index - select_candidate(band_losses, dev_set.labels[in_band], dev_set.speakers[in_band])

    indices_by_count = {
        count: tuple(select_level(count, band) for band in range(len(_TEST_DURATIONS)))
        for count in feature_counts
    }
    plan_losses = [
        np.choose(bands, [losses[count, index] for index in indices_by_count[count]])
        for count in feature_counts
    ]
    feature_count = feature_counts[select_candidate(plan_losses, dev_set.labels, dev_set.speakers)]
    level_indices = indices_by_count[feature_count]

    # Stage 10 fits one calibration for all bands, so the selected iterations need a common scale.
    gains = {}
    if other_indices := set(level_indices) - set(default_indices):
        last_scale = _estimate_calibration_scale(dev_scores[feature_count, last_index], dev_set)
        for index in other_indices:
            gains[index] = _estimate_calibration_scale(dev_scores[feature_count, index], dev_set) / last_scale
    return _Plan(feature_count, level_indices, gains)


def _build_band_svms(iterations: IterationCache, hold_out: HoldOut, plan: _Plan) -> list[LinearSvm]:
    """Return the SVM of each duration band. Bands with the same level share one object."""
    svm_by_level = {}
    for index in set(plan.level_indices):
        svm = iterations.get_result(hold_out, plan.feature_count, index).svm
        gain = np.float32(plan.gains.get(index, 1))
        svm_by_level[index] = replace(svm, weights=svm.weights * gain, bias=svm.bias * gain)
    return [svm_by_level[index] for index in plan.level_indices]


def _describe_plan(iterations: IterationCache, plan: _Plan) -> str:
    durations_by_level: dict[int, list[str]] = {}
    for duration, index in zip(_TEST_DURATIONS, plan.level_indices, strict=True):
        durations_by_level.setdefault(index, []).append(str(duration))
    lines = []
    for index, durations in durations_by_level.items():
        result = iterations.get_result(HOLD_OUT_NOTHING, plan.feature_count, index)
        lines.append(
            f"Tests of {', '.join(durations)} s use the SVMs trained on {result.describe_selection()}"
        )
    return "\n".join(lines)


def fit_gmm_svm(iterations: IterationCache) -> FittedBackend:
    """Select a plan on dev, and return the final SVMs with the held-out scores.

    A fold's held-out scores use SVMs that did not train on it, and the plan and gains that the other folds of
    dev select.
    """
    training_set = iterations.training_set
    iterations.train_levels()
    level_keys = itertools.product(range(len(iterations.levels)), iterations.feature_counts)
    dev_svms = {
        (count, index): iterations.get_result(HOLD_OUT_DEV, count, index).svm for index, count in level_keys
    }
    dev_scores = dict(zip(dev_svms, iterations.get_dev_scores(list(dev_svms.values())), strict=True))
    dev_set = training_set.select_rows(iterations.dev_rows)

    held_out_rows = np.flatnonzero(training_set.held_out)
    held_out_scores = np.empty((len(held_out_rows), len(training_set.languages)))
    for fold, in_fold in iterate_folds(training_set.folds[held_out_rows]):
        other_rows = np.flatnonzero(dev_set.folds != fold)
        other_scores = {key: scores[other_rows] for key, scores in dev_scores.items()}
        fold_plan = _select_plan(iterations, dev_set.select_rows(other_rows), other_scores)
        band_svms = _build_band_svms(iterations, training_set.splitter.get_hold_out(fold), fold_plan)
        rows = held_out_rows[in_fold]
        distinct_svms = list(dict.fromkeys(band_svms))
        scores_by_svm = dict(zip(distinct_svms, iterations.compute_scores(distinct_svms, rows), strict=True))
        bands = np.searchsorted(_DURATION_LIMITS, training_set.speech_durations[rows])
        held_out_scores[in_fold] = np.choose(bands[:, None], [scores_by_svm[svm] for svm in band_svms])

    plan = _select_plan(iterations, dev_set, dev_scores)
    band_svms = _build_band_svms(iterations, HOLD_OUT_NOTHING, plan)
    if len(set(band_svms)) == 1:
        scorer = DurationScorer((band_svms[0],))
    else:
        scorer = DurationScorer(tuple(band_svms), _DURATION_LIMITS)
    return FittedBackend(scorer, held_out_scores, _describe_plan(iterations, plan))
