"""The real recipe on conf/tiny.conf, whose speech is synthetic."""

import csv
import shutil

import numpy as np
import pandas as pd
import pytest
import soundfile

from lidrec.io.kaldi_table import read_matrices, read_vectors
from lidrec.io.scores import read_scores
from lidrec.io.text import read_key_value_file
from lidrec.metrics import compute_detection_llrs, eer
from lidrec.segmentation.segments import SegmentDir
from lidrec.systems.feature_dir import FeatureDir
from lidrec.systems.serialization import load_component
from paths import ROOT

LANGUAGES = ["cs", "es", "ru"]
SAMPLE_RATE = 8000
NO_PLOTS_FLAG = "--scoring.plots=false"


def read_tsv(path):
    return pd.read_csv(path, sep="\t", dtype={"duration": str})


def read_score_files(work_dir):
    paths = [work_dir / "exp/results.tsv", *(work_dir / "exp/scores").rglob("*.tsv")]
    return {path.relative_to(work_dir): path.read_bytes() for path in paths}


def list_recordings(work_dir, set_name):
    """Return (path, language, speaker) for each recording of a demo set."""
    rows = read_tsv(work_dir / "exp/demo/list.tsv").query("set == @set_name").drop_duplicates("path")
    return [(work_dir / "exp/demo" / row.path, row.language, row.speaker) for row in rows.itertuples()]


@pytest.fixture
def work_dir(tiny, tmp_path):
    """A copy of the tiny run."""
    return shutil.copytree(tiny, tmp_path / "copy", symlinks=True)


def assert_eer_beats_permuted_labels(llrs, labels):
    """A permutation test at the 1 % level."""
    rng = np.random.default_rng(0)
    permuted_eers = [eer(llrs, rng.permutation(labels)) for _ in range(500)]
    assert eer(llrs, labels) < np.quantile(permuted_eers, 0.01)


@pytest.mark.parametrize("system", ["gmm_svm", "ivector", "pprlm"])
def test_system_beats_permuted_labels_on_held_out_speakers(tiny, system):
    """The held-out segments of train and dev give this test more power than the few test segments do."""
    segments = [*SegmentDir(tiny / "exp/segments" / name).read_segments() for name in ("train", "dev")]
    language_by_segment = {segment.id: segment.language for segment in segments}
    segment_ids, languages, scores = read_scores(tiny / "exp/systems" / system / system / "held_out.tsv")
    labels = np.array([languages.index(language_by_segment[segment_id]) for segment_id in segment_ids])
    assert_eer_beats_permuted_labels(compute_detection_llrs(scores), labels)


@pytest.mark.parametrize("system", ["gmm_svm", "ivector", "pprlm", "fusion"])
def test_reported_eer_matches_test_scores_that_favor_true_languages(tiny, system):
    scores = read_tsv(tiny / "exp/scores" / system / "test_3.tsv")
    llrs = scores[LANGUAGES].to_numpy()
    labels = scores["language"].map(LANGUAGES.index).to_numpy()
    results = read_tsv(tiny / "exp/results.tsv").set_index(["system", "duration"])
    assert results.loc[(system, "3"), "eer"] == pytest.approx(100 * eer(llrs, labels), abs=0.01)
    for column in range(len(LANGUAGES)):  # catches a language that is mapped to another's column
        assert llrs[labels == column, column].mean() > llrs[labels != column, column].mean()
    if system == "fusion":
        assert_eer_beats_permuted_labels(llrs, labels)


def test_results_do_not_depend_on_nj(recipe, tiny, work_dir):
    assert "Stage 3 made" in recipe(work_dir, "--stage", 1, "--nj", 20, NO_PLOTS_FLAG).stdout
    assert read_score_files(work_dir) == read_score_files(tiny)


def test_test_labels_do_not_affect_models_or_scores(recipe, tiny, work_dir):
    labels_path = work_dir / "data/test/utt2lang"
    rotation = {"cs": "es", "es": "ru", "ru": "cs"}
    labels = read_key_value_file(labels_path)
    labels_path.write_text("".join(f"{key} {rotation[language]}\n" for key, language in labels.items()))
    recipe(work_dir, NO_PLOTS_FLAG)
    for name in ("model/model.json", "llrs/test/fusion.tsv"):
        assert (work_dir / "exp" / name).read_bytes() == (tiny / "exp" / name).read_bytes()
    assert (read_tsv(work_dir / "exp/results.tsv")["eer"] > read_tsv(tiny / "exp/results.tsv")["eer"]).all()


