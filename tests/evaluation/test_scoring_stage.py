"""Stage 11 on simulated scores."""

import csv
from html.parser import HTMLParser

import numpy as np
import pytest

from lidrec import __version__, metrics
from lidrec.config.scoring import ScoringConfig
from lidrec.corpus.caveats import Caveat, write_caveats
from lidrec.errors import LidrecError
from lidrec.evaluation.pipeline import write_evaluation
from lidrec.evaluation.recipe_outputs import read_run_metadata, read_test_set
from lidrec.io.scores import write_scores
from lidrec.io.tabular import read_tsv
from simulated_experiment import (
    make_experiment_systems,
    make_key,
    make_system,
    make_test_set,
    make_work_dir,
    run_scoring_stage,
)

MARKUP_LABEL = '<script>$x^$"&'
LANGUAGES = ["=1+1", "zh.cmn", "zh.yue", MARKUP_LABEL, "中文"]
RESULT_HEADER = (
    "system test_set duration segments eer eer_low eer_high mean_eer cavg min_cavg cllr accuracy cavg_open "
    "languages speakers note cprimary version"
)
METRIC_FUNCTIONS = {
    "eer": metrics.eer,
    "mean_eer": metrics.compute_mean_eer,
    "cavg": metrics.compute_cavg,
    "min_cavg": metrics.compute_min_cavg,
    "accuracy": metrics.compute_accuracy,
    "cllr": metrics.compute_cllr,
    "cprimary": metrics.compute_cprimary,
}
SETS_FLAG = "--sets=test,other,field"
MAIN_TITLE = "EER % [95 % interval]: test (synthetic speech)"
OTHER_TITLE = "EER % [95 % interval]: other (trained on synthetic speech)"
GENERAL_CAVEAT = "The recording format predicts the language."
OTHER_SET_CAVEAT = "The set other shares <speakers> with train."


def read_rows(path):
    return read_tsv(path).to_dict("records")


def read_trials(path):
    table = read_tsv(path)
    languages = table.columns[2:]
    return table[languages].to_numpy(float), languages.get_indexer(table["language"])


def read_results(exp):
    return {(row["system"], row["test_set"], row["duration"]): row for row in read_rows(exp / "results.tsv")}


class ParsedReport(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags = set()
        self.links = []
        self.texts_by_section = {"": []}
        self.feed(path.read_text(encoding="utf-8"))
        self.texts = [*texts for texts in self.texts_by_section.values()]

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]
        if tag == "section":
            self.texts_by_section[dict(attributes)["id"]] = []

    def handle_data(self, data):
        if data.strip():
            next(reversed(self.texts_by_section.values())).append(data.strip())


@pytest.fixture(scope="module")
def exp(tmp_path_factory):
    keys = {
        "test": make_key(LANGUAGES, {"30": 1})
        + make_key(LANGUAGES[:4], {"10": 8}, speakers=2)
        + make_key([*LANGUAGES, "nan"], {"3": 20, "full": 12}),
        "other": make_key(LANGUAGES, {"full": 6}, speakers=0),
        "field": make_key([""], {"full": 3}),
    }
    systems = [make_system("gmm_svm"), make_system("fusion"), make_system("pprlm_net", is_headline=False)]
    work_dir = tmp_path_factory.mktemp("work")
    make_work_dir(work_dir, LANGUAGES, keys, systems + make_experiment_systems(), is_synthetic=True)
    caveats = [Caveat("", "format", GENERAL_CAVEAT), Caveat("other", "overlap", OTHER_SET_CAVEAT)]
    write_caveats(work_dir / "data/caveats.tsv", caveats)
    assert run_scoring_stage(work_dir, SETS_FLAG).stderr == ""
    return work_dir / "exp"


@pytest.fixture(scope="module")
def tables(exp):
    """The tables of results.txt by title."""
    _, *texts = (exp / "results.txt").read_text(encoding="utf-8").split("\n\n")
    return {text.split("\n")[0]: text for text in texts}


@pytest.fixture(scope="module")
def report(exp):
    return ParsedReport(exp / "report.html")


def assert_score_files_reproduce_results(exp):
    rows = read_rows(exp / "results.tsv")
    assert list(rows[0]) == RESULT_HEADER.split()
    for row in rows:
        llrs, labels = read_trials(
            exp / "scores" / row["system"] / f"{row['test_set']}_{row['duration']}.tsv"
        )
        assert len(labels) == int(row["segments"]) and labels.min() >= 0
        for name, compute_metric in METRIC_FUNCTIONS.items():
            scale = 1 if name in ("cllr", "cprimary") else 100
            assert float(row[name]) == pytest.approx(scale * compute_metric(llrs, labels), abs=6e-5)
        assert float(row["eer_low"]) <= float(row["eer"]) <= float(row["eer_high"])
    return rows


