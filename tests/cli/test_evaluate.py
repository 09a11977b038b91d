"""`evaluate` and `calibrate`, on the tiny run's model."""

import numpy as np
import pandas as pd
import pytest
import soundfile

from identify_helpers import read_test_recordings
from lidrec.cli import calibrate, evaluate
from lidrec.errors import LidrecError
from lidrec.inference.model_bundle import ModelBundle
from lidrec.io.tabular import read_tsv
from lidrec.recognizer import Recognizer
from random_whisper import write_random_whisper
from small_model import MODEL_DIR as FORMAT_1_MODEL_DIR
from small_model import SAMPLE_RATE, read_speech


def run_main(command, *words):
    command.main([*map(str, words), "--nj=1"], command.__name__)


@pytest.fixture
def corpus_dir(tiny, tmp_path):
    """The test recordings as LANGUAGE/SPEAKER/audio, with the labels in upper case."""
    for key, (path, language) in read_test_recordings(tiny).items():
        link_path = tmp_path / "corpus" / language.upper() / key / path.name
        link_path.parent.mkdir(parents=True)
        link_path.symlink_to(path)
    return tmp_path / "corpus"


def test_evaluate_reproduces_stage_11(tiny, tmp_path):
    corpus = "--corpus=kaldi", f"--corpus-dir={tiny}/data"
    run_main(evaluate, tiny / "exp" / "model", *corpus, tmp_path / "out", "--scoring.plots=false")
    index = ["system", "duration"]
    actual = read_tsv(tmp_path / "out" / "results.tsv").set_index(index)
    expected = read_tsv(tiny / "exp" / "results.tsv").set_index(index).loc[actual.index]
    assert {"gmm_svm", "ivector", "pprlm", "fusion"} <= {system for system, _ in actual.index}
    assert {"3", "10", "full"} <= {duration for _, duration in actual.index}
    for column in ("eer", "eer_low", "eer_high", "cavg", "cllr", "accuracy"):
        np.testing.assert_allclose(pd.to_numeric(actual[column]), pd.to_numeric(expected[column]), atol=2e-3)
    assert (tmp_path / "out" / "report.html").exists()


def test_corpus_without_a_language_of_the_model_is_named(tiny, corpus_dir, tmp_path):
    for directory in list(corpus_dir.iterdir()):
        directory.rename(directory.with_name(f"x{directory.name}"))
    with pytest.raises(LidrecError, match="none of its labels .*--data.label-map"):
        run_main(evaluate, tiny / "exp" / "model", "--corpus-dir", corpus_dir, tmp_path / "out")


def test_evaluate_scores_timelines_against_rttm(tiny, tmp_path):
    path, _ = next(iter(read_test_recordings(tiny).values()))
    (tmp_path / "audio").mkdir()
    soundfile.write(tmp_path / "audio" / "my call.wav", soundfile.read(path)[0], 8000)
    model_dir = tiny / "exp" / "model"
    first, *others = Recognizer(model_dir).timeline(tmp_path / "audio" / "my call.wav")
    middle = (first.start + first.end) / 2
    turns = [(first.start, middle, "other"), (middle, first.end, first.language.upper())]
    turns += [(interval.start, interval.end, interval.language) for interval in others]
    lines = [
        f"SPEAKER my_call 1 {start} {end - start} <NA> <NA> {label} <NA> <NA>\n"
        for start, end, label in turns
    ]
    (tmp_path / "reference.rttm").write_text("".join(lines))
    options = "--corpus-dir", tmp_path / "audio", "--rttm", tmp_path / "reference.rttm"
    run_main(evaluate, model_dir, *options, tmp_path / "out")
    total = read_tsv(tmp_path / "out" / "timelines.tsv").iloc[-1]
    assert float(total["confusion"]) == pytest.approx(middle - first.start, abs=0.02)
    assert float(total["missed"]) + float(total["false_alarm"]) < 0.05


