"""The real recipe's first stages in work directories that hold the user's corpus."""

import os
import shutil
import subprocess
import sys

import pytest
import soundfile

from lidrec.io.text import read_key_value_file
from paths import ROOT
from toy_recipe import read_snapshot

RELEASE_COMMIT = "d66def1"  # lidrec 0.1.0
STAGE_0_FLAGS = ("--stop-stage=0", "--systems=gmm_svm", "--nj=1")
SET_NAMES = ("train", "dev", "test")


@pytest.fixture(scope="module")
def demo_dir(recipe, tmp_path_factory):
    """A work directory after stage 0, with one synthetic recording per speaker."""
    work_dir = tmp_path_factory.mktemp("demo")
    speaker_flags = [f"--demo.{set_name}-speakers=3" for set_name in SET_NAMES]
    duration_flags = ["--demo.train-seconds=5", "--demo.test-seconds=5"]
    recipe(work_dir, *STAGE_0_FLAGS, "--demo.languages=cs,es", *speaker_flags, *duration_flags)
    return work_dir


def list_recordings(demo_dir, set_name):
    """Return (speaker, language, path) for each recording of a set, sorted by speaker."""
    rows = [line.split("\t") for line in (demo_dir / "exp/demo/list.tsv").read_text().splitlines()]
    return sorted({(row[2], row[1], demo_dir / "exp/demo" / row[0]) for row in rows if row[3] == set_name})


def write_kaldi_dirs(data_dir, demo_dir):
    for set_name in SET_NAMES:
        (data_dir / set_name).mkdir(parents=True)
        recordings = list_recordings(demo_dir, set_name)
        for column, table in enumerate(("utt2spk", "utt2lang", "wav.scp")):
            lines = [f"{recording[0]}-1 {recording[column]}\n" for recording in recordings]
            (data_dir / set_name / table).write_text("".join(lines))
    return data_dir


def copy_audio(demo_dir, set_name, target_dir):
    for speaker, language, path in list_recordings(demo_dir, set_name):
        (target_dir / language / speaker).mkdir(parents=True)
        shutil.copy(path, target_dir / language / speaker)


def remove_first_utterance(set_dir):
    """Return the id of the removed utterance."""
    utterance = next(iter(read_key_value_file(set_dir / "utt2spk")))
    for path in set_dir.iterdir():
        lines = path.read_text().splitlines(keepends=True)
        path.write_text("".join(line for line in lines if utterance not in line.split()))
    return utterance


def test_hand_made_data_runs_reruns_and_stays_identical(recipe, demo_dir, tmp_path):
    data_dir = write_kaldi_dirs(tmp_path / "data", demo_dir)
    files = read_snapshot(data_dir)
    recipe(tmp_path, *STAGE_0_FLAGS, "--corpus=kaldi", f"--corpus-dir={data_dir}")
    assert "up to date" in recipe(tmp_path, *STAGE_0_FLAGS).stdout
    assert read_snapshot(data_dir) == files
    utterance = remove_first_utterance(data_dir / "test")
    files = read_snapshot(data_dir)
    recipe(tmp_path, "--stage=1", "--stop-stage=1", "--segments.layers=3", "--augment.copies=0")
    assert read_snapshot(data_dir) == files
    shard_text = "".join(path.read_text() for path in tmp_path.glob("exp/shards/test/utterances.*"))
    assert utterance not in shard_text
    assert all(key in shard_text for key in read_key_value_file(data_dir / "test/utt2spk"))


@pytest.mark.parametrize("corpus_name", ["data", "corpus"])
def test_audio_under_data_is_not_moved(recipe, demo_dir, tmp_path, corpus_name):
    for set_name in ("train", "test"):
        copy_audio(demo_dir, set_name, tmp_path / corpus_name / set_name)
    flags = ["--corpus=folders", f"--corpus-dir={tmp_path / corpus_name}"]
    if corpus_name != "data":
        copy_audio(demo_dir, "dev", tmp_path / "data/unlabelled")
        flags.append(f"--unlabelled-dir={tmp_path}/data/unlabelled")
    files = read_snapshot(tmp_path / "data")
    for _ in range(2):
        recipe(tmp_path, *STAGE_0_FLAGS, *flags, "--stage=0")
    assert read_snapshot(tmp_path / "data") == files
    assert len(read_key_value_file(tmp_path / "exp/data/test/utt2spk")) == 6