def test_score_files_reproduce_every_result_row(exp):
    rows = assert_score_files_reproduce_results(exp)
    assert len(rows) == len(list(exp.glob("scores/*/[to]*.tsv"))) == 15 * 4 + 3 * 4


def test_outputs_of_the_real_recipe(tiny):
    rows = assert_score_files_reproduce_results(tiny / "exp")
    assert {("gmm_svm", "full"), ("fusion", "full")} <= {(row["system"], row["duration"]) for row in rows}
    assert all("synthetic" in row["note"] for row in rows)
    report = ParsedReport(tiny / "exp/report.html")
    assert sum(link.startswith("data:") for link in report.links) >= 4
    assert any(link.startswith("file:") for link in report.links)
    assert {row["system"] for row in rows} <= set(report.texts_by_section["definitions"])
    suspects = read_tsv(tiny / "exp/label_errors.tsv")
    assert "train" in set(suspects["set"]) and (suspects["language"] != suspects["predicted_language"]).all()


def test_out_of_set_segments_count_only_in_open_set_cavg(exp):
    results = read_results(exp)
    llrs, labels = read_trials(exp / "scores/fusion/open/test_full.tsv")
    assert (labels == -1).sum() == 12 and results["fusion", "test", "full"]["segments"] == "60"
    assert llrs[labels >= 0] == pytest.approx(read_trials(exp / "scores/fusion/test_full.tsv")[0] - 1)
    expected = 100 * metrics.compute_open_set_cavg(llrs, labels)
    assert float(results["fusion", "test", "full"]["cavg_open"]) == pytest.approx(expected, abs=1e-4)
    assert results["fusion", "test", "10"]["cavg_open"] == ""
    assert results["pprlm_net", "test", "full"]["cavg_open"] == ""


def test_dialects_are_scored_against_their_group(exp, tables):
    llrs, labels = read_trials(exp / "scores/fusion/test_full.tsv")
    posteriors = 1 / (1 + 4 * np.exp(-llrs[np.isin(labels, (1, 2))]))
    log_odds = np.log(posteriors[:, 1] / posteriors[:, 2])
    group_llrs, _ = read_trials(exp / "scores/fusion/test.zh_full.tsv")
    assert group_llrs == pytest.approx(np.column_stack([log_odds, -log_odds]), abs=1e-5)
    table = tables["EER % [95 % interval]: test, dialects of zh (synthetic speech)"]
    assert "The only alternatives are zh.cmn, zh.yue" in table


def test_main_table_is_last_and_has_counts_and_notes(exp, tables):
    title, table = list(tables.items())[-1]
    assert title == MAIN_TITLE
    lines = {line.split()[0]: line for line in table.splitlines()}
    assert lines["segments"].split()[1:] == ["32", "100", "60"]
    assert f"{float(read_results(exp)['fusion', 'test', '3']['eer']):.2f} [" in lines["fusion"]
    assert lines["fusion"].count("*") == 1 and "fewer than 5 speakers" in lines["*"]
    assert "30 s: not scored, too few segments (5;" in table and "10 s: no segments of 中文." in table
    assert "keep" not in table
    assert "Speakers unknown" in tables[OTHER_TITLE]


def test_empty_columns_are_omitted(tables, report):
    assert "30 s" not in tables[MAIN_TITLE].splitlines()[1]
    assert "cavg_open" in tables["Metrics: test, full (synthetic speech)"]
    assert "cavg_open" not in tables["Metrics: other, full (trained on synthetic speech)"]
    assert "audio" not in report.texts_by_section["worst-errors"]  # the files do not exist


def test_caveats_accompany_the_results_that_they_affect(exp, tables, report):
    for row in read_rows(exp / "results.tsv"):
        assert GENERAL_CAVEAT in row["note"]
        assert (OTHER_SET_CAVEAT in row["note"]) == row["test_set"].startswith("other")
    assert GENERAL_CAVEAT in tables[MAIN_TITLE] and OTHER_SET_CAVEAT not in tables[MAIN_TITLE]
    assert GENERAL_CAVEAT in tables[OTHER_TITLE] and OTHER_SET_CAVEAT in tables[OTHER_TITLE]
    assert {GENERAL_CAVEAT, OTHER_SET_CAVEAT} <= set(report.texts_by_section[""])
    assert GENERAL_CAVEAT in (exp / "summary.txt").read_text(encoding="utf-8")


