"""report.html: one file without scripts. Its only external references are to the local audio files."""

import base64
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import jinja2
import pandas as pd

from lidrec import __version__
from lidrec.evaluation import report_tables, tables
from lidrec.evaluation.inputs import RunMetadata
from lidrec.evaluation.results import EvaluationResults
from lidrec.evaluation.table_format import FormattedTable, format_name_list
from lidrec.evaluation.text_report import build_experiment_section, describe_main_result

if TYPE_CHECKING:  # without plots, Matplotlib is not imported
    from lidrec.evaluation.plot_files import PlotFile

_MAX_LISTED_LANGUAGES = 20
_MAX_EXPANDED_ROWS = 25


@dataclass(frozen=True)
class _Section:
    """A section of the report. The template's `introductions` has a paragraph under the same anchor."""

    anchor: str
    title: str
    tables: Sequence[FormattedTable] = ()
    plots: Sequence[PlotFile] = ()
    max_expanded_rows: int | None = None  # longer tables start collapsed; None: no limit


def _build_settings_tables(settings: pd.DataFrame) -> list[FormattedTable]:
    changed_settings = settings[settings["value"] != settings["default"]]
    all_settings_table = report_tables.build_settings_table("All settings", settings)
    if changed_settings.empty:
        return [FormattedTable("", notes=["Every setting has its default value."]), all_settings_table]
    return [
        report_tables.build_settings_table("Changed from the defaults", changed_settings),
        all_settings_table,
    ]


def _build_result_sections(
    results: EvaluationResults,
    thresholds: pd.DataFrame,
    plots: Sequence[PlotFile],
    metadata: RunMetadata,
    max_error_count: int,
) -> list[_Section]:
    def select_plots(*kinds: str) -> list[PlotFile]:
        return [plot for plot in plots if plot.kind in kinds]

    conditions = results.main_conditions
    summary_tables = []
    for test_set in results.test_sets:
        summary_tables.append(tables.build_eer_table(results, test_set))
        summary_tables += [
            tables.build_metric_table(results, condition)
            for condition in conditions
            if condition.test_set is test_set
        ]
    language_tables = [tables.build_language_table(results, condition) for condition in conditions]
    threshold_tables = [
        tables.build_threshold_table(results, thresholds, condition) for condition in conditions
    ]
    error_tables = [
        report_tables.build_worst_error_table(results, condition, max_error_count) for condition in conditions
    ]
    experiment_tables = build_experiment_section(results, metadata)
    return [
        _Section("results", "Results", summary_tables),
        _Section("dialects", "Dialects", tables.build_dialect_tables(results)),
        _Section("det-curves", "DET curves", plots=select_plots("det")),
        _Section(
            "languages",
            "Languages",
            language_tables,
            select_plots("confusion", "languages"),
            max_expanded_rows=_MAX_EXPANDED_ROWS,
        ),
        _Section("calibration", "Calibration", plots=select_plots("calibration")),
        _Section("thresholds", "Thresholds", threshold_tables),
        _Section("experiments", "Experiments", experiment_tables, select_plots("features", "iterations")),
        _Section("worst-errors", "Worst errors", error_tables),
    ]


def _build_metadata_sections(metadata: RunMetadata, max_error_count: int) -> list[_Section]:
    sections = []
    if metadata.label_errors is not None:
        table = report_tables.build_label_error_table(metadata.label_errors, max_error_count)
        sections.append(_Section("label-errors", "Label errors", [table]))
    if metadata.training_utterances is not None:
        table = report_tables.build_training_data_table(metadata.training_utterances)
        sections.append(
            _Section("training-data", "Training data", [table], max_expanded_rows=_MAX_EXPANDED_ROWS)
        )
    if metadata.dropped_utterances is not None and not metadata.dropped_utterances.empty:
        dropped_tables = report_tables.build_dropped_utterance_tables(metadata.dropped_utterances)
        sections.append(_Section("dropped", "Dropped", dropped_tables, max_expanded_rows=_MAX_EXPANDED_ROWS))
    if metadata.settings is not None:
        sections.append(
            _Section(
                "settings",
                "Settings",
                _build_settings_tables(metadata.settings),
                max_expanded_rows=_MAX_EXPANDED_ROWS,
            )
        )
    return sections


def _encode_png(plot: PlotFile) -> str:
    return base64.b64encode(plot.png_path.read_bytes()).decode("ascii")


def render_report(
    results: EvaluationResults,
    thresholds: pd.DataFrame,
    plots: Sequence[PlotFile],
    metadata: RunMetadata,
    max_error_count: int,
) -> str:
    """Render report.html. Each list of errors has at most `max_error_count` rows."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("lidrec.evaluation"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["encode_png"] = _encode_png
    sections = [
        *_build_result_sections(results, thresholds, plots, metadata, max_error_count),
        *_build_metadata_sections(metadata, max_error_count),
    ]
    return environment.get_template("report.html").render(
        version=__version__,
        corpus=metadata.corpus,
        main_result=describe_main_result(results),
        languages=format_name_list(results.test_sets[0].languages, _MAX_LISTED_LANGUAGES),
        is_synthetic=metadata.is_synthetic,
        caveats=dict.fromkeys(caveat for test_set in results.test_sets for caveat in test_set.caveats),
        sections=[section for section in sections if section.tables or section.plots],
        described_systems=[system for system in results.main_systems if system.description],
        has_open_set_results=results.table["cavg_open"].notna().any(),
    )