def test_mistyped_language_changes_nothing(recipe, demo_dir, tmp_path):
    work_dir = shutil.copytree(demo_dir, tmp_path / "work")
    files = read_snapshot(work_dir, ["log", ".jobs", ".cache"])
    result = recipe(work_dir, "--languages=cs,ft", check=False)
    assert result.returncode and "ft" in result.stderr
    assert read_snapshot(work_dir, ["log", ".jobs", ".cache"]) == files


def test_restored_or_replaced_audio_of_table_reruns_stage_0(recipe, demo_dir, tmp_path):
    lines = ["path,language,speaker,set"]
    for set_name in SET_NAMES:
        for speaker, language, path in list_recordings(demo_dir, set_name):
            lines.append(f"{shutil.copy(path, tmp_path)},{language},{speaker},{set_name}")
    (tmp_path / "corpus.csv").write_text("\n".join(lines))
    work_dir = tmp_path / "work"

    def compute_train_duration():
        recipe(work_dir, *STAGE_0_FLAGS, "--corpus=table", f"--corpus-dir={tmp_path}/corpus.csv")
        return sum(map(float, read_key_value_file(work_dir / "data/train/utt2dur").values()))

    audio_path = lines[1].partition(",")[0]
    samples, sample_rate = soundfile.read(audio_path)
    os.unlink(audio_path)
    duration_without_file = compute_train_duration()
    for sample_count in (2 * sample_rate, 4 * sample_rate):
        soundfile.write(audio_path, samples[:sample_count], sample_rate)
        expected = duration_without_file + sample_count / sample_rate
        assert compute_train_duration() == pytest.approx(expected, abs=0.02)


@pytest.fixture(scope="module")
def run_release(tmp_path_factory):
    """A function that runs stage 0 of lidrec 0.1.0."""
    archive = subprocess.run(["git", "-C", ROOT, "archive", RELEASE_COMMIT], capture_output=True)
    if archive.returncode:
        pytest.skip(f"the git history lacks commit {RELEASE_COMMIT}")
    release_dir = tmp_path_factory.mktemp("release")
    subprocess.run(["tar", "-x", "-C", release_dir], input=archive.stdout, check=True)
    (release_dir / "pyproject.toml").write_text("[project]\ndependencies = []\n")  # install nothing
    environment = os.environ | {"PATH": f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}"}

    def run_stage_0(work_dir, *flags):
        command = [release_dir / "run.sh", "--work-dir", work_dir, *STAGE_0_FLAGS, *flags]
        subprocess.run(command, env=environment, check=True, capture_output=True)

    return run_stage_0


def test_upgrade_keeps_hand_made_data_that_release_claimed(recipe, run_release, demo_dir, tmp_path):
    data_dir = write_kaldi_dirs(tmp_path / "data", demo_dir)
    run_release(tmp_path, "--corpus=kaldi", f"--corpus-dir={data_dir}")
    assert "data/train/wav.scp" in next(data_dir.glob(".records/*/*/record.json")).read_text()
    files = read_snapshot(data_dir)
    recipe(tmp_path, *STAGE_0_FLAGS)
    assert len(read_key_value_file(tmp_path / "exp/data/train/utt2spk")) == 6
    recipe(tmp_path, *STAGE_0_FLAGS, "--corpus=table", f"--corpus-dir={demo_dir}/exp/demo/list.tsv")
    assert read_snapshot(data_dir) == files


def test_upgrade_keeps_release_split_and_hand_edits(recipe, run_release, demo_dir, tmp_path):
    for set_name in SET_NAMES:
        copy_audio(demo_dir, set_name, tmp_path / "corpus")
    work_dir = tmp_path / "work"
    run_release(work_dir, "--corpus=folders", f"--corpus-dir={tmp_path}/corpus", "--segments.layers=3")
    remove_first_utterance(work_dir / "data/test")
    files = read_snapshot(work_dir / "data")
    assert "Stage 1 made" in recipe(work_dir, "--stop-stage=1", "--augment.copies=0").stdout
    assert read_snapshot(work_dir / "data") == files
