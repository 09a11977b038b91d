"""Scoring: every system's metrics in every condition, and the score files that they are computed from."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from lidrec import __version__, metrics
from lidrec.config.scoring import ScoringConfig
from lidrec.evaluation import bootstrap
from lidrec.evaluation.conditions import Condition, align_llrs, build_conditions
from lidrec.evaluation.inputs import FULL_DURATION, EvaluationSet, select_primary_system
from lidrec.io.scores import round_scores, write_scores
from lidrec.systems.reporting import ReportedSystem
from lidrec.utils.arrays import Indices, Matrix
from lidrec.utils.process_pool import map_in_processes

INDEX_COLUMNS = ["system", "test_set", "duration"]
RESULT_COLUMNS = [
    *INDEX_COLUMNS,
    *("segments", "eer", "eer_low", "eer_high", "mean_eer", "cavg", "min_cavg", "cllr", "accuracy"),
    *("cavg_open", "languages", "speakers", "note", "cprimary", "version"),
]


@dataclass(frozen=True, eq=False)
class EvaluationResults:
    systems: Sequence[ReportedSystem]
    test_sets: Sequence[EvaluationSet]
    conditions: Sequence[Condition]  # of the labeled sets, including those that are not scored
    table: pd.DataFrame  # RESULT_COLUMNS; rates are in percent
    llrs: dict[tuple[str, Condition], Matrix]  # by system name, except for experiments and dialect groups

    @property
    def main_systems(self) -> list[ReportedSystem]:
        return [system for system in self.systems if system.experiment is None]

    @property
    def primary_system(self) -> ReportedSystem:
        return select_primary_system(self.systems)

    @property
    def headline_systems(self) -> list[ReportedSystem]:
        return [system for system in self.main_systems if system.is_headline or system is self.primary_system]

    @cached_property
    def main_conditions(self) -> list[Condition]:
        """For each test set with results: the condition `full`, or else the longest scored duration."""
        return [
            max(conditions, key=lambda condition: condition.duration == FULL_DURATION)
            for conditions in map(self.get_scored_conditions, self.test_sets)
            if conditions
        ]

    @cached_property
    def experiments(self) -> dict[str, list[ReportedSystem]]:
        """The systems of each experiment, by its title."""
        systems_by_title: dict[str, list[ReportedSystem]] = {}
        for system in self.systems:
            if system.experiment:
                systems_by_title.setdefault(system.experiment.title, []).append(system)
        return systems_by_title

    @cached_property
    def _records(self) -> dict[tuple[str, str, str], dict[str, float]]:
        return dict(self.table.set_index(INDEX_COLUMNS).to_dict("index"))

    def get_metrics(self, system: ReportedSystem, condition: Condition) -> dict[str, float]:
        """Get a row of `table` by column name. `condition` must be scored."""
        return self._records[system.name, condition.name, condition.duration]

    def has_metrics(self, system: ReportedSystem, condition: Condition) -> bool:
        return (system.name, condition.name, condition.duration) in self._records

    def get_conditions(self, test_set: EvaluationSet, dialect_group: str = "") -> list[Condition]:
        return [
            condition
            for condition in self.conditions
            if condition.test_set is test_set and condition.dialect_group == dialect_group
        ]

    def get_scored_conditions(self, test_set: EvaluationSet, dialect_group: str = "") -> list[Condition]:
        """Get the conditions in which any system has metrics."""
        return [
            condition
            for condition in self.get_conditions(test_set, dialect_group)
            if any(self.has_metrics(system, condition) for system in self.systems)
        ]


def _write_score_file(path: Path, condition: Condition, rows: Indices, llrs: Matrix) -> None:
    segments, true_languages = condition.test_set.segments_and_languages[rows].T.tolist()
    write_scores(path, segments, condition.languages, llrs, true_languages)


def _compute_closed_set_metrics(llrs: Matrix, condition: Condition) -> dict[str, float]:
    labels = condition.labels
    eer = metrics.eer(llrs, labels)
    eer_low, eer_high = bootstrap.compute_eer_interval(eer, llrs, condition.resamples)
    return {
        "eer": 100 * eer,
        "eer_low": 100 * eer_low,
        "eer_high": 100 * eer_high,
        "mean_eer": 100 * metrics.compute_mean_eer(llrs, labels),
        "cavg": 100 * metrics.compute_cavg(llrs, labels),
        "min_cavg": 100 * metrics.compute_min_cavg(llrs, labels),
        "cllr": metrics.compute_cllr(llrs, labels),
        "accuracy": 100 * metrics.compute_accuracy(llrs, labels),
        "cprimary": metrics.compute_cprimary(llrs, labels),
    }


def _score_open_set(key_llrs: Matrix, condition: Condition, path: Path) -> float:
    """Write the open-set score file of `condition` to `path`, and return its Cavg in percent."""
    rows = np.concatenate([condition.rows, condition.out_of_set_rows])
    labels = np.concatenate([condition.labels, np.full(len(condition.out_of_set_rows), metrics.OUT_OF_SET)])
    llrs = round_scores(key_llrs[rows])
    _write_score_file(path, condition, rows, llrs)
    return 100 * metrics.compute_open_set_cavg(llrs, labels)


class _ConditionResult(NamedTuple):
    condition_index: int
    metric_values: dict[str, float]
    llrs: Matrix | None  # None for experiments and dialect groups, which are not analyzed further


def _score_system(
    system: ReportedSystem, test_set: EvaluationSet, conditions: Sequence[Condition], scores_directory: Path
) -> list[_ConditionResult]:
    """Score one system in the `conditions` of `test_set`, and write its score files."""
    key_llrs = align_llrs(test_set.llrs[system.name], test_set)
    open_set_llrs = None
    if test_set.key_languages - set(test_set.languages) and system.name in test_set.open_set_llrs:
        open_set_llrs = align_llrs(test_set.open_set_llrs[system.name], test_set)

    unscored_durations = set(test_set.key["duration"][np.isnan(key_llrs[:, 0])])

    results = []
    for index, condition in enumerate(conditions):
        if condition.duration in unscored_durations:
            continue
        path = scores_directory / system.name / condition.file_name
        if not test_set.is_labeled:
            rows = np.flatnonzero(test_set.key["duration"] == condition.duration)
            if len(rows):
                _write_score_file(path, condition, rows, key_llrs[rows])
        elif not condition.skip_reason and not (condition.dialect_group and system.experiment):
            # Metrics use the rounded values, so that the score file reproduces them exactly.
            llrs = round_scores(condition.select_llrs(key_llrs))
            _write_score_file(path, condition, condition.rows, llrs)
            values = _compute_closed_set_metrics(llrs, condition)
            if open_set_llrs is not None and len(condition.out_of_set_rows):
                values["cavg_open"] = _score_open_set(
                    open_set_llrs, condition, path.parent / "open" / path.name
                )
            is_analyzed = not system.experiment and not condition.dialect_group
            results.append(_ConditionResult(index, values, llrs if is_analyzed else None))
    return results


def _describe_condition(condition: Condition) -> dict[str, object]:
    """Build the columns of results.tsv that do not depend on the system."""
    notes = [condition.test_set.qualifier]
    if condition.speaker_count is None:
        notes.append("speakers unknown")
    elif condition.undersampled_languages:
        notes.append("few speakers")
    notes.extend(condition.test_set.caveats)
    return {
        "test_set": condition.name,
        "duration": condition.duration,
        "segments": len(condition.rows),
        "languages": condition.language_count,
        "speakers": condition.speaker_count,
        "note": "; ".join(filter(None, notes)),
        "version": __version__,
    }


def score_systems(
    systems: Sequence[ReportedSystem],
    test_sets: Sequence[EvaluationSet],
    scores_directory: Path,
    config: ScoringConfig,
    seed: int,
) -> EvaluationResults:
    """Score `systems` on `test_sets`, and write each row's scores to `scores_directory`/SYSTEM/."""
    records_by_condition: dict[Condition, list[dict[str, object]]] = {}
    llrs_by_system_and_condition = {}
    for test_set in test_sets:
        conditions = build_conditions(test_set, config, seed)
        if test_set.is_labeled:
            records_by_condition |= {condition: [] for condition in conditions}
        score_system = partial(
            _score_system, test_set=test_set, conditions=conditions, scores_directory=scores_directory
        )
        for system, system_results in zip(systems, map_in_processes(score_system, systems), strict=True):
            for condition_index, metric_values, llrs in system_results:
                condition = conditions[condition_index]
                record = {"system": system.name, **_describe_condition(condition), **metric_values}
                records_by_condition[condition].append(record)
                if llrs is not None:
                    llrs_by_system_and_condition[system.name, condition] = llrs

    table = pd.DataFrame([*records for records in records_by_condition.values()], columns=RESULT_COLUMNS)
    return EvaluationResults(
        systems=systems,
        test_sets=test_sets,
        conditions=list(records_by_condition),
        table=table.astype({"speakers": "Int64"}),
        llrs=llrs_by_system_and_condition,
    )
