"""The two experiments of the GMM-SVM paper (section 5), trained on train and calibrated on dev."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from lidrec.classifiers.linear_svm import LinearSvm
from lidrec.classifiers.scorer import DurationScorer
from lidrec.model_selection.cross_validation import FittedBackend
from lidrec.model_selection.splitter import HOLD_OUT_DEV
from lidrec.systems.gmm_svm.iterations import PAPER_FEATURE_DIVISOR, IterationCache
from lidrec.systems.gmm_svm.training import select_next_features, train_iteration
from lidrec.systems.reporting import ExperimentPoint
from lidrec.systems.system_dir import TrainedSystem

_FEATURE_DIVISORS = (500, 200, PAPER_FEATURE_DIVISOR, 20)  # each SVM keeps one in this many features


class _Variant(NamedTuple):
    name_suffix: str
    svm: LinearSvm
    point: ExperimentPoint


def _iterate_feature_selection_variants(iterations: IterationCache, system_name: str) -> Iterator[_Variant]:
    """Experiment 1: the first level, against the number of features."""
    level = iterations.levels[0]
    dim = level.supervector_dim
    baseline = iterations.get_result(HOLD_OUT_DEV, 0, 0)
    is_candidate = iterations.get_candidate_mask(HOLD_OUT_DEV, 0)
    title = f"Feature selection in {system_name}: trained on {baseline.describe_level()}"
    for count in sorted({max(round(dim / divisor), 1) for divisor in _FEATURE_DIVISORS}):
        feature_indices = select_next_features(baseline.svm, count)
        svm = train_iteration(
            level, is_candidate, None, feature_indices, iterations.config, iterations.seed
        ).svm
        union_size = svm.weights.shape[1]
        label = f"{count:,} per SVM, {union_size:,} in all"
        yield _Variant(f"keep{count}", svm, ExperimentPoint(title, label, "features", union_size))
    yield _Variant("keep_all", baseline.svm, ExperimentPoint(title, f"all {dim:,}", "features", dim))


def _iterate_sample_selection_variants(iterations: IterationCache, system_name: str) -> Iterator[_Variant]:
    """Experiment 2: the first level's baseline against each later iteration."""
    title = f"Sample selection in {system_name}: scheme {iterations.config.scheme}"
    baseline = iterations.get_result(HOLD_OUT_DEV, 0, 0)
    yield _Variant(
        "baseline", baseline.svm, ExperimentPoint(title, baseline.describe_selection(), "iterations", 0)
    )
    for count in iterations.feature_counts:
        series = f"{count:,} features per SVM" if count else "all features"
        for index in range(1, len(iterations.levels)):
            result = iterations.get_result(HOLD_OUT_DEV, count, index)
            suffix = f"iteration{index}_keep{count or '_all'}"
            point = ExperimentPoint(title, result.describe_selection(), "iterations", index, series)
            yield _Variant(suffix, result.svm, point)


def run_paper_experiments(iterations: IterationCache, system_name: str) -> list[TrainedSystem]:
    """Return one system per table row. Their held-out scores cover dev only."""
    variants = [
        *_iterate_feature_selection_variants(iterations, system_name),
        *_iterate_sample_selection_variants(iterations, system_name),
    ]
    training_set = iterations.training_set
    is_dev = training_set.is_dev[training_set.held_out]
    systems = []
    for variant, dev_scores in zip(
        variants, iterations.get_dev_scores([v.svm for v in variants]), strict=True
    ):
        held_out_scores = np.full((len(is_dev), len(training_set.languages)), np.nan)
        held_out_scores[is_dev] = dev_scores
        systems.append(
            TrainedSystem(
                f"{system_name}_{variant.name_suffix}",
                FittedBackend(DurationScorer((variant.svm,)), held_out_scores),
                raw=True,
                normalise=False,
                experiment=variant.point,
            )
        )
    return systems
