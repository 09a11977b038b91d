import json
import shutil

import numpy as np
import pytest
import soundfile
import soxr

from identify_helpers import (
    assert_identify_matches_recipe,
    read_test_recordings,
    run_identify,
    run_identify_in_new_interpreter,
)
from lidrec.errors import LidrecError
from lidrec.inference import recording
from lidrec.inference.result import NONE_OF_THESE
from lidrec.recognizer import Recognizer


@pytest.fixture(scope="module")
def model(tiny, tmp_path_factory):
    return shutil.copytree(tiny / "exp" / "model", tmp_path_factory.mktemp("moved") / "my 'model'")


@pytest.fixture(scope="module")
def recognizer(model):
    return Recognizer(model)


@pytest.fixture(scope="module")
def speech_by_language(tiny):
    """A training speaker's samples in each language: the tiny model is reliable only on these."""
    data_dir = tiny / "data" / "train"
    languages = dict(line.split() for line in (data_dir / "utt2lang").read_text().splitlines())
    paths = dict(line.split(maxsplit=1) for line in (data_dir / "wav.scp").read_text().splitlines())
    recording_ids = dict(line.split()[:2] for line in (data_dir / "segments").read_text().splitlines())
    return {
        languages[key]: soundfile.read(tiny / paths[recording_id], dtype="float32")[0]
        for key, recording_id in recording_ids.items()
    }


@pytest.fixture
def clip(speech_by_language, tmp_path):
    soundfile.write(tmp_path / "es.wav", speech_by_language["es"], 8000)
    return tmp_path / "es.wav"


def test_identify_gives_the_recipes_scores(tiny, model):
    assert_identify_matches_recipe(tiny, model, ["gmm_svm", "ivector", "pprlm", "fusion"])


def test_the_model_has_no_pickles_and_no_paths(tiny, model):
    for path in model.rglob("*.*"):
        assert path.suffix in (".json", ".npz")
        if path.suffix == ".npz":
            assert all(array.dtype != object for array in np.load(path, allow_pickle=False).values())
        else:
            assert '"/' not in path.read_text() and "exp/" not in path.read_text()


def test_identify_imports_no_training_library(model, clip):
    output = run_identify_in_new_interpreter(model, clip, python_options=["-X", "importtime"])
    imported = {line.split("|")[-1].strip() for line in output.error_lines}
    assert output.rows[0][:2] == [str(clip), "es"] and "numpy" in imported
    assert not imported & {"sklearn", "pandas", "scipy.signal", "scipy.optimize", "matplotlib", "torch"}


@pytest.mark.parametrize(
    ("name", "rate", "subtype"),
    [
        ("a.wav", 16000, "PCM_24"),
        ("a.wav", 44100, "FLOAT"),
        ("a.flac", 22050, "PCM_16"),
        ("a.mp3", 48000, "MPEG_LAYER_III"),
        ("a.ogg", 16000, "VORBIS"),
        ("a.nist", 8000, "ULAW"),
        ("a.nist", 8000, "ALAW"),
    ],
)
def test_any_format_gives_the_clean_files_result(
    recognizer, speech_by_language, tmp_path, name, rate, subtype
):
    samples = speech_by_language["ru"][: 20 * 8000]
    soundfile.write(tmp_path / name, soxr.resample(samples, 8000, rate), rate, subtype)
    clean, actual = recognizer.identify((samples, 8000)), recognizer.identify(tmp_path / name)
    assert actual.language == clean.language == "ru"
    assert actual.probability == pytest.approx(clean.probability, abs=0.05)


@pytest.mark.parametrize(
    "change",
    [lambda x: x / 10, lambda x: x / 2 + 0.2, lambda x: np.concatenate([np.zeros(480000, "f4"), x])],
    ids=["quieter", "offset", "after silence"],
)
def test_level_offset_and_leading_silence_do_not_matter(tiny, recognizer, change):
    for path, _ in list(read_test_recordings(tiny).values())[::3]:
        samples = soundfile.read(path, dtype="float32")[0]
        clean, actual = recognizer.identify((samples, 8000)), recognizer.identify((change(samples), 8000))
        assert actual.language == clean.language
        assert actual.probabilities == pytest.approx(clean.probabilities, abs=0.03)


