"""The plots of the report."""

import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure
from scipy.special import ndtri

from lidrec import metrics
from lidrec.evaluation.conditions import Condition
from lidrec.evaluation.error_analysis import compute_confusion_table
from lidrec.evaluation.figure import COLORS, create_figure, format_label
from lidrec.evaluation.inputs import EvaluationSet
from lidrec.evaluation.results import EvaluationResults
from lidrec.evaluation.tables import describe_condition, describe_test_set, format_duration
from lidrec.systems.reporting import ExperimentAxis, ReportedSystem
from lidrec.utils.arrays import Indices, Matrix, Vector

_DET_TICKS_PERCENT = np.array([0.1, 0.5, 2, 5, 10, 20, 40, 60, 80])
_DET_POINTS_PER_LOG_UNIT = 75
EXPERIMENT_AXIS_LABELS: dict[ExperimentAxis, str] = {"features": "features kept", "iterations": "iteration"}
_MARKERS = "osD^v"
_LINE_STYLES = ("-", "--", ":")
_GUIDE_LINE: dict[str, Any] = {"color": "#aaaaaa", "linewidth": 0.8}
_LEGEND_WIDTH_INCHES = 1.3
_MAX_ANNOTATED_LANGUAGES = 16  # larger confusion matrices have no numbers in their cells
_SEGMENTS_PER_RELIABILITY_BIN = 40


def compute_probit(rates: Vector) -> Vector:
    return np.asarray(ndtri(np.clip(rates, 1e-6, 1 - 1e-6)))


