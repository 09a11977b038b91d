import json
import shutil
import subprocess
import sys
import time

import numpy as np
import pytest
import soundfile

from lidrec.batch.recognition import BatchRecognizer
from lidrec.cli import identify
from lidrec.corpus.data_dir import read_data_dir
from lidrec.errors import LidrecError
from lidrec.recognizer import Recognizer
from paths import ROOT
from small_model import MODEL_DIR, SAMPLE_RATE, read_speech


@pytest.fixture
def archive(tmp_path, monkeypatch):
    """The working directory has archive/ with four recordings and one without speech."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "archive").mkdir()
    for index in range(4):
        soundfile.write(f"archive/{index}.wav", read_speech()[index * 4000 :], SAMPLE_RATE)
    soundfile.write("archive/silence.wav", np.zeros(8000), SAMPLE_RATE)
    return tmp_path / "archive"


@pytest.fixture
def run_identify(capfd):
    """Run the command in this process, and return its standard output."""

    def run(*words, status=0):
        options = [] if "--nj" in words else ["--nj", "1"]
        assert identify.main([str(MODEL_DIR), *map(str, words), *options], "identify") == status
        return capfd.readouterr().out

    return run


def split_rows(text):
    return [line.split("\t") for line in text.splitlines()]


def test_processes_and_launcher_jobs_print_the_same_lines(archive, run_identify, tmp_path):
    expected = run_identify("archive")
    assert len(expected.splitlines()) == 5
    command = [sys.executable, ROOT / "steps" / "identify.py", MODEL_DIR, "archive", "--nj", "2"]
    for options in ([], ["--cmd", "run.py"]):
        process = subprocess.run([*command, *options], capture_output=True, text=True)
        assert process.stdout == expected, process.stderr
        assert process.stderr.startswith("5 inputs in")
        assert "no speech 1" in process.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["archive"]


def test_output_file_has_a_row_for_every_input_and_keeps_formulas_as_text(archive, run_identify, tmp_path):
    shutil.copy("archive/0.wav", "=1+1.wav")
    assert (
        run_identify("=1+1.wav", "missing.wav", "archive/silence.wav", "--output", "out.tsv", status=1) == ""
    )
    rows = split_rows((tmp_path / "out.tsv").read_text())
    expected = [["'=1+1.wav", "cs"], ["missing.wav", "unreadable"], ["archive/silence.wav", "-"]]
    assert [row[:2] for row in rows] == expected


def test_rerun_recognizes_only_new_and_changed_files_and_loses_no_row(
    archive, run_identify, tmp_path, monkeypatch
):
    run_identify("archive", "--output", "out.tsv")
    first_rows = split_rows((tmp_path / "out.tsv").read_text())
    shutil.move("archive/0.wav", "archive/new.wav")
    shutil.copy("archive/1.wav", "archive/2.wav")
    recognized_names = []
    recognize_group = BatchRecognizer.recognize_group

    def record_group(self, inputs):
        recognized_names.extend(batch_input.name for batch_input in inputs)
        return recognize_group(self, inputs)

    monkeypatch.setattr(BatchRecognizer, "recognize_group", record_group)
    run_identify("archive", "--output", "out.tsv")
    assert recognized_names == ["archive/2.wav", "archive/new.wav"]
    assert split_rows((tmp_path / "out.tsv").read_text()) == [
        *split_rows(run_identify("archive")),
        first_rows[0],
    ]


@pytest.mark.parametrize("options", [["--languages", "cs,ru"], ["--json"], ["--system", "ivector"]])
def test_output_of_other_options_is_refused(archive, run_identify, tmp_path, options):
    run_identify("archive/0.wav", "--output", "out.tsv")
    expected = (tmp_path / "out.tsv").read_text()
    with pytest.raises(LidrecError, match="written with a different"):
        run_identify("archive", "--output", "out.tsv", *options)
    assert (tmp_path / "out.tsv").read_text() == expected


def test_output_of_another_model_and_a_users_file_are_refused(archive, run_identify, tmp_path):
    run_identify("archive/0.wav", "--output", "out.tsv", "--system", "ivector")
    other_model = str(MODEL_DIR.with_name("gaussian_wav2vec2"))
    with pytest.raises(LidrecError, match="different model"):
        identify.main([other_model, "archive", "--output", "out.tsv", "--system", "ivector"], "identify")
    (tmp_path / "notes.tsv").write_text("mine")
    with pytest.raises(LidrecError, match="notes.tsv exists"):
        run_identify("archive", "--output", "notes.tsv")
    assert (tmp_path / "notes.tsv").read_text() == "mine"


def test_killed_run_resumes_to_the_same_file(archive, run_identify, tmp_path):
    for index in range(200):
        (archive / f"link{index}.wav").symlink_to(f"{index % 4}.wav")
    output_path = tmp_path / "out.tsv"
    command = [
        sys.executable,
        ROOT / "steps" / "identify.py",
        MODEL_DIR,
        "archive",
        "--nj=2",
        "--output=out.tsv",
    ]
    with subprocess.Popen(command) as process:
        while process.poll() is None and not (output_path.exists() and output_path.stat().st_size):
            time.sleep(0.002)
        process.kill()
    assert 0 < len(output_path.read_text().splitlines()) < 205
    (journal_path,) = tmp_path.glob(".out.tsv.journal/*.jsonl")
    with journal_path.open("a") as file:
        file.write('["an incomplete line')
    run_identify("archive", "--output", "out.tsv")
    assert output_path.read_text() == run_identify("archive")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_path_list_as_windows_saves_it(archive, run_identify, encoding):
    shutil.copy("archive/1.wav", "archive/café 1.wav")
    text = '# calls\r\narchive/0.wav \r\n\r\n"café 1.wav"\r\ntouch ran |\r\n'
    (archive / "calls.txt").write_bytes(text.encode(encoding))
    rows = split_rows(run_identify("archive/calls.txt", status=1))
    assert [row[0] for row in rows] == ["archive/0.wav", "café 1.wav"]
    assert not (archive.parent / "ran").exists()


def test_path_list_is_recognized_by_content(archive, run_identify, tmp_path):
    (tmp_path / "paths").write_text("archive/0.wav\narchive/1.wav\n")
    assert run_identify("paths") == run_identify("archive/0.wav", "archive/1.wav")


def test_commands_in_a_directorys_wav_scp_do_not_run(archive, run_identify, tmp_path):
    (archive / "wav.scp").write_text("key touch ran; cat archive/0.wav |\n")
    run_identify("archive")
    assert not (tmp_path / "ran").exists()
    assert split_rows(run_identify("archive/wav.scp"))[0][:2] == ["key", "cs"]
    assert (tmp_path / "ran").exists()


def test_segments_of_a_recording_cost_one_decoding(archive, run_identify, tmp_path, monkeypatch):
    soundfile.write("long.wav", np.tile(read_speech(), 10), SAMPLE_RATE)
    (tmp_path / "wav.scp").write_text("recording echo >>decodings; cat long.wav |\n")
    starts = [1.5 + 4 * index for index in range(10)]
    (tmp_path / "segments").write_text(
        "".join(f"u{9 - n} recording {start} {start + 5}\n" for n, start in enumerate(starts))
    )
    results = [json.loads(line) for line in run_identify("wav.scp", "--json").splitlines()]
    assert (tmp_path / "decodings").read_text() == "\n"
    recognizer = Recognizer(MODEL_DIR)
    samples = soundfile.read("long.wav", dtype="float32")[0]
    for result, start in zip(results, reversed(starts), strict=True):
        expected = recognizer.identify((samples[round(start * 8000) :][:40000], SAMPLE_RATE))
        assert result["probabilities"] == pytest.approx(expected.probabilities, abs=1e-4)
        assert result["start"] == pytest.approx(start + expected.start)


def test_rttm_ids_are_distinct(archive, run_identify, tmp_path):
    names = ["a/take 1.wav", "b/take 1.wav", "b/take_1.wav", "b/other.wav"]
    for name in names:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        shutil.copy("archive/0.wav", name)
    recording_ids = dict.fromkeys(line.split()[1] for line in run_identify(*names, "--rttm").splitlines())
    assert list(recording_ids) == ["a_take_1", "b_take_1", "b_take_1_2", "other"]


def test_shares_sum_to_one(archive, run_identify):
    speech_row, silence_row = split_rows(run_identify("archive/0.wav", "archive/silence.wav", "--shares"))
    assert sum(map(float, speech_row[2::2])) == pytest.approx(1, abs=1e-3)
    assert silence_row[1:] == ["-", "0.0000"]


@pytest.mark.parametrize("options", [[], ["--timeline"]])
def test_output_data_dir_is_valid_and_has_the_predicted_languages(archive, run_identify, tmp_path, options):
    for _ in range(2):
        rows = split_rows(run_identify("archive", "--output-data-dir", "predicted", *options))
    utterances = read_data_dir(tmp_path / "predicted")
    expected = [(str(tmp_path / row[0]), row[-2]) for row in rows if row[-2] != "-"]
    assert [(utterance.source.entry, utterance.language) for utterance in utterances] == expected
    subprocess.run([sys.executable, ROOT / "utils" / "validate_data_dir.py", "predicted"], check=True)


def test_switch_cost_without_a_timeline_is_rejected(run_identify):
    with pytest.raises(LidrecError, match="--switch-cost requires --timeline"):
        run_identify("call.wav", "--switch-cost=3")


def test_users_data_dir_is_not_overwritten(archive, run_identify):
    (archive / "wav.scp").write_text("key 0.wav\n")
    with pytest.raises(LidrecError, match="wav.scp would be overwritten, but this command did not write it"):
        run_identify("archive", "--output-data-dir", "archive")


def test_edited_output_is_refused_and_resumes_once_it_is_emptied(archive, run_identify, tmp_path):
    output_path = tmp_path / "out.tsv"
    run_identify("archive/0.wav", "--output", output_path)
    original = output_path.read_text()
    edited = original.replace("\n", "\tchecked by ear\n")
    output_path.write_text(edited)
    with pytest.raises(LidrecError, match="was changed after identify wrote it"):
        run_identify("archive/1.wav", "--output", output_path)
    assert output_path.read_text() == edited
    output_path.write_text("")
    run_identify("archive/1.wav", "--output", output_path)
    assert output_path.read_text().endswith(original)


@pytest.mark.parametrize("name", [".", "archive", "archive/1.wav"])
def test_refused_output_leaves_no_journal(archive, run_identify, tmp_path, name):
    with pytest.raises(LidrecError, match="Name a new file"):
        run_identify("archive/0.wav", "--output", name)
    assert not list(tmp_path.rglob(".*"))


def test_rerun_recognizes_a_changed_file_that_a_command_reads(archive, run_identify, tmp_path):
    (tmp_path / "wav.scp").write_text("key cat archive/0.wav |\n")
    run_identify("wav.scp", "--output", "out.tsv")
    shutil.copy("archive/silence.wav", "archive/0.wav")
    run_identify("wav.scp", "--output", "out.tsv")
    assert split_rows((tmp_path / "out.tsv").read_text()) == [["key", "-", "0.0000"]]


def test_pipe_is_read_at_two_sample_rates_and_probed_for_sides(archive, run_identify):
    options = "--system", "encoder_pooled", "--sides"
    expected = split_rows(run_identify("archive/0.wav", *options))[0][1:]
    with subprocess.Popen(["cat", "archive/0.wav"], stdout=subprocess.PIPE) as process:
        assert split_rows(run_identify(f"/dev/fd/{process.stdout.fileno()}", *options))[0][1:] == expected
    with subprocess.Popen(["cat", "archive/0.wav"], stdout=subprocess.PIPE) as process:
        result = Recognizer(MODEL_DIR, "encoder_pooled").identify(f"/dev/fd/{process.stdout.fileno()}")
    assert [result.language, f"{result.probability:.4f}"] == expected


def test_equal_lines_of_two_lists_name_two_files(archive, run_identify, tmp_path):
    shutil.copytree(archive, "other")
    for name in ("archive", "other"):
        (tmp_path / name / "calls.txt").write_text("0.wav\n")
    rows = split_rows(run_identify("archive/calls.txt", "other/calls.txt", "--output-data-dir", "predicted"))
    assert [row[0] for row in rows] == ["archive/0.wav", "other/0.wav"]
    assert len(read_data_dir(tmp_path / "predicted")) == 2


def test_equal_keys_of_two_scp_files_are_refused_where_ids_must_be_distinct(archive, run_identify, tmp_path):
    for index in range(2):
        (tmp_path / f"{index}.scp").write_text(f"key archive/{index}.wav\n")
    with pytest.raises(LidrecError, match="The key key names different audio"):
        run_identify("0.scp", "1.scp", "--output-data-dir", "predicted")


def test_empty_path_list_is_an_error(archive, run_identify, tmp_path):
    (tmp_path / "calls.txt").write_text("\n")
    with pytest.raises(LidrecError, match="calls.txt: it lists no recordings"):
        run_identify("calls.txt")


def test_file_name_never_becomes_a_command_in_the_output_data_dir(archive, run_identify, tmp_path):
    shutil.copy("archive/0.wav", "x; touch ran |")
    (expected,) = split_rows(run_identify("x; touch ran |", "--output-data-dir", "predicted"))
    assert split_rows(run_identify("predicted/wav.scp"))[0][1:] == expected[1:]
    assert not (tmp_path / "ran").exists()
    shutil.copy("archive/0.wav", "two\nlines.wav")
    with pytest.raises(LidrecError, match="wav.scp cannot hold the path"):
        run_identify("two\nlines.wav", "--output-data-dir", "predicted")


def test_launcher_jobs_write_to_a_path_that_contains_job(archive, run_identify, tmp_path):
    run_identify("archive/0.wav", "--cmd", "run.py", "--output", "JOB_7/out.tsv")
    assert (tmp_path / "JOB_7" / "out.tsv").read_text() == run_identify("archive/0.wav")
