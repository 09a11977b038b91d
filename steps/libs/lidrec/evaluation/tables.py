"""Formatting of results as tables, for the console, results.txt and the report."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence

import pandas as pd

from lidrec import metrics
from lidrec.evaluation.conditions import Condition, is_numeric_duration
from lidrec.evaluation.error_analysis import compute_confusion_table
from lidrec.evaluation.inputs import EvaluationSet
from lidrec.evaluation.results import EvaluationResults
from lidrec.evaluation.table_format import (
    MISSING,
    Cell,
    Column,
    FormattedTable,
    format_name_list,
    make_number_column,
    make_text_column,
)
from lidrec.systems.reporting import ReportedSystem

COUNT_LABELS = ("segments", "languages", "speakers")
_METRIC_FORMATS = {
    "eer": ".2f",
    "mean_eer": ".2f",
    "cavg": ".2f",
    "min_cavg": ".2f",
    "cavg_open": ".2f",
    "cprimary": ".3f",
    "cllr": ".3f",
    "accuracy": ".2f",
}
_MAX_CONFUSED_LANGUAGES = 3
_DIAGNOSTIC_SIGNIFICANT_DIGITS = 4


def format_duration(duration: str) -> str:
    return f"{duration} s" if is_numeric_duration(duration) else duration


def describe_test_set(test_set: EvaluationSet, detail: str = "") -> str:
    """Name `test_set` for a title, such as "test, 3 s (synthetic speech)"."""
    name = f"{test_set.name}, {detail}" if detail else test_set.name
    return f"{name} ({test_set.qualifier})" if test_set.qualifier else name


def describe_condition(condition: Condition) -> str:
    return describe_test_set(condition.test_set, format_duration(condition.duration))


def get_interval_mark(condition: Condition) -> str:
    """Get the footnote mark of the intervals in a scored condition."""
    if condition.speaker_count is None:
        return "?"
    return "*" if condition.undersampled_languages else ""


def format_counts(condition: Condition) -> list[str]:
    """Format the values of COUNT_LABELS."""
    speaker_count = "?" if condition.speaker_count is None else condition.speaker_count
    return [str(count) for count in (len(condition.rows), condition.language_count, speaker_count)]


def format_eer(eer: float, low: float, high: float, condition: Condition) -> Cell:
    """Format an EER and its interval, all in percent."""
    return Cell(f"{eer:.2f}", f"[{low:4.1f}, {high:4.1f}]{get_interval_mark(condition)}")


def _make_eer_cell(results: EvaluationResults, system: ReportedSystem | None, condition: Condition) -> Cell:
    if system is None or not results.has_metrics(system, condition):
        return Cell(MISSING)
    values = results.get_metrics(system, condition)
    return format_eer(values["eer"], values["eer_low"], values["eer_high"], condition)


def _describe_interval_marks(conditions: Iterable[Condition]) -> list[str]:
    conditions_by_mark = defaultdict(list)
    for condition in conditions:
        if not condition.skip_reason:
            conditions_by_mark[get_interval_mark(condition)].append(condition)
    notes = []
    if widened := conditions_by_mark["*"]:
        languages = sorted({*condition.undersampled_languages for condition in widened})
        notes.append(
            f"* Interval widened for languages with fewer than {widened[0].config.few_speakers} speakers: "
            f"{format_name_list(languages)}."
        )
    if conditions_by_mark["?"]:
        notes.append("? Speakers unknown: recordings were resampled, so the true interval is wider.")
    return notes


def describe_conditions(conditions: Sequence[Condition]) -> list[str]:
    """Build the notes on interval marks, skipped conditions and missing languages."""
    durations_by_note = defaultdict(list)
    for condition in conditions:
        if condition.skip_reason:
            note = f"not scored, {condition.skip_reason}"
        elif condition.missing_languages:
            note = f"no segments of {format_name_list(condition.missing_languages)}"
        else:
            continue
        durations_by_note[note].append(format_duration(condition.duration))
    duration_notes = [f"{', '.join(durations)}: {note}." for note, durations in durations_by_note.items()]
    return _describe_interval_marks(conditions) + duration_notes


def describe_excluded_segments(test_set: EvaluationSet) -> list[str]:
    """Build the notes on segments that have no label, or a non-target one."""
    languages = test_set.key.drop_duplicates("segment")["language"]
    notes = []
    if unlabeled_count := (languages == "").sum():
        notes.append(f"{unlabeled_count} segments have no label and are excluded.")
    if out_of_set_languages := sorted(test_set.key_languages - set(test_set.languages)):
        notes.append(
            f"{languages.isin(out_of_set_languages).sum()} segments in non-target languages "
            f"({format_name_list(out_of_set_languages)}) count only in cavg_open."
        )
    return notes


def describe_caveats(test_set: EvaluationSet) -> list[str]:
    return [f"Caveat: {caveat}" for caveat in test_set.caveats]


def build_eer_table(
    results: EvaluationResults, test_set: EvaluationSet, dialect_group: str = ""
) -> FormattedTable:
    """Build the table of EERs with a row per system and a column per duration."""
    if not test_set.is_labeled:
        return FormattedTable(describe_test_set(test_set), notes=["No labels. The scores are in scores/."])
    conditions = results.get_conditions(test_set, dialect_group)
    systems = results.main_systems
    columns = [make_text_column("system", [system.name for system in systems], COUNT_LABELS)]
    for condition in conditions:
        cells = [_make_eer_cell(results, system, condition) for system in systems]
        columns.append(Column(format_duration(condition.duration), cells, True, format_counts(condition)))

    notes = describe_conditions(conditions)
    scored_conditions = results.get_scored_conditions(test_set, dialect_group)
    if partial_names := [
        system.name
        for system in systems
        if not all(results.has_metrics(system, condition) for condition in scored_conditions)
    ]:
        notes.append(
            f"{format_name_list(partial_names)}: whole utterances only. At the other durations, the fusion "
            "combines the remaining systems."
        )
    if dialect_group:
        notes.append(f"The only alternatives are {format_name_list(conditions[0].languages)}.")
    else:
        notes += describe_excluded_segments(test_set) + describe_caveats(test_set)
    subject = describe_test_set(test_set, f"dialects of {dialect_group}" if dialect_group else "")
    return FormattedTable(f"EER % [95 % interval]: {subject}", columns, notes)


def build_dialect_tables(results: EvaluationResults) -> list[FormattedTable]:
    groups = dict.fromkeys((condition.test_set, condition.dialect_group) for condition in results.conditions)
    return [build_eer_table(results, test_set, group) for test_set, group in groups if group]


def build_metric_table(results: EvaluationResults, condition: Condition) -> FormattedTable:
    """Build the table of all metrics in one condition, with a row per system."""
    rows = [results.get_metrics(system, condition) for system in results.main_systems]
    columns = [make_text_column("system", [system.name for system in results.main_systems])]
    for name, format_spec in _METRIC_FORMATS.items():
        columns.append(make_number_column(name, [row[name] for row in rows], format_spec))
    notes = ["Rates and cavg are in %, and cllr in bits. Rejecting every trial gives a cprimary of 1."]
    return FormattedTable(f"Metrics: {describe_condition(condition)}", columns, notes)


def _build_experiment_table(
    results: EvaluationResults, test_set: EvaluationSet, title: str, systems: Sequence[ReportedSystem]
) -> FormattedTable:
    """Build one experiment's table. If it has both raw and calibrated scores, they replace the intervals."""
    systems_by_row: dict[str, dict[bool, ReportedSystem]] = defaultdict(dict)
    for system in systems:
        assert system.experiment
        systems_by_row[system.experiment.label][system.is_calibrated] = system
    calibration_states = sorted({system.is_calibrated for system in systems})
    shows_intervals = len(calibration_states) == 1
    conditions = results.get_scored_conditions(test_set)

    columns = [make_text_column("", systems_by_row, COUNT_LABELS[:1])]
    for condition in conditions:
        for is_calibrated in calibration_states:
            header = format_duration(condition.duration)
            cells = [
                _make_eer_cell(results, row.get(is_calibrated), condition) for row in systems_by_row.values()
            ]
            if not shows_intervals:
                header += " cal." if is_calibrated else " raw"
                cells = [Cell(cell.text) for cell in cells]
            columns.append(Column(header, cells, True, format_counts(condition)[:1]))

    score_types = " and ".join("calibrated" if state else "raw" for state in calibration_states)
    notes = _describe_interval_marks(conditions) if shows_intervals else []
    return FormattedTable(
        f"{title}. EER % of {score_types} scores: {describe_test_set(test_set)}", columns, notes
    )


