"""The scoring tools on the recipe's own score files."""

from lidrec.io.scores import write_scores
from scripts import run_script
from simulated_experiment import (
    make_key,
    make_llrs,
    make_system,
    make_work_dir,
    run_scoring_stage,
)


def test_score_tables_reproduces_stage_11(tmp_path):
    languages = ["de", "zh.cmn", "zh.yue"]
    key = make_key(languages, {"30": 6, "10": 6, "3": 10, "full": 12})
    make_work_dir(tmp_path, languages, {"test": key}, [make_system("fusion"), make_system("gmm_svm")])
    run_scoring_stage(tmp_path, "--scoring.plots=false")
    arguments = [
        "--key=exp/segments/test/key.tsv",
        "exp/llrs/test/fusion.tsv",
        "exp/llrs/test/gmm_svm.tsv",
        "scored",
    ]
    process = run_script("steps/score_tables.py", "--scoring.plots=false", *arguments, cwd=tmp_path)
    for name in ("results.tsv", "thresholds.tsv"):
        assert (tmp_path / "scored" / name).read_text() == (tmp_path / "exp" / name).read_text()
    assert process.stdout == (tmp_path / "exp/summary.txt").read_text()
    assert "dialects of zh" in (tmp_path / "scored/results.txt").read_text()


def test_compare_systems_names_the_better_score_table(tmp_path):
    languages = ["a", "b", "c"]
    key = make_key(languages, {"full": 60})
    for seed, (name, separation) in enumerate({"weak": 1, "strong": 2.5}.items()):
        llrs = make_llrs(key, languages, separation, seed)
        segments = [row.segment for row in key]
        write_scores(
            tmp_path / name / "test_full.tsv", segments, languages, llrs, [row.language for row in key]
        )
    process = run_script(
        "steps/compare_systems.py", "weak/test_full.tsv", "strong/test_full.tsv", cwd=tmp_path
    )
    assert "strong is better" in process.stdout
