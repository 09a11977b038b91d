"""The entry point of the evaluation package: from keys and LLR tables to stage 11's files."""

from collections.abc import Sequence
from pathlib import Path

from lidrec.config.scoring import ScoringConfig
from lidrec.evaluation.error_analysis import select_misclassified
from lidrec.evaluation.inputs import EvaluationSet, RunMetadata
from lidrec.evaluation.report import render_report
from lidrec.evaluation.results import score_systems
from lidrec.evaluation.text_report import format_results, format_summary
from lidrec.evaluation.thresholds import compute_all_thresholds
from lidrec.io.tabular import write_table
from lidrec.systems.reporting import ReportedSystem
lazy from lidrec.evaluation.plot_files import write_plots

_LABEL_ERROR_COLUMNS = [
    *("set", "utterance", "speaker", "language", "label_probability"),
    *("predicted_language", "predicted_probability", "path", "start", "end"),
]


def write_evaluation(
    test_sets: Sequence[EvaluationSet],
    output_directory: Path,
    config: ScoringConfig,
    seed: int,
    metadata: RunMetadata | None = None,
) -> str:
    """Score every system on `test_sets`, write the results, and return a summary for the console.

    `output_directory` receives results.tsv, results.txt, thresholds.tsv, report.html, scores/, plots/ and,
    if `metadata` has them, label_errors.tsv. The first test set is the main one. `seed` determines the
    bootstrap resamples.
    """
    metadata = metadata or RunMetadata()
    systems = metadata.systems or [ReportedSystem(name) for name in test_sets[0].llrs]
    output_directory.mkdir(parents=True, exist_ok=True)

    results = score_systems(systems, test_sets, output_directory / "scores", config, seed)
    thresholds = compute_all_thresholds(results, config.false_alarm_rates)
    plots = write_plots(results, output_directory / "plots") if config.plots else []

    write_table(output_directory / "results.tsv", results.table, float_format="%.4f")
    rounded_thresholds = thresholds.round(dict.fromkeys(["false_alarm", "miss", "accepted", "precision"], 4))
    write_table(output_directory / "thresholds.tsv", rounded_thresholds)
    if metadata.label_errors is not None:
        suspects = select_misclassified(metadata.label_errors)[_LABEL_ERROR_COLUMNS]
        write_table(output_directory / "label_errors.tsv", suspects, float_format="%.6g")
    results_text = format_results(results, thresholds, metadata)
    (output_directory / "results.txt").write_text(results_text, encoding="utf-8")
    report = render_report(results, thresholds, plots, metadata, config.worst_errors)
    (output_directory / "report.html").write_text(report, encoding="utf-8")
    return format_summary(results, metadata, config.print_experiments)
