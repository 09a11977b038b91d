"""Exchanging features, embeddings and frames with Kaldi's programs, through run.sh."""

import json
import os
import shutil

import numpy as np
import pytest
from scipy.special import logsumexp

from lidrec.io.kaldi_table import ArkWriter, read_matrices, read_vectors
from lidrec.io.scores import read_scores
from lidrec.io.tabular import read_tsv
from lidrec.io.text import read_key_value_file
from lidrec.segmentation.segments import SegmentDir
from lidrec.systems.serialization import load_component
from paths import ROOT
from scripts import run_script

SET_NAMES = ("train", "dev", "test")
COMMON_FLAGS = [
    *(f"--config={ROOT / 'conf' / name}" for name in ("paper_gmm_svm.conf", "tiny.conf")),
    *("--ubm.num-gauss=16", "--svm.keep=100", "--scoring.min-segments=2", "--scoring.resamples=100"),
    "--nj=1",
]
MAX_EER = 40  # percent; chance is 50


def run_kaldi_pipeline(kaldi, data_dir, kaldi_dir):
    """Write data directories with Kaldi's features and VAD, and ivectors.scp, all with relative paths."""
    for name in SET_NAMES:
        run_script("utils/convert_data_dir.py", data_dir / name, kaldi_dir / "data" / name)
    commands = """
        for set in train dev test; do
          audio=scp:data/$set/wav.scp
          [[ ! -f data/$set/segments ]] || audio="ark:extract-segments $audio data/$set/segments ark:- |"
          compute-mfcc-feats --sample-frequency=8000 --allow-downsample --num-ceps=7 "$audio" ark:$set.raw.ark
          compute-vad --vad-energy-threshold=0 --vad-energy-mean-scale=0.95 \
            ark:$set.raw.ark ark,scp:$set.vad.ark,data/$set/vad.scp
          add-deltas-sdc ark:$set.raw.ark ark:- |
            copy-feats --compress ark:- ark,scp:$set.ark,data/$set/feats.scp
        done
        cat data/*/feats.scp | apply-cmvn-sliding --center scp:- ark:all.ark
        apply-cmvn-sliding --center scp:data/train/feats.scp ark:train.cmvn.ark
        gmm-global-init-from-feats --num-gauss=8 --num-iters=4 --num-frames=5000 ark:train.cmvn.ark final.dubm
        gmm-global-get-post --n=3 final.dubm ark:all.ark ark:post.ark
        gmm-global-to-fgmm final.dubm - | ivector-extractor-init --ivector-dim=12 --use-weights=false - 0.ie
        for iteration in 0 1; do
          ivector-extractor-acc-stats $iteration.ie ark:train.cmvn.ark ark:post.ark acc
          ivector-extractor-est --gaussian-min-count=10 $iteration.ie acc $((iteration + 1)).ie
        done
        ivector-extract 2.ie ark:all.ark ark:post.ark ark,scp:ivectors.ark,ivectors.scp
    """
    kaldi("bash", "-eo", "pipefail", "-c", commands, cwd=kaldi_dir)


def list_feats_flags(kaldi_dir):
    return [f"--feats=kaldi={kaldi_dir}/data/{name}/feats.scp" for name in SET_NAMES]


def read_eers(work_dir):
    """Return the EER in percent by system and duration."""
    table = read_tsv(work_dir / "exp/results.tsv")
    return {(row.system, str(row.duration)): float(row.eer) for row in table.itertuples()}


@pytest.fixture(scope="module")
def kaldi_dir(kaldi, recipe, tmp_path_factory):
    """A Kaldi recipe's directory. Beside it, the work directory `work` has completed stage 0."""
    directory = tmp_path_factory.mktemp("external") / "kaldi"
    recipe(directory.with_name("work"), *COMMON_FLAGS, "--stop-stage=0")
    run_kaldi_pipeline(kaldi, directory.with_name("work") / "data", directory)
    return directory


