import json
import subprocess
import sys
import tracemalloc
from unittest import mock

import numpy as np
import pytest
import soundfile
import soxr

from identify_helpers import read_test_recordings
from lidrec.errors import LidrecError
from lidrec.inference.member_scoring import MemberScorer
from lidrec.recognizer import Recognizer
from paths import ROOT
from small_model import MODEL_DIR, read_speech

SAMPLE_RATE = 8000


@pytest.fixture(scope="module")
def model_dir(tiny):
    return tiny / "exp" / "model"


@pytest.fixture(scope="module")
def speech(tiny):
    """7 s of synthetic speech."""
    path, _ = next(iter(read_test_recordings(tiny).values()))
    return soundfile.read(path, dtype="float32")[0][: 7 * SAMPLE_RATE]


def make_ring_tone(seconds):
    times = np.arange(seconds * SAMPLE_RATE) / SAMPLE_RATE
    tone = 0.2 * (np.sin(2 * np.pi * 440 * times) + np.sin(2 * np.pi * 480 * times))
    return np.float32(tone * (times % 3 < 1))


def feed_stream(stream, samples, block_length, sample_rate=SAMPLE_RATE):
    for start in range(0, len(samples), block_length):
        stream.accept_waveform(samples[start : start + block_length], sample_rate)
    return stream


@pytest.mark.parametrize("block_length", [160, 3001, 10**6])
def test_streaming_result_equals_batch_result(model_dir, speech, block_length):
    recognizer = Recognizer(model_dir)
    expected = recognizer.identify((speech, SAMPLE_RATE))
    stream = feed_stream(recognizer.create_stream(), speech, block_length)
    assert stream.get_result().probabilities == pytest.approx(expected.probabilities, abs=0.01)
    actual = stream.finish()
    assert actual.probabilities == pytest.approx(expected.probabilities, abs=0.01)
    assert (actual.seconds, actual.start, actual.end) == pytest.approx(
        (expected.seconds, expected.start, expected.end)
    )


def test_intermediate_results_do_not_change_the_last(model_dir, speech):
    recognizer = Recognizer(model_dir, "gmm_svm")
    samples = np.int16(soxr.resample(np.tile(speech, 3), SAMPLE_RATE, 16000) * 30000)
    polled = recognizer.create_stream()
    for block in np.array_split(samples, 20):
        polled.accept_waveform(block, 16000)
        polled.get_result()
    expected = feed_stream(recognizer.create_stream(), samples, len(samples), 16000).finish()
    assert polled.finish().probabilities == pytest.approx(expected.probabilities, abs=1e-4)
    assert expected.seconds > 12


def test_polling_for_a_decision_runs_the_model_once_per_second_of_speech():
    stream = Recognizer(MODEL_DIR, "gmm_svm", min_probability=0.34).create_stream()
    samples = read_speech()
    decisions = []
    with mock.patch.object(
        MemberScorer, "compute_scores", autospec=True, side_effect=MemberScorer.compute_scores
    ) as compute_scores:
        for packet in np.array_split(samples, len(samples) // 160):
            stream.accept_waveform(packet, SAMPLE_RATE)
            decisions.append((stream.is_decided, stream.speech_seconds))
    assert 3 <= compute_scores.call_count <= stream.speech_seconds
    assert min(seconds for is_decided, seconds in decisions if is_decided) >= 1
    assert max(seconds for is_decided, seconds in decisions if not is_decided) < 1.25


def test_ring_tone_is_no_speech_even_in_the_open_set(model_dir):
    stream = Recognizer(model_dir, open_set=True).create_stream()
    assert stream.get_result().language == "-"
    assert feed_stream(stream, make_ring_tone(9), 800).get_result().language == "-"


def test_memory_does_not_grow(model_dir, speech):
    """PPRLM is left out: its sparse counts grow until the phone set bounds them."""
    stream = Recognizer(model_dir, "gmm_svm").create_stream()
    feed_stream(stream, np.tile(speech, 4), 8000).get_result()
    tracemalloc.start()
    sizes = []
    for _ in range(3):
        feed_stream(stream, np.tile(speech, 10), 8000)
        sizes.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert sizes[-1] - sizes[0] < 10 * speech.nbytes / 4


def test_invalid_input_is_named(model_dir, speech):
    stream = feed_stream(Recognizer(model_dir, "gmm_svm").create_stream(), speech, 8000)
    with pytest.raises(LidrecError, match="changed from 8000 to 16000"):
        stream.accept_waveform(speech, 16000)
    with pytest.raises(LidrecError, match="floats from -1 to 1"):
        stream.accept_waveform(speech * 32768, SAMPLE_RATE)
    stream.finish()
    with pytest.raises(LidrecError, match="has ended"):
        stream.accept_waveform(speech, SAMPLE_RATE)


def start_streaming_command(model_dir, *options):
    command = [sys.executable, ROOT / "steps" / "identify.py", model_dir, "-", "--stream", "--system=gmm_svm"]
    return subprocess.Popen(
        ["timeout", "120", *command, *options], stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0
    )


def encode_audio(samples, tmp_path, container, subtype):
    soundfile.write(tmp_path / "audio", samples, SAMPLE_RATE, subtype, format=container)
    return (tmp_path / "audio").read_bytes()


@pytest.mark.parametrize(
    ("container", "subtype", "options"),
    [("RAW", "ULAW", ["--raw-format=mulaw", "--sample-rate=8000"]), ("WAV", "PCM_16", [])],
)
def test_command_reports_before_the_input_ends(model_dir, speech, tmp_path, container, subtype, options):
    data = encode_audio(np.concatenate([make_ring_tone(3), speech]), tmp_path, container, subtype)
    with start_streaming_command(model_dir, *options) as process:
        process.stdin.write(data[: len(data) * 7 // 10])
        updates = [json.loads(process.stdout.readline())]
        while updates[-1]["language"] == "-":
            updates.append(json.loads(process.stdout.readline()))
        output, _ = process.communicate(data[len(data) * 7 // 10 :])
    updates += map(json.loads, output.splitlines())
    assert [update["time"] for update in updates[:3]] == [1, 2, 3]
    assert [update["final"] for update in updates] == [False] * (len(updates) - 1) + [True]
    speech_seconds = [update["seconds"] for update in updates[:-1] if update["language"] != "-"]
    assert list(map(int, speech_seconds)) == list(range(1, int(updates[-1]["seconds"]) + 1))


@pytest.mark.parametrize(
    ("option", "expected_seconds"), [("--max-seconds=2.5", 2.5), ("--min-probability=0.34", 1)]
)
def test_command_stops_early_while_the_input_stays_open(
    model_dir, speech, tmp_path, option, expected_seconds
):
    with start_streaming_command(model_dir, "--raw-format=alaw", option) as process:
        process.stdin.write(encode_audio(speech, tmp_path, "RAW", "ALAW"))
        last_update = json.loads(process.stdout.readlines()[-1])
        assert process.wait() == 0
    assert last_update["final"]
    assert last_update["seconds"] == pytest.approx(expected_seconds, abs=0.4)