def test_unreadable_files_are_named_and_the_others_processed(model, clip, speech_by_language, tmp_path):
    soundfile.write(tmp_path / "zeros.wav", np.zeros(8000), 8000)
    soundfile.write(tmp_path / "short.wav", speech_by_language["es"][:50], 8000)
    soundfile.write(tmp_path / "nan.wav", np.append(speech_by_language["es"], np.nan), 8000, "FLOAT")
    (tmp_path / "empty.wav").write_bytes(b"")
    (tmp_path / "text.wav").write_text("not audio")
    (tmp_path / "cut.wav").write_bytes(clip.read_bytes()[:300000])
    output = run_identify(model, tmp_path, "missing.wav")
    results = {path.rpartition("/")[2]: language for path, language, _ in output.rows}
    assert results == {"cut.wav": "es", "es.wav": "es", "short.wav": "-", "zeros.wav": "-"}
    named = [line.partition(":")[0].rpartition("/")[2] for line in output.error_lines]
    assert named == ["cut.wav", "empty.wav", "nan.wav", "text.wav", "missing.wav"] and output.status == 1


def test_a_file_alone_in_a_batch_on_standard_input_and_in_a_wav_scp(tiny, model, tmp_path):
    first, *others = (path for path, _ in read_test_recordings(tiny).values())
    (tmp_path / "list.scp").write_bytes(f"\ufeffb {first} \r\n\r\na cat '{first}' |\r\n".encode())
    output = run_identify_in_new_interpreter(
        model, "--json", first, *others[:3], "-", tmp_path / "list.scp", input=first.read_bytes()
    )
    results = {line.pop("path"): line for line in map(json.loads, output.lines)}
    expected = Recognizer(model).identify(first)
    assert results[str(first)] == results["-"] == results["a"] == results["b"]
    assert results["a"]["probabilities"] == pytest.approx(expected.probabilities, abs=1e-6)
    assert expected.language == max(expected.probabilities, key=expected.probabilities.get)
    assert sum(expected.probabilities.values()) == pytest.approx(1)


def test_a_files_name_is_never_a_command_and_stays_on_its_line(model, clip, tmp_path):
    names = ["touch ran |", "a\tb\n.wav"]
    for name in names:
        shutil.copy(clip, tmp_path / name)
    output = run_identify(model, *names, cwd=tmp_path)
    assert [row[:2] for row in output.rows] == [["touch ran |", "es"], ["a\\tb\\n.wav", "es"]]
    assert not (tmp_path / "ran").exists()


def test_candidates_renormalise_and_top_ranks(tiny, model, recognizer):
    path, _ = next(iter(read_test_recordings(tiny).values()))
    all_probabilities = recognizer.identify(path).probabilities
    expected = {
        name: probability / (all_probabilities["cs"] + all_probabilities["ru"])
        for name, probability in all_probabilities.items()
        if name != "es"
    }
    ((_, *cells),) = run_identify(model, path, "--languages", "ru, cs", "--top", "5").rows
    assert cells[::2] == list(expected)
    assert list(map(float, cells[1::2])) == pytest.approx(list(expected.values()), abs=1e-4)
    with pytest.raises(LidrecError, match="no language 'xx'. It has: cs, es, ru"):
        Recognizer(model, languages=["xx"])


def test_a_language_outside_the_candidates_is_none_of_these(model, clip):
    assert Recognizer(model, open_set=True).identify(clip).language == "es"
    assert Recognizer(model, languages=["cs", "ru"], open_set=True).identify(clip).language == NONE_OF_THESE


