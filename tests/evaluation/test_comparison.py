"""Comparison of experiments and of score tables."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

from lidrec.config.scoring import ScoringConfig
from lidrec.errors import LidrecError
from lidrec.evaluation import comparison
from lidrec.evaluation.experiment_dir import ExperimentScores, read_experiment, write_experiment_record
from lidrec.evaluation.recipe_outputs import read_run_metadata, read_test_set
from lidrec.evaluation.table_format import render_text
from scripts import run_script
from simulated_experiment import make_key, make_system, make_test_set, make_work_dir

LANGUAGES = ["a_1", "b%", "c&d"]
BASELINE = "base_line"
IMPROVED = "50% & more_{#}~^$\\"


def make_experiment(directory, separation, settings=""):
    key = make_key(LANGUAGES, {"full": 60}) + make_key(LANGUAGES, {"3": 10}, speakers=2)
    systems = [make_system("gmm_svm"), make_system("fusion")]
    make_work_dir(directory, LANGUAGES, {"test": key}, systems, separation=separation, settings=settings)
    exp = directory / "exp"
    test_set = read_test_set(exp / "segments", exp / "fusion", exp / "llrs", "test")
    metadata = read_run_metadata(directory / "data", exp / "segments", exp / "fusion", exp / "settings.conf")
    write_experiment_record(exp, [test_set], metadata)


@pytest.fixture(scope="module")
def experiments_dir(tmp_path_factory):
    directory = tmp_path_factory.mktemp("experiments")
    make_experiment(directory / BASELINE, 1.0)
    make_experiment(directory / IMPROVED, 2.5, "--ubm.num-gauss=77\n--nj=5\n")
    return directory


def split_rows(text):
    return [re.split(r"\s{2,}", line.strip()) for line in text.splitlines()]


def test_experiments_are_compared_with_their_differing_settings(experiments_dir):
    rows = split_rows(run_script("steps/compare_systems.py", BASELINE, IMPROVED, cwd=experiments_dir).stdout)
    assert rows[1] == [BASELINE, IMPROVED]
    assert rows[3] == ["system", "fusion", "fusion"]
    assert [(row[0], row[2]) for row in rows if row[0].startswith("--") and len(row) > 1] == [
        ("--ubm.num-gauss", "77")
    ]
    assert [row for row in rows if row[0] == "verdict"][-1] == ["verdict", f"{IMPROVED} is better"]


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not on PATH")
def test_latex_table_compiles(experiments_dir, tmp_path):
    table = run_script(
        "steps/compare_systems.py", "--format=latex", BASELINE, IMPROVED, cwd=experiments_dir
    ).stdout
    assert r"base\_line" in table and r"50\% \& more\_" in table and r"a\_1, b\%, c\&d" in table
    document = "\\documentclass{article}\n\\begin{document}\n" + table + "\\end{document}\n"
    (tmp_path / "table.tex").write_text(document)
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "-no-shell-escape", "table.tex"]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert process.returncode == 0, process.stdout
    assert (tmp_path / "table.pdf").read_bytes().startswith(b"%PDF")


def test_system_can_be_selected_in_a_copy_of_exp(experiments_dir):
    assert read_experiment(experiments_dir / BASELINE / "exp", "test", "gmm_svm").system_name == "gmm_svm"


@pytest.mark.parametrize(
    ("name", "set_name", "system_name", "message"),
    [
        (".", "test", None, "no results to compare"),
        (BASELINE, "field", None, "Set --test-set to one of: test"),
        (BASELINE, "test", "ivector", "Set --system to one of: gmm_svm, fusion"),
    ],
)
def test_missing_results_are_named(experiments_dir, name, set_name, system_name, message):
    with pytest.raises(LidrecError, match=message):
        read_experiment(experiments_dir / name, set_name, system_name)


def test_experiment_names_include_parents_only_if_necessary():
    assert comparison.derive_experiment_names([Path("/x/a"), Path("/y/b/")]) == ["a", "b"]
    assert comparison.derive_experiment_names([Path("/x/a/exp"), Path("/x/b/exp")]) == ["a/exp", "b/exp"]
    with pytest.raises(LidrecError, match="given twice"):
        comparison.derive_experiment_names([Path("/x/a"), Path("/x/b/../a")])


def test_experiments_are_restricted_to_common_segments_and_languages():
    def make_scores(languages, segment_count, prefix=""):
        key = make_key(languages, {"full": segment_count}, prefix=prefix)
        return ExperimentScores(make_test_set(key, languages, {"ours": 2}), "ours", {})

    experiments = {"three": make_scores(list("abc"), 10), "two": make_scores(list("ab"), 12)}
    test_set = comparison.intersect_experiments(experiments)
    assert len(test_set.key) == 20 and test_set.languages == ["a", "b"]
    assert test_set.llrs["three"]["a"].to_numpy() == pytest.approx(-test_set.llrs["three"]["b"].to_numpy())
    text = render_text(comparison.build_comparison_table(test_set, ScoringConfig(), 0))
    assert "three: 10 segments are excluded" in text and "two: 4 segments are excluded" in text
    assert "three: scored without its target languages c" in text
    with pytest.raises(LidrecError, match="no labeled segments of test in common"):
        comparison.intersect_experiments(experiments | {"disjoint": make_scores(list("ab"), 10, prefix="x")})


def test_verdicts_name_the_better_system_or_neither():
    separations = {"baseline": 1, "equivalent": 1, "strong": 2.5, "weak": 0.1}
    test_set = make_test_set(make_key(LANGUAGES, {"full": 60}), LANGUAGES, separations)
    rows = split_rows(render_text(comparison.build_comparison_table(test_set, ScoringConfig(), 0)))
    assert ["verdict", "no clear difference", "strong is better", "baseline is better"] in rows
