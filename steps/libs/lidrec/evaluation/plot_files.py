"""Which plots the report has, and writing their files."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from matplotlib.figure import Figure

from lidrec.evaluation.conditions import Condition
from lidrec.evaluation.figure import apply_style, save_figure
from lidrec.evaluation.plots import (
    EXPERIMENT_AXIS_LABELS,
    collect_curves,
    plot_calibration,
    plot_confusion_matrix,
    plot_det_curves,
    plot_experiment_curves,
    plot_language_eers,
)
from lidrec.evaluation.results import EvaluationResults
from lidrec.utils.process_pool import map_in_processes


class PlotFile(NamedTuple):
    kind: str  # det, confusion, languages, calibration, or an ExperimentAxis
    png_path: Path
    title: str
    width_inches: float


class _PlotTask(NamedTuple):
    kind: str
    file_stem: str
    plot: Callable[[], Figure]


def _list_plot_tasks(results: EvaluationResults, main_condition: Condition) -> list[_PlotTask]:
    """List one test set's plots. They are named KIND_TESTSET or, for the first set, KIND except for `det`."""
    test_set = main_condition.test_set
    is_first_set = main_condition is results.main_conditions[0]
    plot_functions = {
        "confusion": partial(plot_confusion_matrix, results, main_condition),
        "languages": partial(plot_language_eers, results, test_set),
        "calibration": partial(plot_calibration, results, main_condition),
    }
    for axis in EXPERIMENT_AXIS_LABELS:
        if is_first_set and collect_curves(results.systems, axis):
            plot_functions[axis] = partial(plot_experiment_curves, results, test_set, axis)
    suffix = "" if is_first_set else f"_{test_set.name}"
    return [
        _PlotTask("det", f"det_{test_set.name}", partial(plot_det_curves, results, test_set)),
        *(_PlotTask(kind, kind + suffix, plot) for kind, plot in plot_functions.items()),
    ]


def write_plots(results: EvaluationResults, directory: Path) -> list[PlotFile]:
    """Write the plots of every scored test set to `directory`, as PNG and PDF."""

    def write_plot(task: _PlotTask) -> PlotFile:
        figure = task.plot()
        png_path = directory / f"{task.file_stem}.png"
        save_figure(figure, png_path)
        return PlotFile(task.kind, png_path, figure.get_suptitle().replace("\n", " "), figure.get_figwidth())

    names = [system.name for system in results.systems]
    for test_set in results.test_sets:
        names += [test_set.name, *test_set.languages]
    tasks = [*_list_plot_tasks(results, condition) for condition in results.main_conditions]
    with apply_style("".join(names)):
        return map_in_processes(write_plot, tasks)