def build_experiment_tables(results: EvaluationResults) -> list[FormattedTable]:
    """Build a table for each experiment, on the first test set that has results."""
    if not results.main_conditions:
        return []
    test_set = results.main_conditions[0].test_set
    return [
        _build_experiment_table(results, test_set, title, systems)
        for title, systems in results.experiments.items()
    ]


def build_diagnostic_table(title: str, table: pd.DataFrame) -> FormattedTable:
    """Format a table that a training step wrote. The largest value of a column determines its decimals."""
    columns = []
    for header, values in table.items():
        if pd.api.types.is_float_dtype(values):
            magnitude = values.abs().max()
            integer_digits = math.floor(math.log10(magnitude)) + 1 if magnitude > 0 else 1
            decimals = max(_DIAGNOSTIC_SIGNIFICANT_DIGITS - integer_digits, 0)
            columns.append(make_number_column(header, values, f".{decimals}f"))
        else:
            columns.append(make_text_column(header, values))
    return FormattedTable(title, columns)


def build_threshold_table(
    results: EvaluationResults, thresholds: pd.DataFrame, condition: Condition
) -> FormattedTable:
    """Build the table of the primary system's operating points in `condition`."""
    system_name = results.primary_system.name
    rows = thresholds[
        (thresholds["system"] == system_name)
        & (thresholds["test_set"] == condition.name)
        & (thresholds["duration"] == condition.duration)
    ]
    has_omitted_rates = len(rows) < len(set(condition.config.false_alarm_rates))
    rows = rows.drop_duplicates("min_probability", keep="last")  # the lowest rate that a threshold achieves
    columns = [
        make_number_column("max. false alarms %", rows["max_false_alarm"], "g"),
        make_number_column("--min-probability", rows["min_probability"], ".12g"),
        make_number_column("false alarms %", rows["false_alarm"], ".2f"),
        make_number_column("misses %", rows["miss"], ".1f"),
        make_number_column("accepted %", rows["accepted"], ".1f"),
        make_number_column("precision %", rows["precision"], ".1f"),
    ]
    notes = ["A false alarm is a segment that is accepted as a given language, but is in another."]
    if has_omitted_rates:
        notes.append(
            "Rates that this test set is too small to measure, or that no threshold achieves, are omitted."
        )
    return FormattedTable(f"Thresholds of {system_name}: {describe_condition(condition)}", columns, notes)


