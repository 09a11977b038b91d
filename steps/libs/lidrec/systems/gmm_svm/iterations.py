"""GMM-SVM's iterations over the duration levels, each trained on first use and then cached."""

from collections.abc import Sequence

import numpy as np

from lidrec.classifiers.linear_svm import LinearSvm
from lidrec.model_selection.splitter import HOLD_OUT_DEV, HOLD_OUT_NOTHING, HoldOut
from lidrec.model_selection.training_set import TrainingSet
from lidrec.systems.gmm_svm.config import SvmConfig
from lidrec.systems.gmm_svm.level_samples import LevelSamples, SupervectorSource, score_segments
from lidrec.systems.gmm_svm.training import (
    IterationResult,
    select_next_features,
    select_samples,
    train_iteration,
    train_on_rows,
)
from lidrec.utils.arrays import Indices, Mask, Matrix

PAPER_FEATURE_DIVISOR = 57  # the paper keeps 2,000 of 114,688 features per SVM
_MAX_SHARED_ROW_FACTOR = 2  # of --svm.budget; bounds the memory of a Gram matrix that folds share


class IterationCache:
    """Model selection, the held-out scores and the paper's experiments share these SVMs and dev scores."""

    def __init__(
        self,
        levels: Sequence[LevelSamples],
        training_set: TrainingSet,
        source: SupervectorSource,
        config: SvmConfig,
        seed: int,
    ) -> None:
        """`levels` is ordered from the longest duration to the shortest."""
        self.levels = levels
        self.training_set = training_set
        self.config = config
        self.seed = seed
        # The candidate numbers of features per SVM. 0 means all, and the first is the default.
        self.feature_counts = config.keep or (0, max(levels[0].supervector_dim // PAPER_FEATURE_DIVISOR, 1))
        self.dev_rows = np.flatnonzero(training_set.held_out & training_set.is_dev)
        self._source = source
        self._results: dict[tuple[HoldOut, int, int], IterationResult] = {}
        self._dev_scores: dict[LinearSvm, Matrix] = {}

    def _resolve_hold_out(self, hold_out: HoldOut) -> HoldOut:
        """Without a refit, the final model has the same training data as the one that holds out dev."""
        if hold_out == HOLD_OUT_NOTHING and not self.training_set.splitter.refit:
            return HOLD_OUT_DEV
        return hold_out

    def get_candidate_mask(self, hold_out: HoldOut, level_index: int) -> Mask:
        """Mark the level's rows that a model without `hold_out` may train on."""
        level = self.levels[level_index]
        return self.training_set.splitter.get_training_mask(level.folds, level.is_dev, hold_out)

    def _list_hold_outs(self) -> list[HoldOut]:
        """Return the hold-outs of model selection, the held-out scores and the final model."""
        splitter = self.training_set.splitter
        folds = np.unique(self.training_set.folds[self.training_set.held_out]).tolist()
        final_hold_out = self._resolve_hold_out(HOLD_OUT_NOTHING)
        return list(dict.fromkeys([HOLD_OUT_DEV, *map(splitter.get_hold_out, folds), final_hold_out]))

    def _train_hold_outs(self, level_index: int) -> None:
        """Train a level with all features for every hold-out, on one Gram matrix if that is less work."""
        level = self.levels[level_index]
        selections = {}
        for hold_out in self._list_hold_outs():
            previous = self.get_result(hold_out, 0, level_index - 1) if level_index else None
            is_candidate = self.get_candidate_mask(hold_out, level_index)
            rows = select_samples(level, is_candidate, previous, self.config, self.seed)
            selections[hold_out] = rows, int(is_candidate.sum())
        row_lists = [rows for rows, _ in selections.values()]
        shared_rows = np.unique(np.concatenate(row_lists))
        break_even_row_count = np.linalg.norm(list(map(len, row_lists)))  # the work is quadratic in the rows
        if len(shared_rows) <= min(break_even_row_count, _MAX_SHARED_ROW_FACTOR * self.config.budget):
            level.build_matrices(shared_rows, None, self.config.budget)
        for hold_out, (rows, candidate_count) in selections.items():
            result = train_on_rows(level, rows, candidate_count, None, self.config, self.seed)
            self._results[hold_out, 0, level_index] = result

    def train_levels(self) -> None:
        """Train the SVMs of the default plan and of model selection level by level, to share matrices."""
        for level_index, level in enumerate(self.levels):
            if level_index == 0 or self.feature_counts[0] == 0:
                self._train_hold_outs(level_index)
            for feature_count in self.feature_counts:
                self.get_result(HOLD_OUT_DEV, feature_count, level_index)
            if level_index:  # the paper's first experiment reads the first level again
                level.release_matrices()

    def get_result(self, hold_out: HoldOut, feature_count: int, level_index: int) -> IterationResult:
        """Return the iteration on a level, in a run that keeps `feature_count` features per SVM."""
        hold_out = self._resolve_hold_out(hold_out)
        if level_index == 0:
            feature_count = 0  # the first level always has all features
        key = (hold_out, feature_count, level_index)
        if key not in self._results:
            level = self.levels[level_index]
            previous = self.get_result(hold_out, feature_count, level_index - 1) if level_index else None
            feature_indices = select_next_features(previous.svm, feature_count) if previous else None
            is_candidate = self.get_candidate_mask(hold_out, level_index)
            self._results[key] = train_iteration(
                level, is_candidate, previous, feature_indices, self.config, self.seed
            )
        return self._results[key]

    def compute_scores(self, svms: Sequence[LinearSvm], rows: Indices) -> list[Matrix]:
        """Return each SVM's scores [len(rows), language_count] on `rows` of the training set."""
        return score_segments(svms, self.training_set.segments, self.training_set.is_dev, rows, self._source)

    def get_dev_scores(self, svms: Sequence[LinearSvm]) -> list[Matrix]:
        """Return each SVM's scores on `dev_rows`. Those not yet cached share one pass over dev."""
        if new_svms := [svm for svm in dict.fromkeys(svms) if svm not in self._dev_scores]:
            self._dev_scores.update(zip(new_svms, self.compute_scores(new_svms, self.dev_rows), strict=True))
        return [self._dev_scores[svm] for svm in svms]