def test_kaldi_reads_features_supervectors_and_ubm(kaldi, tiny, tmp_path, monkeypatch):
    monkeypatch.chdir(tiny)
    for program, table, read_table in (
        ("copy-feats", "feats/test/feats.scp", read_matrices),
        ("copy-vector", "feats/test/vad.scp", read_vectors),
        ("copy-vector", "supervectors/train/vectors.scp", read_vectors),
        ("copy-vector", "ivectors/test/vectors.scp", read_vectors),
    ):
        kaldi(program, f"scp:exp/mfcc/{table}", f"ark,t:{tmp_path}/text")
        expected = dict(read_table(f"scp:exp/mfcc/{table}"))
        actual = dict(read_table(f"ark:{tmp_path}/text"))
        assert expected and list(actual) == list(expected)
        assert all(np.allclose(expected[key], actual[key], rtol=1e-5, atol=1e-7) for key in expected)

    _, frames = next(
        FeatureDir(tiny / "exp/mfcc/feats/test", tiny / "exp/mfcc/frontend").read_shard_frames("1")
    )
    text_archive = "a [\n" + "\n".join(" ".join(map(str, frame)) for frame in frames) + " ]\n"
    arguments = ["exp/mfcc/ubm/final.dubm", "ark:-", f"ark:{tmp_path}/likes"]
    kaldi("gmm-global-get-frame-likes", *arguments, input=text_archive.encode())
    gmm = load_component(tiny / "exp/mfcc/ubm").gmm
    expected = np.logaddexp.reduce(gmm.compute_log_likelihoods(frames), axis=1)
    np.testing.assert_allclose(dict(read_vectors(f"ark:{tmp_path}/likes"))["a"], expected, atol=1e-2)


def test_paper_preset_reports_both_experiments(recipe, work_dir):
    flags = ["--segments.layers=10,3", "--ubm.num-gauss=16", "--svm.keep=50", "--svm.experiments=true"]
    recipe(work_dir, "--config", ROOT / "conf/paper_gmm_svm.conf", *flags)
    report = (work_dir / "exp/results.txt").read_text()
    assert "Feature selection in gmm_svm: trained on 10 s" in report and "all 896" in report
    assert "Sample selection in gmm_svm: scheme 2" in report
    systems = set(read_tsv(work_dir / "exp/results.tsv")["system"])
    assert {"gmm_svm", "gmm_svm_baseline_raw", "gmm_svm_iteration1_keep50"} <= systems
    assert "fusion" not in systems


def write_unusable_files(directory, set_name, speech_path):
    """Write four files without usable speech and a truncated one, and return their paths."""
    noise = np.random.default_rng(len(set_name)).normal(0, 0.1, 4 * SAMPLE_RATE)
    soundfile.write(directory / f"{set_name}-zeros.wav", np.zeros(9000 + len(set_name)), SAMPLE_RATE)
    soundfile.write(directory / f"{set_name}-short.wav", noise[:50], SAMPLE_RATE)
    soundfile.write(directory / f"{set_name}-nan.wav", np.append(noise, np.nan), SAMPLE_RATE, "FLOAT")
    (directory / f"{set_name}-text.wav").write_text(f"not audio, in {set_name}")
    (directory / f"{set_name}-truncated.wav").write_bytes(speech_path.read_bytes()[:50000])
    return sorted(directory.glob(f"{set_name}-*.wav"))


def compute_reference_open_set_cavg(scores, targets):
    """NIST LRE 2007's open-set cost in percent, for the target languages that have segments."""
    costs = []
    for target in targets:
        acceptance_rates = (scores[target] > 0).groupby(scores["language"]).mean()
        nontargets = [language for language in targets if language != target]
        out_of_set_rate = acceptance_rates.drop(targets).item()
        costs.append(
            0.5 * (1 - acceptance_rates[target])
            + 0.3 * acceptance_rates[nontargets].mean()
            + 0.2 * out_of_set_rate
        )
    return 100 * np.mean(costs)