def _assign_system_styles(results: EvaluationResults) -> dict[str, dict[str, Any]]:
    """Assign each headline system the line style that it has in every plot."""
    return {
        system.name: {
            "color": "black" if system.is_primary else COLORS[index % len(COLORS)],
            "linestyle": _LINE_STYLES[index // len(COLORS) % len(_LINE_STYLES)],
        }
        for index, system in enumerate(results.headline_systems)
    }


def _get_duration_style(index: int) -> dict[str, Any]:
    return {"color": COLORS[index % len(COLORS)], "marker": _MARKERS[index % len(_MARKERS)]}


def _add_legend(figure: Figure, handles_by_name: Mapping[str, Artist]) -> None:
    # Labels are passed explicitly, because Matplotlib omits artists whose label starts with an underscore.
    labels = [format_label(name) for name in handles_by_name]
    figure.legend(list(handles_by_name.values()), labels, loc="outside right center")


def _select_det_ticks(max_eer_percent: float) -> Vector:
    if max_eer_percent > 25:
        return _DET_TICKS_PERCENT[1:]
    return _DET_TICKS_PERCENT[:-1] if max_eer_percent > 8 else _DET_TICKS_PERCENT[:-2]


def _compute_det_points(llrs: Matrix, labels: Indices) -> tuple[Vector, Vector]:
    """Compute probit false-alarm and miss rates, subsampled evenly so that the tails keep their steps."""
    curve = metrics.compute_det_curve(*metrics.split_trials(llrs, labels))
    log_ratios = np.log(curve.miss_rates + 1e-9) - np.log(curve.false_alarm_rates + 1e-9)
    _, indices = np.unique(np.round(log_ratios * _DET_POINTS_PER_LOG_UNIT), return_index=True)
    return compute_probit(curve.false_alarm_rates[indices]), compute_probit(curve.miss_rates[indices])


def plot_det_curves(results: EvaluationResults, test_set: EvaluationSet) -> Figure:
    """Plot the headline systems' DET curves, with a panel per duration."""
    conditions = results.get_scored_conditions(test_set)
    panel_size = 3.6 if len(conditions) < 3 else 8.8 / len(conditions)
    figure, panels = create_figure(
        f"DET curves: {describe_test_set(test_set)}",
        width=len(conditions) * panel_size + 0.6 + _LEGEND_WIDTH_INCHES,
        height=panel_size + 0.9,
        panel_count=len(conditions),
        shares_y_axis=True,
    )
    max_eer = max(
        results.get_metrics(system, condition)["eer"]
        for system in results.headline_systems
        for condition in conditions
        if results.has_metrics(system, condition)
    )
    ticks = _select_det_ticks(max_eer)
    tick_positions = compute_probit(ticks / 100)
    tick_labels = [f"{tick:g}" for tick in ticks]
    limits = (tick_positions[0] - 0.1, tick_positions[-1] + 0.1)

    handles = {}
    for axes, condition in zip(panels, conditions, strict=True):
        axes.plot(limits, limits, **_GUIDE_LINE)
        for name, style in _assign_system_styles(results).items():
            if (name, condition) not in results.llrs:
                continue
            points = _compute_det_points(results.llrs[name, condition], condition.labels)
            (handles[name],) = axes.plot(*points, **style)
        axes.set_xticks(tick_positions, tick_labels, size=8)
        axes.set(xlim=limits, xlabel="false-alarm rate (%)")
        axes.set_title(format_label(format_duration(condition.duration)))
    panels[0].set_yticks(tick_positions, tick_labels, size=8)
    panels[0].set(ylim=limits, ylabel="miss rate (%)")
    _add_legend(figure, handles)
    return figure


def _compute_language_axis_size(language_count: int, min_inches: float) -> tuple[float, float]:
    """Compute the length in inches of an axis with one label per language, and the labels' font size."""
    length = float(np.clip(0.28 * language_count, min_inches, max(6.0, 0.11 * language_count)))
    return length, min(9.0, 0.8 * 72 * length / language_count)


def _draw_row_labels(axes: Axes, names: Sequence[str], font_size: float) -> None:
    """Label rows with plain text. With many languages, ticks take several times as long to draw."""
    axes.set(yticks=[], ylim=(len(names) - 0.5, -0.5))
    transform = axes.get_yaxis_transform()
    for row, name in enumerate(names):
        axes.text(
            -0.01, row, format_label(name), transform=transform, size=font_size, ha="right", va="center"
        )


def plot_confusion_matrix(results: EvaluationResults, condition: Condition) -> Figure:
    """Plot the primary system's confusion matrix, with each row in percent."""
    system_name = results.primary_system.name
    counts = compute_confusion_table(
        results.llrs[system_name, condition], condition.labels, condition.languages
    )
    percentages = 100 * counts.div(counts.sum(axis="columns"), axis="index").to_numpy()
    row_count, column_count = percentages.shape
    width, font_size = _compute_language_axis_size(column_count, min_inches=3.0)
    label_margin = 0.07 * max(len(format_label(language)) for language in counts.columns)
    figure, (axes,) = create_figure(
        f"Confusion matrix of {system_name}: {describe_condition(condition)}",
        width=width + label_margin + 1.3,
        height=max(width * row_count / column_count, 2.2) + label_margin + 0.7,
    )

    column_edges = np.arange(column_count + 1) - 0.5
    row_edges = np.arange(row_count + 1) - 0.5
    square_root_norm = PowerNorm(0.5, vmin=0, vmax=100)  # keeps small values visible beside the diagonal
    mesh = axes.pcolormesh(
        column_edges, row_edges, np.ma.masked_equal(percentages, 0), cmap="Blues", norm=square_root_norm
    )
    figure.colorbar(mesh, ticks=[0, 5, 25, 50, 100], aspect=30, label="% of the true language's segments")
    axes.spines[:].set(visible=True, color="#999999")
    axes.set_xticks([])
    _draw_row_labels(axes, list(counts.index), font_size)
    for column, language in enumerate(counts.columns):
        label = format_label(language)
        transform = axes.get_xaxis_transform()
        axes.text(
            column, -0.01, label, transform=transform, size=font_size, rotation=90, ha="center", va="top"
        )
    figure.supxlabel("predicted language", size=9)
    figure.supylabel("true language", size=9)

    if column_count <= _MAX_ANNOTATED_LANGUAGES:
        for row, column in np.argwhere(percentages >= 0.5):
            value = percentages[row, column]
            color = "white" if value > 40 else "black"
            axes.text(
                column, row, f"{value:.0f}", ha="center", va="center", size=8, color=color, in_layout=False
            )
    return figure


def plot_language_eers(results: EvaluationResults, test_set: EvaluationSet) -> Figure:
    """Plot the primary system's EER for each language and duration."""
    system_name = results.primary_system.name
    conditions = results.get_scored_conditions(test_set)
    eers = 100 * np.array(
        [
            metrics.compute_language_eers(results.llrs[system_name, condition], condition.labels)
            for condition in conditions
        ]
    )
    scored_languages = np.flatnonzero(~np.isnan(eers).all(axis=0))
    order = scored_languages[np.argsort(-eers[-1, scored_languages], kind="stable")]
    height, font_size = _compute_language_axis_size(len(order), min_inches=1.6)
    figure, (axes,) = create_figure(
        f"EER of {system_name} by language: {describe_test_set(test_set)}", width=4.8, height=height + 0.9
    )

    rows = np.arange(len(order))
    axes.hlines(rows, 0, np.nanmax(eers[:, order], axis=0), color="#dddddd", linewidth=0.8)
    handles = {}
    for index, condition in enumerate(conditions):
        style = _get_duration_style(index)
        (handles[format_duration(condition.duration)],) = axes.plot(
            eers[index, order], rows, linestyle="", alpha=0.85, **style
        )
    max_eer = max(1.0, 1.05 * np.nanmax(eers))
    axes.set(xlim=(-0.02 * max_eer, max_eer), xlabel="EER (%)")
    _draw_row_labels(axes, [test_set.languages[index] for index in order], font_size)
    _add_legend(figure, handles)
    return figure


def compute_reliability_curve(llrs: Matrix, labels: Indices) -> tuple[Vector, Vector]:
    """Compute the mean top posterior and the accuracy, in bins of equal size. Languages have equal weight."""
    confidences = np.exp(metrics.compute_log_posteriors(llrs).max(axis=1))
    correctness = metrics.compute_top_choice_weights(llrs)[np.arange(len(labels)), labels]
    weights = metrics.compute_class_weights(labels)
    bin_count = int(np.clip(len(labels) // _SEGMENTS_PER_RELIABILITY_BIN, 2, 10))
    bins = np.array_split(np.argsort(confidences, kind="stable"), bin_count)
    mean_confidences = [np.average(confidences[rows], weights=weights[rows]) for rows in bins]
    accuracies = [np.average(correctness[rows], weights=weights[rows]) for rows in bins]
    return np.array(mean_confidences), np.array(accuracies)


def plot_calibration(results: EvaluationResults, condition: Condition) -> Figure:
    """Plot the headline systems' reliability curves, and their Cavg against the threshold."""
    figure, (reliability_axes, cost_axes) = create_figure(
        f"Calibration: {describe_condition(condition)}", 7.6 + _LEGEND_WIDTH_INCHES, 3.9, panel_count=2
    )
    thresholds = np.linspace(-5, 5, 101)
    reliability_axes.plot([0, 100], [0, 100], **_GUIDE_LINE)
    cost_axes.axvline(0, **_GUIDE_LINE)
    handles = {}
    for name, style in _assign_system_styles(results).items():
        llrs = results.llrs[name, condition]
        confidences, accuracies = compute_reliability_curve(llrs, condition.labels)
        reliability_axes.plot(100 * confidences, 100 * accuracies, marker="o", **style)
        costs = metrics.compute_cavg_curve(llrs, condition.labels, thresholds)
        (handles[name],) = cost_axes.plot(thresholds, 100 * costs, **style)
    reliability_axes.set(
        xlim=(0, 102),
        ylim=(0, 102),
        xlabel="probability of the predicted language (%)",
        ylabel="accuracy (%)",
        title="Reliability (ideal: the diagonal)",
    )
    cost_axes.set(
        xlim=(-5, 5),
        ylim=(0, None),
        xlabel="LLR threshold",
        ylabel="cavg (%)",
        title="Cost (ideal: lowest at 0)",
    )
    _add_legend(figure, handles)
    return figure


def collect_curves(
    systems: Sequence[ReportedSystem], axis: ExperimentAxis
) -> dict[str, list[tuple[float, ReportedSystem]]]:
    """Collect the points (x, system) of each curve along `axis`, in ascending order, by panel title."""
    points = [
        (system.experiment, system)
        for system in systems
        if system.experiment and system.experiment.axis == axis
    ]
    curves = {}
    for title in dict.fromkeys(point.title for point, _ in points):
        experiment_points = [(point, system) for point, system in points if point.title == title]
        series_names = dict.fromkeys(point.series for point, _ in experiment_points if point.series)
        for series in series_names or [""]:
            curve = [(point.x, system) for point, system in experiment_points if point.series in ("", series)]
            curves[f"{title}; {series}" if series else title] = sorted(curve, key=lambda point: point[0])
    return curves


def _set_experiment_ticks(axes: Axes, positions: Sequence[float], axis: ExperimentAxis) -> None:
    if axis == "features" and positions[0] > 0:
        axes.set_xscale("log")
        axes.minorticks_off()
        min_ratio = (positions[-1] / positions[0]) ** 0.17  # closer labels would overlap
        successors = [*positions[1:], np.inf]
        positions = [x for x, next_x in zip(positions, successors, strict=True) if next_x / x > min_ratio]
    axes.set_xticks(positions, [f"{x:,.0f}" for x in positions])
    axes.set_xlabel(EXPERIMENT_AXIS_LABELS[axis])


def plot_experiment_curves(
    results: EvaluationResults, test_set: EvaluationSet, axis: ExperimentAxis
) -> Figure:
    """Plot the EER against the number of features kept, or against the iteration of sample selection."""
    curves = collect_curves(results.systems, axis)
    figure, panels = create_figure(
        f"EER against {axis}: {describe_test_set(test_set)}",
        width=3.2 * len(curves) + 0.6 + _LEGEND_WIDTH_INCHES,
        height=3.7,
        panel_count=len(curves),
        shares_y_axis=True,
    )
    handles = {}
    for axes, (title, curve) in zip(panels, curves.items(), strict=True):
        for is_calibrated, score_type, line_style in ((True, "calibrated", "-"), (False, "raw", "--")):
            points = [(x, system) for x, system in curve if system.is_calibrated == is_calibrated]
            if not points:
                continue
            for index, condition in enumerate(results.get_scored_conditions(test_set)):
                eers = [results.get_metrics(system, condition)["eer"] for _, system in points]
                (handles[f"{format_duration(condition.duration)}, {score_type}"],) = axes.plot(
                    [x for x, _ in points], eers, linestyle=line_style, **_get_duration_style(index)
                )
        _set_experiment_ticks(axes, sorted({x for x, _ in curve}), axis)
        axes.set_title(textwrap.fill(format_label(title, 150), 50), size=8)
    panels[0].set_ylabel("EER (%)")
    _add_legend(figure, handles)
    return figure