def test_results_record_the_version(exp):
    assert set(read_tsv(exp / "results.tsv")["version"]) == {__version__}
    for name in ("results.txt", "report.html"):
        assert f"lidrec {__version__}" in (exp / name).read_text(encoding="utf-8")


def test_no_tsv_cell_is_a_formula(exp):
    paths = [*exp.glob("*.tsv"), *exp.glob("scores/**/*.tsv")]
    assert {"results.tsv", "thresholds.tsv", "label_errors.tsv", "test_full.tsv"} <= {
        path.name for path in paths
    }
    for path in paths:
        with path.open(encoding="utf-8", newline="") as file:
            assert not any(
                cell.startswith("=") for row in csv.reader(file, delimiter="\t") for cell in row
            ), path
    assert "=1+1" in set(read_tsv(exp / "scores/fusion/test_full.tsv")["language"])


def test_experiment_tables_show_raw_and_calibrated_scores(exp, tables):
    results = read_results(exp)
    (table,) = (text for title, text in tables.items() if title.startswith("Feature selection"))
    _, header, _, first_row, *_ = table.splitlines()
    assert header.endswith("full raw  full cal.") and first_row.startswith("keep 200 ")
    eers = [
        float(results[name, "test", "full"]["eer"]) for name in ("gmm_svm_keep200_raw", "gmm_svm_keep200")
    ]
    assert first_row.split()[-2:] == [f"{eer:.2f}" for eer in eers]
    assert "12.50" in tables["Contributions (synthetic speech)"]


def test_summary_ends_with_the_main_table_and_one_sentence(exp, tables):
    *_, main_table, sentence = (exp / "summary.txt").read_text(encoding="utf-8").split("\n\n")
    assert main_table == tables[MAIN_TITLE].rstrip("\n")
    row = read_results(exp)["fusion", "test", "full"]
    assert sentence.startswith(f"fusion has an EER of {float(row['eer']):.1f} % on test (synthetic speech)")
    assert sentence.endswith(f"{float(row['accuracy']):.1f} % of 60 segments.\n")


def test_results_on_a_synthetic_corpus_are_marked(exp, tables):
    assert all("synthetic" in title for title in tables)
    assert all("synthetic" in row["note"] for row in read_rows(exp / "results.tsv"))


def test_unlabeled_set_gets_scores_and_no_table(exp, tables):
    assert list(read_tsv(exp / "scores/fusion/field_full.tsv")["language"]) == [""] * 3
    assert "field" not in set(read_tsv(exp / "results.tsv")["test_set"])
    assert "No labels" in tables["field (trained on synthetic speech)"]


def test_thresholds_are_in_the_tsv_the_text_and_the_report(exp, tables, report):
    rows = read_tsv(exp / "thresholds.tsv").query(
        "system == 'fusion' and test_set == 'test' and duration == 'full'"
    )
    assert list(rows["max_false_alarm"].astype(float)) == [5, 2, 1, 0.5]  # 0.1 % is under one of 240 trials
    threshold = rows["min_probability"].iloc[-1]
    assert float(threshold) > 0
    assert threshold in tables["Thresholds of fusion: test, full (synthetic speech)"].split()
    assert threshold in report.texts_by_section["thresholds"]


def test_mislabeled_training_utterance_is_the_first_suspect(exp, report):
    first_suspect = read_rows(exp / "label_errors.tsv")[0]
    expected = {
        "set": "train",
        "utterance": "train0-full-0",
        "language": "=1+1",
        "predicted_language": "zh.cmn",
    }
    assert expected.items() <= first_suspect.items()
    assert (
        next(text for text in report.texts_by_section["label-errors"] if "-full-" in text) == "train0-full-0"
    )


def test_report_describes_the_training_data_systems_and_metrics(report):
    texts = report.texts_by_section["training-data"]
    first_row = texts.index("zh.cmn")
    assert texts[first_row : first_row + 7] == ["zh.cmn", "5", "10", "1.0", "3", "3", "0.3"]
    assert texts[-7:] == ["all", "25", "50", "5.0", "15", "15", "1.5"]
    definitions = set(report.texts_by_section["definitions"])
    assert {*METRIC_FUNCTIONS, "cavg_open", "The description of pprlm_net."} <= definitions