def test_unusable_files_and_further_test_sets(recipe, tiny, tmp_path):
    """A file without speech is left out of train and counted in test. Out-of-set audio gives cavg_open."""
    rows = [(*recording, "train") for recording in list_recordings(tiny, "test")]
    rows += [(*recording, "dev") for recording in list_recordings(tiny, "dev")]
    test_recordings = list_recordings(tiny, "train")
    for set_name in ("train", "test"):
        speech_path, language, _ = test_recordings.pop(0)
        paths = write_unusable_files(tmp_path, set_name, speech_path)
        rows += [(path, language, path.stem, set_name) for path in paths]
    for path, language, speaker in test_recordings:
        rows.append((path, language, speaker, "test"))
        speaker_dir = tmp_path / "other" / language.replace("ru", "xx") / speaker
        speaker_dir.mkdir(parents=True)
        for index, samples in enumerate(np.array_split(soundfile.read(path)[0], 2)):
            soundfile.write(speaker_dir / f"{index}.flac", samples, SAMPLE_RATE)
    with (tmp_path / "corpus.csv").open("w") as file:
        csv.writer(file).writerows([("path", "language", "speaker", "set"), *rows])

    work_dir = tmp_path / "work"
    console_output = recipe(
        work_dir,
        *("--config", ROOT / "conf/tiny.conf", "--systems=gmm_svm", "--augment.copies=1", "--telephone-test"),
        *("--corpus=table", f"--corpus-dir={tmp_path}/corpus.csv", NO_PLOTS_FLAG),
        *("--test-corpus=folders", f"--test-corpus-dir={tmp_path}/other"),
    ).stdout
    dropped_dirs = ("data", "exp/segments/train", "exp/segments/test")
    dropped = pd.concat(read_tsv(work_dir / directory / "dropped.tsv") for directory in dropped_dirs)
    actions = {path.rpartition("/")[2]: action for path, action in dropped[["path", "action"]].to_numpy()}
    for kind in ("zeros", "short", "nan", "text"):
        assert actions[f"train-{kind}.wav"] == "left out"
        assert actions[f"test-{kind}.wav"] == "trial with no evidence"
    assert actions["train-truncated.wav"] == actions["test-truncated.wav"] == "used"
    assert "left out" in console_output

    llrs = read_tsv(work_dir / "exp/scores/gmm_svm/test_full.tsv")[LANGUAGES].to_numpy()
    assert len(llrs) == len(test_recordings) + 5 and (~llrs.any(axis=1)).sum() == 4
    results = read_tsv(work_dir / "exp/results.tsv").query("duration == 'full' and system == 'gmm_svm'")
    results = results.set_index("test_set")
    assert set(results.index) == {"test", "telephone", "other"}
    assert results.loc["telephone", "cllr"] != results.loc["test", "cllr"]
    assert np.isnan(results.loc["test", "cavg_open"])
    open_set_scores = read_tsv(work_dir / "exp/scores/gmm_svm/open/other_full.tsv")
    assert open_set_scores["language"].value_counts().to_dict() == {"cs": 4, "es": 8, "xx": 8}
    expected_cavg = compute_reference_open_set_cavg(open_set_scores, ["cs", "es"])
    assert results.loc["other", "cavg_open"] == pytest.approx(expected_cavg, abs=0.01)
    assert expected_cavg < 50  # the cost of accepting or of rejecting every trial


def test_failing_wav_scp_command_names_its_utterance(recipe, work_dir):
    scp_path = work_dir / "data/test/wav.scp"
    first_line, *other_lines = scp_path.read_text().splitlines()
    key, path = first_line.split(maxsplit=1)
    scp_path.write_text("\n".join([f"{key} (head -c 30000 '{path}'; exit 3) |", *other_lines, ""]))
    result = recipe(work_dir, "--stage", 1, check=False)
    assert result.returncode and f"utterance {key}" in result.stderr and "head -c 30000" in result.stderr
