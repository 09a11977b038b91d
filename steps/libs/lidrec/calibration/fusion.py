"""Training calibrations and fusions on the systems' held-out scores."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from lidrec import metrics
from lidrec.calibration.calibrated_system import CalibratedSystem
from lidrec.calibration.language_hmm import LanguageHmm
from lidrec.calibration.out_of_set import MIN_LANGUAGE_COUNT, OutOfSetDetector
from lidrec.classifiers.linear_fusion import LinearFusion, compute_cross_entropies
from lidrec.io.scores import ScoreMatrix
from lidrec.model_selection.cross_validation import select_candidate
from lidrec.model_selection.splitter import iterate_folds
from lidrec.model_selection.training_set import TrainingSet
from lidrec.utils.arrays import Indices, Mask, Matrix, Vector
from lidrec.utils.threads import map_in_threads

type _Metrics = dict[str, float]
type _TableRow = dict[str, str | float]


class _HeldOutData(NamedTuple):
    rows: Indices  # of the training set
    scores: Matrix  # [member_count, row_count, language_count]
    durations: Vector
    labels: Indices


def _find_table_rows(table: ScoreMatrix, segment_ids: Sequence[str]) -> Indices:
    index_by_id = {segment_id: index for index, segment_id in enumerate(table.segments)}
    return np.array([index_by_id.get(segment_id, -1) for segment_id in segment_ids], np.intp)


def _compute_metrics(log_likelihoods: Matrix, labels: Indices) -> _Metrics:
    llrs = metrics.compute_detection_llrs(log_likelihoods)
    return {"EER %": 100 * metrics.eer(llrs, labels), "Cllr": metrics.compute_cllr(llrs, labels)}


def _tabulate_contributions(
    names: Sequence[str], members: Sequence[str], measure_system: Callable[[Sequence[str]], _Metrics]
) -> list[_TableRow]:
    """Return a row for each of `names`, alone and left out of `members`, and a row for all `members`."""

    def build_row(name: str) -> _TableRow:
        complement = measure_system([other for other in members if other != name])
        row: _TableRow = {"system": name, **measure_system([name])}
        return row | {f"{metric} without it": value for metric, value in complement.items()}

    return [*map_in_threads(build_row, names), {"system": "all members", **measure_system(members)}]


class FusionTrainer:
    """Fits a CalibratedSystem for any subset of the systems in `held_out_scores`.

    The systems `dev_only_names` have no held-out scores of train. They do not reduce the data of the other
    members, the base members: those are fused on all their rows, and the dev-only ones are appended on dev.
    """

    def __init__(
        self,
        training_set: TrainingSet,
        held_out_scores: Mapping[str, ScoreMatrix],
        dev_only_names: Collection[str] = (),
    ) -> None:
        self._training_set = training_set = training_set.select_held_out_rows()
        self._held_out_scores = held_out_scores
        # By system: the index of each row's scores in its table, or -1.
        self._table_rows = {
            name: _find_table_rows(table, training_set.segment_ids) for name, table in held_out_scores.items()
        }
        # Without cross-validation, every system has the same held-out rows.
        self._dev_only_names = set(dev_only_names if training_set.splitter.is_cross_validated else ())
        self._systems: dict[tuple[str, ...], CalibratedSystem] = {}

    def partition_members(self, members: Sequence[str]) -> tuple[list[str], list[str]]:
        """Return the base members and the dev-only members."""
        dev_only_members = [name for name in members if name in self._dev_only_names]
        return [name for name in members if name not in dev_only_members], dev_only_members

    def _order_members(self, members: Sequence[str]) -> tuple[str, ...]:
        """Put the dev-only members last, as `LinearFusion.append_systems` requires."""
        return tuple(sorted(members, key=lambda name: name in self._dev_only_names))

    def _get_shared_mask(self, members: Sequence[str]) -> Mask:
        """Mark the held-out rows of the training set that all `members` scored."""
        mask = np.ones(self._training_set.row_count, bool)
        for name in members:
            mask &= self._table_rows[name] >= 0
        return mask

    def _collect_data(self, members: Sequence[str], is_usable: Mask | bool = True) -> _HeldOutData:
        """Return the held-out segments that all `members` scored, among the rows in `is_usable`."""
        training_set = self._training_set
        rows = np.flatnonzero(self._get_shared_mask(members) & is_usable)
        scores = [self._held_out_scores[name].values[self._table_rows[name][rows]] for name in members]
        return _HeldOutData(
            rows, np.array(scores), training_set.speech_durations[rows], training_set.labels[rows]
        )

    def _fit_fusion(self, members: Sequence[str], is_usable: Mask | bool = True) -> LinearFusion:
        """Fit on the rows in `is_usable`. `members` is in the order of `_order_members`."""
        _, scores, durations, labels = self._collect_data(members, is_usable)
        base_members, dev_only_members = self.partition_members(members)
        if base_members and dev_only_members:
            return self._fit_fusion(base_members, is_usable).append_systems(scores, durations, labels)
        return LinearFusion.fit(scores, durations, labels)

    def fit_calibration(self, members: Sequence[str]) -> CalibratedSystem:
        """Fit the linear fusion of `members`, which for a single member is its calibration."""
        key = self._order_members(members)
        if key not in self._systems:
            self._systems[key] = CalibratedSystem(key, self._fit_fusion(key))
        return self._systems[key]

    def _apply_calibration(
        self, members: Sequence[str], is_usable: Mask | bool = True
    ) -> tuple[_HeldOutData, Matrix]:
        """Return the held-out data of `members` in `is_usable`, and its fused log-likelihoods."""
        system = self.fit_calibration(members)
        data = self._collect_data(system.members, is_usable)
        return data, system.fusion.decision_function(data.scores, data.durations)

    def fit_system(self, members: Sequence[str]) -> CalibratedSystem:
        """Fit all that inference needs: the fusion, the out-of-set detector and the timeline's HMM."""
        system = self.fit_calibration(self._select_members(members))
        (rows, _, durations, labels), fused = self._apply_calibration(system.members)
        speakers = self._training_set.speakers[rows]
        language_hmm = LanguageHmm.fit(fused, durations, labels, speakers, self._training_set.splitter.seed)
        detector = None
        if len(self._training_set.languages) >= MIN_LANGUAGE_COUNT:
            detector = self._fit_detector(system.members)
        return replace(system, out_of_set_detector=detector, language_hmm=language_hmm)

    def _fit_detector(self, members: Sequence[str]) -> OutOfSetDetector:
        """Dev-only members act through the fused scores alone, to which the base detector is recalibrated."""
        (_, scores, durations, labels), fused = self._apply_calibration(members)
        base_members, dev_only_members = self.partition_members(members)
        if base_members and dev_only_members:
            detector = self._fit_detector(base_members).append_members(len(dev_only_members))
            return detector.adapt_to_sample(scores, fused, durations, labels)
        return OutOfSetDetector.fit(scores, fused, durations, labels)

    def _cross_validate(self, candidate: Sequence[str], members: Sequence[str]) -> Matrix:
        """Return the fused scores of `candidate`, a subset of `members`, on the rows that `members` share.

        Each speaker fold is scored by a fusion that was fitted on the other folds.
        """
        candidate = self._order_members(candidate)
        folds = self._training_set.folds
        is_usable = self._get_shared_mask(self.partition_members(members)[0])
        rows, scores, durations, _ = self._collect_data(candidate, self._get_shared_mask(members))
        fused = np.zeros(scores.shape[1:])
        for fold, in_fold in iterate_folds(folds[rows]):
            if not in_fold.all():
                fusion = self._fit_fusion(candidate, is_usable & (folds != fold))
                fused[in_fold] = fusion.decision_function(scores[:, in_fold], durations[in_fold])
        return fused

    def _select_members(self, members: Sequence[str]) -> Sequence[str]:
        """Return `members`, or the best one alone if it is significantly better in cross-validation."""
        if len(members) == 1:
            return members
        is_compared = self._get_shared_mask(self.partition_members(members)[1])
        best_member = min(members, key=lambda name: self._measure_system([name], is_compared)["Cllr"])
        is_shared = self._get_shared_mask(members)
        labels = self._training_set.labels[is_shared]
        candidates = [members, [best_member]]
        losses = map_in_threads(
            lambda candidate: compute_cross_entropies(self._cross_validate(candidate, members), labels),
            candidates,
        )
        return candidates[select_candidate(losses, labels, self._training_set.speakers[is_shared])]

    def _measure_system(self, members: Sequence[str], is_usable: Mask | bool = True) -> _Metrics:
        data, fused = self._apply_calibration(members, is_usable)
        return _compute_metrics(fused, data.labels)

    def compute_contributions(self, members: Sequence[str]) -> list[_TableRow]:
        """Return table rows with the held-out EER and Cllr of each member, and of the fusion without it."""
        return _tabulate_contributions(members, members, self._measure_system)

    def compute_dev_contributions(self, members: Sequence[str]) -> list[_TableRow]:
        """Like `compute_contributions`, for the dev-only `members`, with every figure on the same rows.

        The fusions are cross-validated: on so few rows, one with more parameters would otherwise look better.
        """
        labels = self._training_set.labels[self._get_shared_mask(members)]
        return _tabulate_contributions(
            self.partition_members(members)[1],
            members,
            lambda candidate: _compute_metrics(self._cross_validate(candidate, members), labels),
        )

    def compute_held_out_llrs(self, members: Sequence[str]) -> ScoreMatrix:
        """Return the calibrated detection LLRs of the held-out originals.

        A row that the dev-only `members` did not score gets the fusion of the base members.
        """
        training_set = self._training_set
        llrs = np.full((training_set.row_count, len(training_set.languages)), np.nan)
        for group in (self.partition_members(members)[0], members):
            if group:
                data, fused = self._apply_calibration(group)
                llrs[data.rows] = metrics.compute_detection_llrs(fused)
        rows = np.flatnonzero(~np.isnan(llrs[:, 0]) & (training_set.copy_indices == 0))
        segment_ids = [training_set.segment_ids[row] for row in rows]
        return ScoreMatrix(segment_ids, training_set.languages, llrs[rows])