def build_language_table(results: EvaluationResults, main_condition: Condition) -> FormattedTable:
    """Build the table of the primary system's errors, with a row per language."""
    system_name = results.primary_system.name
    test_set = main_condition.test_set
    confusion = compute_confusion_table(
        results.llrs[system_name, main_condition], main_condition.labels, main_condition.languages
    )
    columns = [make_text_column("language", confusion.index)]
    for condition in results.get_scored_conditions(test_set):
        eers = 100 * metrics.compute_language_eers(results.llrs[system_name, condition], condition.labels)
        listed_eers = pd.Series(eers, index=condition.languages)[confusion.index]
        columns.append(make_number_column(f"EER {format_duration(condition.duration)}", listed_eers, ".1f"))

    correct_counts = confusion[confusion.index].to_numpy().diagonal()
    segment_counts = confusion.sum(axis=1).round()
    confused_languages = []
    for language, counts in confusion.iterrows():
        largest_counts = counts[counts >= 1].drop(language, errors="ignore").nlargest(_MAX_CONFUSED_LANGUAGES)
        confused_languages.append(
            ", ".join(f"{name} ({count:.0f})" for name, count in largest_counts.items())
        )
    columns += [
        make_number_column("segments", segment_counts, ".0f"),
        make_number_column("accuracy", 100 * correct_counts / segment_counts, ".1f"),
        make_text_column("confused with", confused_languages),
    ]
    duration = format_duration(main_condition.duration)
    note = f"Rates are in %. Segments, accuracy and confusions are for the condition {duration}."
    return FormattedTable(f"{system_name} by language: {describe_test_set(test_set)}", columns, [note])
