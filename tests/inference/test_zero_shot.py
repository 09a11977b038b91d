"""Whisper as a model, without training."""

import pickle
import subprocess
import sys
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
import soundfile
from scipy import special

from lidrec.batch.recognition import BatchOptions, BatchRecognizer
from lidrec.errors import LidrecError
from lidrec.features.encoder_frontend import encode_windows
from lidrec.features.operators import CpuOperators
from lidrec.features.pretrained import load_pretrained_network
from lidrec.features.whisper import WhisperNetwork
from lidrec.inference.zero_shot import ZERO_SHOT_PADDING, open_model
from lidrec.recognizer import Recognizer
from paths import ROOT
from random_whisper import LANGUAGES, write_random_whisper

SPEECH_PATH = ROOT / "tests" / "data" / "format_1" / "speech.flac"


@pytest.fixture(scope="module")
def whisper_dir(tmp_path_factory):
    return write_random_whisper(tmp_path_factory.mktemp("whisper"))


@pytest.fixture(scope="module")
def probabilities(whisper_dir):
    return Recognizer(whisper_dir).identify(SPEECH_PATH).probabilities


def test_scores_are_log_posteriors_of_logits_averaged_over_all_windows(whisper_dir):
    network = replace(load_pretrained_network(str(whisper_dir)), padding=ZERO_SHOT_PADDING)
    model = open_model(whisper_dir)
    frontend, extractor, backend = model.load_member(model.default_system)
    samples = np.random.default_rng(0).standard_normal(40 * 16000, np.float32)
    samples[: 20 * 16000] = np.sin(np.arange(20 * 16000) / 5)
    (tables,) = frontend.compute_tables([samples])
    vector = extractor.extract_vector(extractor.accumulate_statistics(tables["moments"]))
    first, second = (
        network.language_embeddings @ states.decoder_state for states in encode_windows(network, samples, 0)
    )
    expected = dict(zip(LANGUAGES, special.log_softmax((first + second) / 2), strict=True))
    scores = backend.compute_scores(vector[None], np.array([40.0]))[0]
    assert dict(zip(model.languages, scores, strict=True)) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(("mel_frame_count", "max_relative_error"), [(301, 0.2), (2801, 1e-3), (2999, 1e-3)])
def test_emulated_padding_approximates_padding_and_equals_it_if_no_frame_is_skipped(
    whisper_dir, mel_frame_count, max_relative_error
):
    network = load_pretrained_network(str(whisper_dir))
    forward_pass = network.create_forward_pass(CpuOperators(allow_int16=False))
    bin_count = len(network.weights["mel_filters"])
    log_mel = np.random.default_rng(0).normal(1, 1, (mel_frame_count, bin_count)).astype(np.float32)
    expected = forward_pass(np.pad(log_mel, ((0, 3000 - mel_frame_count), (0, 0)))).decoder_state
    unpadded_error = np.linalg.norm(forward_pass(log_mel[:300]).decoder_state - expected)
    error = np.linalg.norm(forward_pass(log_mel, ZERO_SHOT_PADDING).decoder_state - expected)
    assert error < max_relative_error * unpadded_error


def test_candidates_renormalize_probabilities(whisper_dir, probabilities):
    assert set(probabilities) == set(LANGUAGES)
    result = Recognizer(whisper_dir, languages=["de", "ru"]).identify(SPEECH_PATH)
    assert result.probabilities["de"] == pytest.approx(
        probabilities["de"] / (probabilities["de"] + probabilities["ru"])
    )


def test_open_set_class_is_posterior_of_other_languages(whisper_dir, probabilities):
    result = Recognizer(whisper_dir, languages=["de", "ru"], open_set=True).identify(SPEECH_PATH)
    assert result.probabilities["none-of-these"] == pytest.approx(
        1 - probabilities["de"] - probabilities["ru"]
    )


def test_timeline_skips_silence_and_silence_has_no_language(whisper_dir):
    samples, sample_rate = soundfile.read(SPEECH_PATH, dtype="float32")
    silence = np.zeros(5 * sample_rate, np.float32)
    recognizer = Recognizer(whisper_dir)
    intervals = recognizer.timeline((np.concatenate([silence, samples]), sample_rate))
    assert 4.5 < intervals[0].start < intervals[-1].end
    assert {interval.language for interval in intervals} <= set(LANGUAGES)
    assert recognizer.identify((silence, sample_rate)).language == "-"


def test_input_includes_one_second_of_the_surrounding_silence(whisper_dir):
    samples, sample_rate = soundfile.read(SPEECH_PATH, dtype="float32")
    with mock.patch("lidrec.features.encoder_frontend.encode_windows", wraps=encode_windows) as encode:
        result = Recognizer(whisper_dir).identify((np.pad(samples, 3 * sample_rate), sample_rate))
    assert len(encode.call_args.args[1]) / 16000 == pytest.approx(result.end - result.start + 2)
    assert result.seconds < len(samples) / sample_rate + 0.5


@pytest.mark.parametrize(("has_gpu_software", "expected_count"), [(False, 1), (True, 0)])
def test_batch_loads_the_weights_before_it_forks_unless_a_gpu_may_be_used(
    whisper_dir, monkeypatch, has_gpu_software, expected_count
):
    monkeypatch.setattr("lidrec.features.whisper.is_gpu_software_installed", lambda: has_gpu_software)
    monkeypatch.setattr("lidrec.features.whisper.is_gpu_available", lambda: False)
    with mock.patch.object(WhisperNetwork, "create_forward_pass") as create_forward_pass:
        assert not list(BatchRecognizer(BatchOptions(str(whisper_dir))).recognize_inputs([], 2))
    assert create_forward_pass.call_count == expected_count


def test_used_recognizer_can_be_pickled(whisper_dir, probabilities):
    recognizer = Recognizer(whisper_dir)
    recognizer.identify(SPEECH_PATH)
    assert pickle.loads(pickle.dumps(recognizer)).identify(SPEECH_PATH).probabilities == probabilities


def test_whisper_without_language_tokens_is_rejected(tmp_path):
    (write_random_whisper(tmp_path) / "generation_config.json").unlink()
    with pytest.raises(LidrecError, match="no language tokens"):
        Recognizer(tmp_path)


@pytest.mark.parametrize("name", ["exp/modle", "exp/whisper_model", "old/exp/whisper"])
def test_mistyped_model_directory_is_not_downloaded(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "exp").mkdir()
    with pytest.raises(LidrecError, match="Name a model directory"):
        Recognizer(name)


def test_command_line_imports_no_pytorch(whisper_dir, probabilities, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "steps" / "libs"))
    monkeypatch.setenv("PATH", "")  # hides nvidia-smi
    command = [sys.executable, "-X", "importtime", ROOT / "steps" / "identify.py", whisper_dir, SPEECH_PATH]
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    assert next(iter(probabilities)) in process.stdout.split()
    imported_modules = {line.rpartition("|")[2].strip() for line in process.stderr.splitlines()}
    assert "numba" in imported_modules
    assert not imported_modules & {"torch", "transformers", "sklearn", "pandas"}