@pytest.fixture(scope="module")
def mixed_run(recipe, kaldi_dir):
    """The work directory and the console output of a run on audio, features and embeddings."""
    work_dir = kaldi_dir.with_name("work")
    flags = [*list_feats_flags(kaldi_dir), f"--embeddings=ivector={kaldi_dir}/ivectors.scp"]
    return work_dir, recipe(work_dir, *flags, "--augment.copies=1", "--stage=1").stdout


def test_kaldi_features_train_gmm_svm(mixed_run):
    work_dir, _ = mixed_run
    eers = read_eers(work_dir)
    assert eers["kaldi_gmm_svm", "full"] < MAX_EER
    assert eers["kaldi_gmm_svm", "3"] < MAX_EER
    chunks = SegmentDir(work_dir / "exp/segments/train").read_segments()
    imported_ids = read_key_value_file(work_dir / "exp/external/feats/kaldi/feats/train/feats.scp").keys()
    assert (
        imported_ids
        == {chunk.id for chunk in chunks if not chunk.copy_index}
        != {chunk.id for chunk in chunks}
    )


def test_kaldi_ivectors_are_scored_and_fused_on_full_utterances_only(mixed_run, kaldi_dir):
    work_dir, console = mixed_run
    eers = read_eers(work_dir)
    assert [duration for system, duration in eers if system == "ivector"] == ["full"]
    assert eers["fusion", "3"] < MAX_EER
    assert "ivector: whole utterances only" in console

    fusions = load_component(work_dir / "exp/fusion/reported")
    assert "ivector" not in fusions["calibrated"]["fusion"].members
    fusion = fusions["utterance_level"]["fusion"]
    assert fusion.members == ("gmm_svm", "kaldi_gmm_svm", "ivector")
    key = read_scores(work_dir / "exp/llrs/test/ivector.tsv").segments[-1]

    ivectors = dict(read_vectors(kaldi_dir / "ivectors.ark"))
    training_keys = read_key_value_file(work_dir / "data/train/utt2spk")
    centered = ivectors[key] - np.mean([ivectors[name] for name in training_keys], axis=0)
    imported = dict(read_vectors(work_dir / "exp/external/embeddings/ivector/test/vectors.ark"))
    np.testing.assert_allclose(imported[key], centered / np.linalg.norm(centered), atol=1e-5)

    def read_row(path):
        table = read_scores(work_dir / path)
        return table.values[[table.segments.index(key)]]

    scores = {name: read_row(f"exp/raw_scores/{name}/test/{name}.tsv") for name in fusion.members}
    durations = [
        row.speech_duration
        for row in SegmentDir(work_dir / "exp/segments/test").read_segments()
        if row.id == key
    ]
    expected = fusion.compute_closed_set_llrs(scores, np.array(durations), fusions["is_target"])
    np.testing.assert_allclose(read_row("exp/llrs/test/fusion.tsv"), expected, atol=1e-5)


def test_exported_model_omits_external_systems(mixed_run):
    work_dir, console = mixed_run
    assert "omits the systems on external input: kaldi_gmm_svm, ivector" in console
    assert list(json.loads((work_dir / "exp/model/model.json").read_text())["members"]) == ["gmm_svm"]


def test_kaldi_likelihoods_of_exported_frames_match(kaldi, mixed_run, tmp_path, monkeypatch):
    work_dir, _ = mixed_run
    monkeypatch.chdir(work_dir)
    run_script(
        "steps/export_frames.py", "exp/segments/train", "exp/mfcc/feats/train", "exp/mfcc/frontend", tmp_path
    )
    table = f"scp:{tmp_path}/feats.scp"
    kaldi("gmm-global-get-frame-likes", "exp/mfcc/ubm/final.dubm", table, f"ark:{tmp_path}/likes.ark")
    kaldi_likelihoods = dict(read_vectors(tmp_path / "likes.ark"))
    assert list(kaldi_likelihoods) == list(read_key_value_file(work_dir / "data/train/utt2spk"))
    gmm = load_component(work_dir / "exp/mfcc/ubm").gmm
    for key, frames in read_matrices(table):
        assert frames.shape[1] == gmm.feature_dim == 56
        np.testing.assert_allclose(frames.mean(axis=0), 0, atol=1e-3)
        expected = logsumexp(gmm.compute_log_likelihoods(frames), axis=1)
        np.testing.assert_allclose(kaldi_likelihoods[key], expected, atol=1e-2)


