"""Reading the tables of --feats and --embeddings, and matching them with segments."""

import numpy as np
import pytest

from lidrec.errors import LidrecError
from lidrec.io.kaldi_table import ArkWriter
from lidrec.jobs.run_options import parse_run_options
from lidrec.jobs.shards import write_shards
from lidrec.model_selection import splitter
from lidrec.model_selection.training_set import TrainingSet
from lidrec.segmentation.segments import Chunk, Segment, write_records
from lidrec.systems.external.embeddings import read_utterance_training_set
from lidrec.systems.external.frontend import ExternalFrontend
from lidrec.systems.external.tables import ExternalFeatures
from lidrec.systems.segment_subset import is_unaltered, write_segment_subset
from paths import ROOT


def write_table(path, arrays):
    with ArkWriter(path) as writer:
        for key, array in arrays.items():
            writer.write(key, np.asarray(array, np.float32))
    return f"own={path.with_suffix('.scp')}"


def test_missing_keys_are_named(tmp_path):
    features = ExternalFeatures([write_table(tmp_path / "feats.ark", {"a": np.ones((2, 3))})], "own")
    with pytest.raises(LidrecError, match=r"--feats own: no entry for 2 utterances of data/dev \(b, c\)"):
        features.check_keys("abc", "dev")


@pytest.mark.parametrize(
    ("frames", "message"),
    [
        (np.ones((2, 4)), "entry of a in .*feats.scp has dimension 4, but other utterances have 3"),
        (np.ones((0, 3)), "entry of a .* is empty"),
        (np.full((2, 3), np.nan), "entry of a .* not finite"),
        (np.ones((5, 3)), "vad.scp: a has 2 VAD decisions, but 5 frames"),
        (np.ones(3), "key a: it is a vector, where a matrix is needed"),
    ],
)
def test_invalid_entry_is_named(tmp_path, frames, message):
    write_table(tmp_path / "vad.ark", {"a": [1, 0]})
    features = ExternalFeatures([write_table(tmp_path / "feats.ark", {"a": frames})], "own")
    with pytest.raises(LidrecError, match=message):
        features.read_features("a", expected_dim=3)


def test_conflicting_tables_are_rejected(tmp_path):
    values = [write_table(tmp_path / f"{name}.ark", {"a": np.ones((2, 3))}) for name in ("first", "second")]
    with pytest.raises(LidrecError, match="different entries for the utterance a"):
        ExternalFeatures(values, "own")


@pytest.mark.parametrize(("frame_shift", "keeps_pauses"), [(0.01, True), (0.02, True), (0.01, False)])
def test_spans_select_the_frames_of_their_time(tmp_path, frame_shift, keeps_pauses):
    """Each frame holds its own time. The utterances differ in their leading silence."""
    speech_masks = {f"u{index}": np.arange(1000) >= 100 * index for index in range(6)}
    times = np.arange(0, 10, frame_shift)[:, None]
    frames = {key: times if keeps_pauses else times[mask] for key, mask in speech_masks.items()}
    features = ExternalFeatures([write_table(tmp_path / "feats.ark", frames)], "own")
    frontend = ExternalFrontend.from_sample(features, speech_masks, use_cmvn=False)
    assert (frontend.is_time_aligned, frontend.frame_shift_seconds) == (
        keeps_pauses,
        pytest.approx(frame_shift),
    )
    rows = frontend.locate_span(6.0, 9.0, speech_masks["u4"], len(frames["u4"]))
    np.testing.assert_allclose(frames["u4"][rows][[0, -1], 0], [6, 9 - frame_shift])


def write_segment_dirs(directory, chunks_by_set):
    """Make a segment of each chunk. An utterance id is a language, a fold and any further text."""
    for set_name, chunks in chunks_by_set.items():
        segments = []
        for chunk in chunks:
            key = chunk.spans[0][0]
            level = "chunk" if set_name == "train" else "full"
            segments.append(
                Segment(
                    chunk.id,
                    level,
                    ((chunk.id, 0, 1),),
                    3,
                    key,
                    key[0],
                    fold=int(key[1]),
                    copy_index=chunk.copy_index,
                )
            )
        (directory / set_name).mkdir()
        write_records(directory / set_name / "chunks.1.jsonl", chunks)
        write_records(directory / set_name / "segments.1.jsonl", segments)
        write_shards(directory / set_name, {"1": 1})
    (directory / "train/languages.json").write_text('["a", "b"]')
    splitter.SpeakerSplitter(is_cross_validated=True, refit=True, seed=0).write(directory / "train")
    return directory / "train", directory / "dev"


def make_chunks(utterance_suffix, chunk_suffix="", **fields):
    keys = [f"{language}{fold}{utterance_suffix}" for language in "ab" for fold in range(3)]
    return [Chunk(key + chunk_suffix, ((key, 0, 3),), 3, **fields) for key in keys]


def list_held_out_ids(training_set):
    return set(np.array(training_set.segment_ids)[training_set.held_out])


def test_chunks_of_long_utterances_are_not_held_out(tmp_path):
    train = [*make_chunks("short"), *make_chunks("long", "/1"), *make_chunks("long", "/2")]
    training_set = read_utterance_training_set(
        *write_segment_dirs(tmp_path, {"train": train, "dev": make_chunks("dev")})
    )
    assert len(training_set.segments) == 18
    assert list_held_out_ids(training_set) == {
        chunk.id for chunk in make_chunks("short") + make_chunks("dev")
    }


def test_original_segments_keep_the_held_out_sample(tmp_path, monkeypatch):
    monkeypatch.setattr(splitter, "_MAX_HELD_OUT_TRAINING_ROWS_PER_LANGUAGE", 6)
    originals = [*make_chunks(f"u{index}") for index in range(4)]
    copies = [*make_chunks(f"u{index}", "/copy1", copy_index=1, effect="perturbed") for index in range(4)]
    dev = make_chunks("dev")
    chunks_by_set = {"train": copies + originals, "dev": dev + make_chunks("cut", effect="perturbed")}
    source_dirs = write_segment_dirs(tmp_path, chunks_by_set)
    write_segment_subset(tmp_path / "out", is_unaltered, *source_dirs)

    subset = TrainingSet.read(tmp_path / "out/train", tmp_path / "out/dev")
    assert subset.segment_ids == [chunk.id for chunk in originals + dev]
    assert list_held_out_ids(subset) == list_held_out_ids(TrainingSet.read(*source_dirs)) & set(
        subset.segment_ids
    )


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--feats=x.scp"], "takes NAME=PATH"),
        (["--feats=../up=x.scp"], "takes NAME=PATH"),
        (["--feats=own=missing.scp"], "missing.scp: no such file"),
        (["--feats=own=x.scp", "--systems=pprlm"], "needs gmm_svm or ivector"),
        (["--feats=own=x.scp", "--telephone-test"], "--telephone-test changes the audio"),
        (["--embeddings=ivector=x.scp"], "another system of this run is named ivector"),
        (["--embeddings=own_gmm_svm=x.scp", "--feats=own=x.scp"], "is named own_gmm_svm"),
        (["--systems="], "--systems is empty"),
    ],
)
def test_invalid_options_are_rejected(tmp_path, monkeypatch, flags, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "x.scp").touch()
    with pytest.raises(LidrecError, match=message):
        parse_run_options(["--work-dir=work", *flags], ROOT)


def test_named_path_becomes_absolute(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a=b.scp").touch()
    options = parse_run_options(["--work-dir=work", "--embeddings", "own=a=b.scp", "--systems="], ROOT)
    assert options.config.embeddings == (f"own={tmp_path}/a=b.scp",)