def test_report_is_self_contained_and_escapes_names(report):
    assert not report.tags & {"script", "u1", "link", "speakers"}
    assert {MARKUP_LABEL, "中文", "/audio/<b>.wav", "not audio", "--seed", "7"} <= set(report.texts)
    assert "--nj" not in report.texts
    assert all(link.startswith(("#", "data:image/png")) for link in report.links)


def test_every_labeled_test_set_has_plots(exp, report):
    names = {"det_test", "confusion", "languages", "calibration", "features", "iterations"}
    names |= {"det_other", "confusion_other", "languages_other", "calibration_other"}
    assert sum(link.startswith("data:") for link in report.links) == len(names)
    for suffix, magic in ((".png", b"\x89PNG"), (".pdf", b"%PDF")):
        assert {path.stem for path in exp.glob(f"plots/*{suffix}") if path.read_bytes()[:4] == magic} == names


def test_worst_error_is_listed_first_with_its_path(exp, report):
    llrs, labels = read_trials(exp / "scores/fusion/test_full.tsv")
    worst_row = llrs[np.arange(len(labels)), labels].argmin()
    segment = read_tsv(exp / "scores/fusion/test_full.tsv")["segment"][worst_row]
    path = read_tsv(exp / "segments/test/key.tsv").set_index("segment")["path"][segment]
    assert next(text for text in report.texts if text.startswith("/audio/")) == path


def test_second_run_on_one_core_writes_the_same_bytes(exp, monkeypatch):
    monkeypatch.setenv("LIDREC_THREADS", "1")
    run_scoring_stage(exp.parent, SETS_FLAG, output="again")
    paths = [path for path in (exp.parent / "again").rglob("*") if path.is_file()]
    assert len(paths) > 80
    for path in paths:
        assert path.read_bytes() == (exp / path.relative_to(exp.parent / "again")).read_bytes(), path


def evaluate_work_dir(work_dir, **options):
    exp = work_dir / "exp"
    test_set = read_test_set(exp / "segments", exp / "fusion", exp / "llrs", "test")
    metadata = read_run_metadata(work_dir / "data", exp / "segments", exp / "fusion", None)
    return write_evaluation([test_set], exp, ScoringConfig(**options), 0, metadata)


@pytest.mark.parametrize("key", [make_key([""], {"full": 3}), make_key(["x"], {"full": 30}), []])
def test_run_without_scorable_conditions_writes_a_report(tmp_path, key):
    make_work_dir(tmp_path, ["a", "b"], {"test": key}, [make_system("gmm_svm"), *make_experiment_systems()])
    evaluate_work_dir(tmp_path)
    assert read_rows(tmp_path / "exp/results.tsv") == []
    report = (tmp_path / "exp/report.html").read_text(encoding="utf-8")
    assert "Contributions" in report and "synthetic" not in report


def test_experiment_tables_are_printed_only_on_request(tmp_path):
    keys = {"test": make_key(["a", "b"], {"full": 9})}
    make_work_dir(tmp_path, ["a", "b"], keys, [make_system("gmm_svm"), *make_experiment_systems()])
    assert "selection" not in evaluate_work_dir(tmp_path, plots=False)
    assert "Sample selection" in evaluate_work_dir(tmp_path, plots=False, print_experiments=True)


def test_scores_of_another_key_are_rejected(tmp_path):
    make_work_dir(tmp_path, ["a", "b"], {"test": make_key(["a", "b"], {"full": 9})}, [make_system("gmm_svm")])
    write_scores(tmp_path / "exp/llrs/test/gmm_svm.tsv", ["u"], ["a", "b"], np.zeros((1, 2)))
    with pytest.raises(LidrecError, match="gmm_svm.tsv: its segments or languages are not those of the key"):
        evaluate_work_dir(tmp_path)


def test_cut_conditions_are_omitted_if_the_only_system_scores_whole_utterances(tmp_path):
    languages = ["de", "fr"]
    test_set = make_test_set(make_key(languages, {"full": 10, "3": 10}), languages, {"ecapa": 2.0})
    test_set.llrs["ecapa"] = test_set.llrs["ecapa"].filter(like="-full-", axis=0)
    summary = write_evaluation([test_set], tmp_path, ScoringConfig(), seed=0)
    assert [row["duration"] for row in read_rows(tmp_path / "results.tsv")] == ["full"]
    assert (tmp_path / "plots/languages.png").is_file()
    assert "fusion" not in summary