@pytest.mark.parametrize(
    ("file_name", "stale_script"),
    [
        ("dev.ark", "import_feats.py"),
        ("dev.vad.ark", "import_feats.py"),
        ("ivectors.ark", "import_embeddings.py"),
    ],
)
def test_rewritten_archive_invalidates_cache(recipe, mixed_run, kaldi_dir, file_name, stale_script):
    work_dir, _ = mixed_run
    path = kaldi_dir / file_name
    content, status = path.read_bytes(), path.stat()
    path.write_bytes(content + b"\n")
    try:
        console = recipe(work_dir, "--dry-run").stdout
    finally:
        path.write_bytes(content)
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert any(stale_script in line and f"{path} has changed" in line for line in console.splitlines())


def test_features_without_audio(recipe, kaldi_dir, tmp_path):
    corpus_dir = shutil.copytree(
        kaldi_dir,
        tmp_path / "kaldi",
        ignore=shutil.ignore_patterns("wav.scp", "segments", "reco2*", "utt2dur"),
    )
    flags = [*COMMON_FLAGS, "--corpus=kaldi", f"--corpus-dir={corpus_dir}/data", "--scoring.plots=false"]
    refused = recipe(tmp_path / "work", *flags, check=False)
    assert f"--feats kaldi={corpus_dir}/data/train/feats.scp" in refused.stdout
    assert refused.returncode and "run.sh needs --feats NAME=SCP" in refused.stdout + refused.stderr

    console = recipe(tmp_path / "work", *list_feats_flags(corpus_dir), "--systems=ivector,pprlm").stdout
    eers = read_eers(tmp_path / "work")
    assert {system for system, _ in eers} == {"kaldi_ivector"}
    assert eers["kaldi_ivector", "full"] < MAX_EER
    assert "No model is exported" in console and "identify" not in console
    assert not (tmp_path / "work/data/train/wav.scp").exists()
    voiced_counts = {key: vad.sum() for key, vad in read_vectors(corpus_dir / "test.vad.ark")}
    for segment in SegmentDir(tmp_path / "work/exp/segments/test").read_segments():
        if segment.duration_level == "full":
            assert segment.speech_duration == pytest.approx(voiced_counts[segment.id] / 100)


def test_embeddings_without_audio_or_durations(recipe, tmp_path):
    rng = np.random.default_rng(0)
    keys = [
        f"{language}{speaker}-{index}" for language in "abc" for speaker in range(8) for index in range(3)
    ]
    (tmp_path / "corpus").mkdir()
    (tmp_path / "corpus/utt2spk").write_text("".join(f"{key} {key[:2]}\n" for key in keys))
    (tmp_path / "corpus/utt2lang").write_text("".join(f"{key} {key[0]}\n" for key in keys))
    with ArkWriter(tmp_path / "xvector.ark") as writer:
        for key in keys:
            writer.write(key, 10 * np.eye(6)["abc".index(key[0])] + rng.normal(size=6))
    recipe(
        tmp_path / "work",
        *("--corpus=kaldi", f"--corpus-dir={tmp_path}/corpus", f"--embeddings=own={tmp_path}/xvector.scp"),
        *("--scoring.min-segments=2", "--scoring.resamples=100", "--scoring.plots=false", "--nj=1"),
    )
    assert read_eers(tmp_path / "work") == {("own", "full"): 0}