def test_non_target_training_language_is_out_of_set(recipe, tiny, speech_by_language, tmp_path):
    work_dir = shutil.copytree(tiny, tmp_path / "work", symlinks=True)
    flags = "--systems=gmm_svm", "--scoring.plots=false", "--scoring.min-segments=2"
    recipe(work_dir, "--target-languages=cs,es", *flags)
    recognizer = Recognizer(work_dir / "exp" / "model", open_set=True)
    decisions = {
        name: recognizer.identify((samples, 8000)).language for name, samples in speech_by_language.items()
    }
    assert decisions == {"cs": "cs", "es": "es", "ru": NONE_OF_THESE}
    assert_identify_matches_recipe(work_dir, work_dir / "exp" / "model", ["gmm_svm"])


def test_each_channel_of_a_call_is_identified(model, speech_by_language, tmp_path):
    first, second, quiet = (
        speech_by_language["es"][:160000],
        speech_by_language["ru"][:160000],
        np.zeros(160000),
    )
    left, right = np.concatenate([first, quiet]), np.concatenate([quiet, second])
    soundfile.write(tmp_path / "call.wav", np.column_stack([left + right / 10, right + left / 10]), 8000)
    rows = run_identify(model, "call.wav", "--sides", cwd=tmp_path).rows
    assert [row[:2] for row in rows] == [["call.wav:A", "es"], ["call.wav:B", "ru"]]
    (tmp_path / "wav.scp").write_text("r call.wav\n")
    (tmp_path / "segments").write_text("early r 0 20 A\nlate r 20 40 B\n")
    assert [row[:2] for row in run_identify(model, "wav.scp", cwd=tmp_path).rows] == [
        ["early", "es"],
        ["late", "ru"],
    ]


def test_the_timeline_finds_the_change(model, speech_by_language, tmp_path):
    soundfile.write(
        tmp_path / "my mix.wav",
        np.concatenate([speech_by_language["es"], np.zeros(8000), speech_by_language["ru"]]),
        8000,
    )
    change = len(speech_by_language["es"]) / 8000
    first, second = run_identify(model, tmp_path / "my mix.wav", "--timeline").rows
    assert (first[3], second[3]) == ("es", "ru")
    assert float(first[2]) == pytest.approx(change, abs=4) and float(second[1]) >= float(first[2])
    lines = [row[0].split() for row in run_identify(model, tmp_path / "my mix.wav", "--rttm").rows]
    assert [(len(line), *line[:2], line[3], line[7]) for line in lines] == [
        (10, "SPEAKER", "my_mix", row[1], row[3]) for row in (first, second)
    ]


def test_timeline_without_speech(recognizer):
    assert [result.language for result in recognizer.timeline((np.zeros(8000), 8000))] == ["-"]


def test_second_decoding_gives_the_result_of_cached_audio(
    recognizer, speech_by_language, tmp_path, monkeypatch
):
    soundfile.write(tmp_path / "long.wav", np.tile(speech_by_language["cs"], 3), 8000)
    cached = recognizer.identify(tmp_path / "long.wav")
    monkeypatch.setattr(recording, "_MAX_CACHED_SAMPLE_COUNT", 0)
    assert recognizer.identify(tmp_path / "long.wav") == cached and cached.seconds > 60


def test_corrupt_file_and_later_format_are_refused(model, clip, tmp_path):
    copy = shutil.copytree(model, tmp_path / "copy")
    for path in sorted(copy.rglob("*.*")):
        content = path.read_bytes()
        middle = content.index(b"cs") if path.name == "model.json" else len(content) // 2
        path.write_bytes(content[:middle] + bytes([content[middle] ^ 1]) + content[middle + 1 :])
        with pytest.raises(LidrecError, match=f"{path.name}: this file is .*corrupt"):
            Recognizer(copy)
        path.write_bytes(content)
    (copy / "model.json").write_text(json.dumps({"format": 3}))
    output = run_identify(copy, clip)
    assert (
        output.status == 1
        and len(output.error_lines) == 1
        and "Install a newer lidrec" in output.error_lines[0]
    )