def test_calibrate_writes_a_new_model_that_fits_the_sample_better(tiny, corpus_dir, tmp_path, capsys):
    original_dir, adapted_dir = FORMAT_1_MODEL_DIR, tmp_path / "adapted"
    run_main(calibrate, original_dir, "--corpus-dir", corpus_dir, adapted_dir)
    assert "After, on held-out speakers" in capsys.readouterr().out
    assert ModelBundle(adapted_dir).systems.keys() == ModelBundle(original_dir).systems.keys()

    def compute_loss(model_dir):
        recognizer = Recognizer(model_dir, "pprlm")
        recordings = read_test_recordings(tiny).values()
        return -sum(
            np.log(recognizer.identify(path).probabilities[language]) for path, language in recordings
        )

    assert compute_loss(adapted_dir) < compute_loss(original_dir)
    with pytest.raises(LidrecError, match="will not be overwritten"):
        run_main(calibrate, original_dir, "--corpus-dir", corpus_dir, adapted_dir)


def test_reference_on_channel_0_is_scored_as_the_first_channel(tmp_path):
    soundfile.write(tmp_path / "call.wav", read_speech(), SAMPLE_RATE)
    (tmp_path / "reference.rttm").write_text("SPEAKER call 0 1.0 3.0 <NA> <NA> cs <NA> <NA>\n")
    options = "--corpus-dir", tmp_path, "--rttm", tmp_path / "reference.rttm"
    run_main(evaluate, FORMAT_1_MODEL_DIR, *options, tmp_path / "out")
    assert float(read_tsv(tmp_path / "out" / "timelines.tsv").iloc[-1]["missed"]) == 0


@pytest.mark.parametrize(
    ("command", "output_name", "options", "message"),
    [
        (evaluate, ".", [], "results.tsv would be overwritten"),
        (evaluate, ".", ["--rttm=timelines.rttm"], "timelines.rttm would be overwritten, but it is an input"),
        (evaluate, "results.tsv/out", [], "results.tsv: not a directory"),
        (calibrate, "results.tsv/model", [], "results.tsv: not a directory"),
    ],
)
def test_output_conflict_is_reported_before_the_model_is_opened(
    tmp_path, monkeypatch, command, output_name, options, message
):
    monkeypatch.chdir(tmp_path)
    for name in ("results.tsv", "timelines.rttm"):
        (tmp_path / name).write_text("the user's file")
    with pytest.raises(LidrecError, match=message):
        run_main(command, "missing_model", "--corpus-dir=.", *options, output_name)


def test_zero_shot_targets_are_the_corpus_languages_before_and_after_calibration(tmp_path):
    for index in range(12):
        path = tmp_path / "corpus" / ("German", "ru_ru")[index % 2] / f"speaker{index}" / "clip.wav"
        path.parent.mkdir(parents=True)
        soundfile.write(path, np.pad(read_speech()[100 * index :], (0, 2 * SAMPLE_RATE)), SAMPLE_RATE)
    (tmp_path / "whisper").mkdir()
    whisper_dir = write_random_whisper(tmp_path / "whisper")
    corpus = "--corpus-dir", tmp_path / "corpus"
    run_main(calibrate, whisper_dir, *corpus, tmp_path / "adapted")
    for model_dir in (whisper_dir, tmp_path / "adapted"):
        run_main(evaluate, model_dir, *corpus, tmp_path / "out", "--scoring.plots=false")
        scores = read_tsv(tmp_path / "out" / "scores" / "encoder_zero_shot" / "test_full.tsv")
        assert list(scores) == ["segment", "language", "de", "ru"]
        probabilities = Recognizer(model_dir).identify(path).probabilities
        llr = np.log(probabilities["ru"] / probabilities["de"])
        assert float(scores.set_index("segment")["ru"].filter(like="speaker11").item()) == pytest.approx(
            llr, abs=1e-3
        )
