"""Reading and matching keys and score tables from other tools, and from `identify`."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax

from lidrec.errors import LidrecError
from lidrec.evaluation.external_keys import read_key
from lidrec.evaluation.external_tables import read_score_table
from lidrec.evaluation.score_matching import match_scores
from lidrec.metrics import compute_detection_llrs

CLEAN_TABLE = "segment,no,id\nu1,1.5,-1.5\nu2,-0.25,0.25\n"
CLEAN_VALUES = [[1.5, -1.5], [-0.25, 0.25]]
LANGUAGES = ["de", "en", "es", "fr", "it"]
RNG = np.random.default_rng(0)
LOGITS = 2 * RNG.normal(size=(200, 5)) + 4 * np.eye(5)[np.arange(200) % 5]
POSTERIORS = softmax(LOGITS, axis=1)
LLRS = compute_detection_llrs(LOGITS)


def save_text(directory, text, name="file.csv"):
    (directory / name).write_bytes(text.encode())
    return directory / name


def save_scores(directory, values, **extra_columns):
    table = pd.DataFrame(values, columns=LANGUAGES).assign(**extra_columns).rename("u{}".format)
    table.to_csv(directory / "scores.csv", index_label="segment")
    return directory / "scores.csv"


def list_labels(key):
    return list(zip(key["segment"], key["language"], strict=True))


@pytest.mark.parametrize(
    "text",
    [
        CLEAN_TABLE,
        "\ufeffMy scores;;\r\n;;\r\nSegment ID;no;id;\r\nu1;1,5;-1,5;\r\n;;\r\nu2;\u22120,25;0,25;\r\n",
        '"File","no","id"\n"u1","1,5","-1,5"\n"u2","-0,25","0,25"',
        "utt\tLanguage\tSpeaker\tno\tid\n u1 \tno\ts\t+1.5\t-1.5e0\nu2\tid\ts\t-.25\t0.25\n",
        "segment no  id\nu1 1.5 -1.5\nu2 -0.25 0.25\n",
        "segment,language,score\nu1,no,1.5\nu2,id,0.25\nu2,no,-0.25\nu1,id,-1.5\n",
        "segment,language,target,score\nu1,no,no,1.5\nu2,id,id,0.25\nu2,id,no,-0.25\nu1,no,id,-1.5\n",
        "segment,language,score\nu1,no,1.5\nu1,id,(1.5)\nu2,NO,0.25-\nu2,id,0.25\n",
        CLEAN_TABLE.removeprefix("segment"),
        CLEAN_TABLE + "u1,1.5,-1.5\nTotal,1.25,-1.25\n",
    ],
)
def test_score_table_formats(tmp_path, text):
    table = read_score_table(path := save_text(tmp_path, text))
    assert table.llrs.to_dict("split") == {
        "index": ["u1", "u2"],
        "columns": ["no", "id"],
        "data": CLEAN_VALUES,
    }
    assert table.notes == [f"{path}: read as detection LLRs, for 2 segments and the languages no, id."]


def test_workbooks(tmp_path):
    pd.read_csv(save_text(tmp_path, CLEAN_TABLE)).to_excel(tmp_path / "scores.xlsx", index=False)
    pd.DataFrame({"Segment": ["u2", "u1"], "Language": ["id", "no"]}).to_excel(tmp_path / "key.xlsx")
    matched = match_scores([tmp_path / "scores.xlsx"], tmp_path / "key.xlsx")
    assert matched.llrs["scores"].tolist() == CLEAN_VALUES[::-1]


def test_kaldi_text_vectors_require_column_names(tmp_path):
    path = save_text(tmp_path, "u1  [ 1.5 -1.5 ]\nu2  [ -0.25 0.25 ]\n")
    assert read_score_table(path, languages=["no", "id"]).llrs.to_numpy().tolist() == CLEAN_VALUES
    with pytest.raises(LidrecError, match="--columns"):
        read_score_table(path)
    with pytest.raises(LidrecError, match="line 1: 2 scores for 3"):
        read_score_table(path, languages=["a", "b", "c"])


@pytest.mark.parametrize(
    ("cells", "kind", "description"),
    [
        ("0.6,0.1,0.3", "auto", "probabilities"),
        ("60%,10%,30%", "auto", "probabilities"),
        ("-0.510826,-2.302585,-1.203973", "auto", "log-likelihoods"),
        ("6,1,3", "probability", "probabilities"),
        ("1.791759,0,1.098612", "loglik", "log-likelihoods"),
    ],
)
def test_probabilities_and_likelihoods_are_converted(tmp_path, cells, kind, description):
    table = read_score_table(save_text(tmp_path, f"segment,a,b,c\nu,{cells}\nsilence,0,0,0\n"), kind)
    np.testing.assert_allclose(np.exp(table.llrs), [[3, 1 / 4.5, 3 / 3.5], [1, 1, 1]], rtol=1e-5)
    assert f"read as {description}" in table.notes[0]


@pytest.mark.parametrize(
    ("values", "kind"),
    [
        pytest.param(100 * POSTERIORS, "probability", id="percentages"),
        pytest.param(POSTERIORS * RNG.uniform(0.5, 1, (200, 1)), "probability", id="sums below 1"),
        pytest.param(LOGITS, "loglik", id="logits"),
        pytest.param(LOGITS - LOGITS.mean(axis=1, keepdims=True), "loglik", id="centered logits"),
        pytest.param(LOGITS + RNG.normal(-20, 30, (200, 1)), "loglik", id="LRE17 log-likelihoods"),
        pytest.param(LOGITS - 8, "loglik", id="mostly negative log-likelihoods"),
    ],
)
def test_kind_is_required_where_the_values_contradict_llrs(tmp_path, values, kind):
    path = save_scores(tmp_path, values)
    with pytest.raises(LidrecError, match=f"do not look like detection LLRs.*--kind {kind}"):
        read_score_table(path)
    np.testing.assert_allclose(read_score_table(path, kind).llrs, LLRS, atol=1e-6)
    np.testing.assert_allclose(read_score_table(path, "llr").llrs, values)


@pytest.mark.parametrize(
    "values",
    [
        pytest.param(LLRS.round(2), id="closed set"),
        pytest.param(LLRS - RNG.exponential(2, (200, 1)), id="open set"),
        pytest.param(LOGITS - 2, id="independent detectors"),
    ],
)
def test_llrs_are_the_default(tmp_path, values):
    np.testing.assert_allclose(read_score_table(save_scores(tmp_path, values)).llrs, values)


@pytest.mark.parametrize("values", [POSTERIORS, np.log(POSTERIORS), LLRS], ids=["linear", "log", "llr"])
@pytest.mark.parametrize("column", ["confidence", "snr"])
def test_an_extra_numeric_column_is_not_a_language(tmp_path, values, column):
    table = read_score_table(save_scores(tmp_path, values, **{column: POSTERIORS.max(axis=1)}))
    np.testing.assert_allclose(table.llrs, LLRS, atol=1e-6)
    assert table.notes[1].endswith(f"are ignored: {column}.")


def test_columns_option_selects_languages(tmp_path):
    table = read_score_table(save_scores(tmp_path, LOGITS, snr=LOGITS[:, 0]), "loglik", LANGUAGES)
    np.testing.assert_allclose(table.llrs, LLRS, atol=1e-6)


def test_a_text_column_is_ignored(tmp_path):
    table = read_score_table(
        save_text(tmp_path, "segment;Notes;no;id\nu1;Noisy. Check;1,5;-1,5\nu2;;-0,25;0,25\n")
    )
    assert table.llrs.to_numpy().tolist() == CLEAN_VALUES
    assert "Notes" in table.notes[1]


@pytest.mark.parametrize("cells", ["1,0", "0,-inf", "inf,-inf"])
def test_certain_scores_become_finite(tmp_path, cells):
    ((target, nontarget),) = read_score_table(
        save_text(tmp_path, f"segment,a,b\nu,{cells}\n")
    ).llrs.to_numpy()
    assert np.inf > target > 50 > -50 > nontarget > -np.inf


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no header"),
        ("segment,a,b\n", "two languages"),
        ("segment,a,b\nu,1,\n", "line 2: '' under b is not a number"),
        ("segment,a,b,c\nu,nan,2,3\nv,1,2,3\n", "line 2: 'nan' under a"),
        ("segment,a,b\nu,1,2\nv,1\n", "line 3: '' under b"),
        ("segment,a,b\nu,1,2\nu,1,3\n", "line 3: u has a second row of scores"),
        ("segment,language,score\nu,a,1\nu,b,2\nv,a,1\n", "v has no score for b"),
        ("segment,language,score\nu,a,1\nu,b,2\nu,a,3\n", "line 4: u has a second score for a"),
        ("segment,a,b\n,1,2\n", "line 2: no segment"),
        ("segment,en,EN\nu,1,2\n", "en and EN are one language"),
        ("segment;a;b\nu;1,234;2.5\n", "line 2: the number 1,234 is ambiguous"),
        ("a,b\n1,2\n", "no header"),
        ("a.wav\t0.00\t2.50\tde\t0.9000\n", "without --timeline"),
        ('{"path": "a.wav", "timeline": []}\n', "without --timeline"),
        ("a.wav\tde\t0.9000\nb.wav\tde\n", "line 2: expected a path"),
        ('{"path": "a.wav"}\n{"path": "b', "line 2: not a line of `identify --json`"),
    ],
)
def test_invalid_score_tables(tmp_path, text, message):
    with pytest.raises(LidrecError, match=f"file.csv.*{message}"):
        read_score_table(save_text(tmp_path, text))


@pytest.mark.parametrize(
    "text",
    [
        "u1 no\nu2 id\n",
        "u1,no\nu2,id\n",
        "\ufeffu1\tno \r\n\r\nu2\tid\r\n",
        "segment language\nu1 no\nu2 id\n",
        "# seg lang conv side\nu1 no 7 a\nu2 id 8 b\n",
        "Key\n\nLabel;Notes;Utterance\nno;x;u1\nid;;u2\n",
        "id,lang\nu1,no\nu2,id\n",
        "language,id\nno,u1\nid,u2\n",
    ],
)
def test_key_formats(tmp_path, text):
    assert read_key(save_text(tmp_path, text)).to_numpy().tolist() == [
        ["u1", "no", "", "full", "", ""],
        ["u2", "id", "", "full", "", ""],
    ]


def test_a_data_directory_is_a_key_with_speakers(tmp_path):
    save_text(tmp_path, "u1 no\nu2 id\n", "utt2lang")
    save_text(tmp_path, "u1 s1\nu2 u2\n", "utt2spk")
    assert read_key(tmp_path).iloc[:, :3].to_numpy().tolist() == [["u1", "no", "s1"], ["u2", "id", ""]]


def test_pseudo_speakers_replace_the_unknown_speakers_of_a_data_directory(tmp_path):
    save_text(tmp_path, "u1 no\nu2 id\nu3 id\n", "utt2lang")
    save_text(tmp_path, "u1 s1\nu2 u2\nu3 r3\n", "utt2spk")
    save_text(tmp_path, "u1 r1 0 1\nu2 r2 0 1\nu3 r3 0 1\n", "segments")
    save_text(tmp_path, "u1 c1\nu2 c2\nu3 c2\n", "utt2cluster")
    assert read_key(tmp_path)["speaker"].tolist() == ["s1", "c2", "c2"]


@pytest.mark.parametrize(
    ("column", "cells", "durations", "seconds"),
    [
        ("duration", ["30 s", "30.0", "3", ""], ["30", "30", "3", "full"], [""] * 4),
        ("speech_duration", ["30", "10", "1000", ""], ["30", "10", "full", "full"], [""] * 4),
        ("condition", ["5", "Short"], ["5", "short"], [""] * 2),
        ("duration", ["4.52", "3"], ["full"] * 2, ["4.52", "3"]),
        ("duration_ms", ["4520", "3000"], ["full"] * 2, ["4.52", "3"]),
    ],
)
def test_nominal_durations_are_conditions_and_lengths_are_not(tmp_path, column, cells, durations, seconds):
    lines = [f"segmentid,language_code,{column}", *(f"u{index},x,{cell}" for index, cell in enumerate(cells))]
    key = read_key(save_text(tmp_path, "\n".join(lines)))
    assert (key["duration"].tolist(), key["seconds"].tolist()) == (durations, seconds)


def test_tables_are_joined_by_name(tmp_path):
    paths = [
        save_text(tmp_path, CLEAN_TABLE, "a.csv"),
        save_text(tmp_path, "segment,ID,NO\nu3,0,0\nu2,0.25,-0.25\nu1,-1.5,1.5\n", "b.csv"),
    ]
    matched = match_scores(paths, save_text(tmp_path, "u2 Id\nu1 NO.nynorsk\nu9 xx\n", "utt2lang"))
    assert list_labels(matched.key) == [("u2", "id"), ("u1", "no")]
    assert matched.llrs["a"].tolist() == matched.llrs["b"].tolist() == CLEAN_VALUES[::-1]
    assert "not in the key: u3" in matched.notes[2]


@pytest.mark.parametrize(
    ("key", "message"),
    [
        ("u1 no\nu2 id\nu3 no\n", r"no scores for 1 of the key's segments \(u3\)"),
        ("x1 no\nx2 id\n", "its own are named like u1"),
        ("a/u1.wav no\nb/u1.wav no\nu2.wav id\n", "no scores for 2"),
        ("u1 nor\nu2 ind\n", r"none of its labels \(ind, nor\)"),
        ("segment,language\nu1,no\nu1,id\n", "line 3: u1 is listed twice"),
        ("u1\nu2\n", "not a key"),
    ],
)
def test_mismatched_keys(tmp_path, key, message):
    with pytest.raises(LidrecError, match=message):
        match_scores([save_text(tmp_path, CLEAN_TABLE)], save_text(tmp_path, key, "key"))


@pytest.mark.parametrize(
    ("paths", "key"),
    [
        (["clips/u1.wav", "clips/u2.wav"], "u1 no\nu2 id\n"),
        (["/data/no/1.wav", "/data/id/1.wav"], "path,language\nno\\1.wav,no\n./id/1.wav,id\n"),
        (["../u1.wav", "../u2.wav"], f"{Path.cwd().parent}/u1.wav,no\n{Path.cwd().parent}/u2.wav,id\n"),
        (["call.wav:A", "call.wav:B"], "call-A no\ncall-B id\n"),
        (
            ["no/1.wav", "id/1.wav"],
            "segment,language,duration,path\ns1,no,full,/data/no/1.wav\ns1-3,no,3,/data/no/1.wav\n"
            "s2,id,full,/data/id/1.wav\n",
        ),
    ],
)
def test_identify_paths_match_the_key(tmp_path, paths, key):
    output = save_text(tmp_path, f"{paths[1]}\tid\t0.8000\n{paths[0]}\tno\t0.9000\n", "output.tsv")
    matched = match_scores([output], save_text(tmp_path, key, "key"))
    assert matched.key["language"].tolist() == ["no", "id"]
    np.testing.assert_allclose(np.exp(matched.llrs["output"]), [[1 / 9, 9], [4, 1 / 4]])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Results\na\tde\t0.6000\nb\t-\t0.0000\nTotal\t\t0.6\n", [0.6, 0.2, 0.2]),
        ("a\tde\t0.6000\tfr\t0.3000\nb\tunreadable\t0.0000\nc\tfr\t0.6000\tit\t0.3000\n", [0.6, 0.3, 0.1]),
        (
            json.dumps({"path": "a", "probabilities": {"de": 0.6, "fr": 0.3, "it": 0.1}})
            + '\n{"path": "b", "language": "-", "probabilities": {}}\n',
            [0.6, 0.3, 0.1],
        ),
    ],
    ids=["top 1", "top 2", "json"],
)
def test_identify_formats(tmp_path, text, expected):
    table = read_score_table(save_text(tmp_path, text), key_labels=["de", "fr", "it"])
    expected_llrs = [compute_detection_llrs(np.log(expected)), np.zeros(3)]
    np.testing.assert_allclose(table.llrs.loc[["a", "b"], ["de", "fr", "it"]], expected_llrs, atol=1e-9)


def test_identify_open_set_answer_is_not_a_target(tmp_path):
    table = read_score_table(save_text(tmp_path, "a\tnone-of-these\t0.7000\tde\t0.2000\tfr\t0.1000\n"))
    np.testing.assert_allclose(np.exp(table.llrs), [[2, 1 / 2]])
    np.testing.assert_allclose(np.exp(table.open_set_llrs), [[0.2 / 0.4, 0.1 / 0.45]])
