"""Stages 6 to 8 through run.sh, on a few minutes of synthetic speech."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from lidrec.config.options import apply_options, list_options, read_conf
from lidrec.config.recipe import RecipeConfig
from lidrec.corpus.data_dir import read_data_dir
from lidrec.errors import LidrecError
from lidrec.inference.model_bundle import ModelBundle
from lidrec.io.kaldi_lattice import create_lattice_archive, read_lattices, write_lattice
from lidrec.io.kaldi_table import read_vectors
from lidrec.jobs.iterative_training import Checkpoints
from lidrec.phone_recognition.lattice import find_best_path
from lidrec.phone_recognition.training import NO_FOLD
from lidrec.recognizer import Recognizer
from lidrec.segmentation.segments import SegmentDir
from lidrec.systems.feature_dir import FeatureDir
from lidrec.systems.pprlm.config import PhonesConfig
from lidrec.systems.pprlm.ngram_counts import read_counts, write_counts
from lidrec.systems.pprlm.recognizer_dir import TrainedRecognizers, read_phone_sets
from lidrec.systems.pprlm.recognizer_import import import_recognizers
from lidrec.systems.pprlm.recognizer_training import RecognizerTrainer
from lidrec.systems.pprlm.score_layout import ScoreVectorLayout
from lidrec.systems.pprlm.training_plan import RecognizerPlan
from lidrec.systems.serialization import load_component
from paths import ROOT
from scripts import run_script

MODEL_OPTIONS = (
    *("--phones.num-recognisers=2", "--phones.num-gauss=300", "--phones.num-iters=8"),
    *("--phones.synthetic-iters=4", "--phones.frames-per-gauss=40", "--phones.min-minutes=1.5"),
    *("--phones.synthetic-minutes=1", "--pprlm.num-trigrams=1000", "--pprlm.svm-ngrams=1000"),
)
OPTIONS = (
    *("--config", ROOT / "conf" / "tiny.conf", "--systems=pprlm", "--augment.copies=1", *MODEL_OPTIONS),
    *("--vad.method=energy", "--scoring.plots=false", "--scoring.resamples=100"),
)


def read_rows(path):
    with path.open(encoding="utf-8") as file:
        return list(csv.DictReader(file, delimiter="\t"))


def read_eers(work_dir):
    rows = read_rows(work_dir / "exp/results.tsv")
    return {row["system"]: float(row["eer"]) for row in rows if row["duration"] == "3"}


def read_archives(pattern):
    """An scp file would name the archives relative to the work directory."""
    return {key: vector for path in pattern.parent.glob(pattern.name) for key, vector in read_vectors(path)}


def assert_identify_matches_recipe(work_dir, system):
    utterance = read_data_dir(work_dir / "data/test")[0]
    actual = (
        Recognizer(work_dir / "exp/model", system).identify(work_dir / utterance.source.entry).probabilities
    )
    (row,) = [
        row for row in read_rows(work_dir / f"exp/llrs/test/{system}.tsv") if row["segment"] == utterance.id
    ]
    odds = {language: np.exp(float(row[language])) / (len(actual) - 1) for language in actual}
    assert actual == pytest.approx(
        {language: value / (1 + value) for language, value in odds.items()}, abs=1e-3
    )


@pytest.fixture(scope="module")
def recipe(recipe):
    """With this little speech, a second job only repeats the first one's start-up."""
    return lambda work_dir, *options, **keywords: recipe(work_dir, "--nj=1", *options, **keywords)


@pytest.fixture(scope="module")
def base_dir(recipe, tmp_path_factory):
    work_dir = tmp_path_factory.mktemp("pprlm") / "work dir"
    recipe(work_dir, *OPTIONS)
    return work_dir


@pytest.fixture
def work_dir(base_dir, tmp_path):
    return shutil.copytree(base_dir, tmp_path / "copy")


@pytest.fixture(scope="module")
def hybrid_dir(base_dir, recipe, tmp_path_factory):
    """A run with a phone corpus whose first four Spanish speakers have the ids of training speakers."""
    corpus_dir = tmp_path_factory.mktemp("phone_corpus")
    recipe(
        corpus_dir,
        *OPTIONS,
        "--stop-stage=0",
        "--demo.languages=en,de,es",
        "--demo.train-speakers=6",
        "--seed=5",
    )
    wav_scp = corpus_dir / "data/train/wav.scp"
    wav_scp.write_text(wav_scp.read_text().replace(" exp/", f" {corpus_dir}/exp/"))
    work_dir = shutil.copytree(base_dir, tmp_path_factory.mktemp("hybrid") / "copy")
    dnn_options = ("--phones.net-layers=64,64", "--phones.net-hours=0.3", "--phones.num-recognisers=5")
    recipe(work_dir, "--phone-corpus-dir", wav_scp.parent, *dnn_options)
    return work_dir


def test_both_systems_discriminate_and_identify_gives_their_scores(base_dir):
    eers = read_eers(base_dir)
    assert eers.keys() == {"pprlm", "pprlm_ngram_svm", "fusion"} and max(eers.values()) < 35
    for row in read_rows(base_dir / "exp/plp/recognisers/recognisers.tsv"):
        assert 0 < float(row["phone_error_rate"]) < 75
    for system in "pprlm", "pprlm_ngram_svm":
        assert_identify_matches_recipe(base_dir, system)


def test_kaldi_finds_the_same_best_paths_and_reads_the_arpa_files(base_dir, kaldi, tmp_path):
    archive = min((base_dir / "exp/plp/lattices/dev/all").glob("lat.*.gz"))
    command = "lattice-best-path", "--acoustic-scale=0.1", f"ark:gunzip -c {archive.name}|", "ark,t:-"
    lines = kaldi(*command, cwd=archive.parent).decode().splitlines()
    assert len(lines) > 3
    for line, (key, lattice) in zip(lines, read_lattices(archive), strict=True):
        assert line.split() == [key, *map(str, find_best_path(lattice, 0.1).labels)]
    kaldi("arpa2fst", "cs.arpa", tmp_path / "G.fst", cwd=base_dir / "exp/plp/ngrams/arpa/all")


def test_arpa_files_reproduce_the_score_vectors(work_dir):
    arpa_paths = [f"exp/plp/ngrams/arpa/all/{language}.arpa" for language in ("cs", "es", "ru")]
    inputs = "exp/segments/test", "exp/plp/counts/test", "exp/plp/recognisers"
    run_script("steps/score_with_arpa.py", "--recogniser=all", *inputs, *arpa_paths, "out", cwd=work_dir)
    layout = ScoreVectorLayout.read(work_dir / "exp/plp/ngrams")
    recognizer_indices = [layout.recognizer_names.index("all")]
    score_columns = layout.get_score_columns(recognizer_indices, use_groups=False)[:, 0]
    score_vectors = read_archives(work_dir / "exp/plp/ngram_vectors/test/scores.*.ark")
    arpa_scores = read_archives(work_dir / "out/scores.*.ark")
    assert score_vectors and score_vectors.keys() == arpa_scores.keys()
    for key, vector in score_vectors.items():
        expected = vector[score_columns] + vector[layout.get_mean_columns(recognizer_indices)]
        np.testing.assert_allclose(arpa_scores[key], expected, atol=1e-3)


def test_training_chunk_is_decoded_without_its_fold(base_dir, monkeypatch):
    monkeypatch.chdir(base_dir)
    chunk_id, stored_lattice = next(read_lattices(Path("exp/plp/lattices/train/all/lat.1.gz")))
    segments = SegmentDir(Path("exp/segments/train")).read_segments()
    fold = next(segment.fold for segment in segments if segment.id == chunk_id)
    frames = FeatureDir(Path("exp/plp/feats/train"), Path("exp/plp/frontend")).read_frames(chunk_id)
    costs = []
    for name in f"recognisers/without_fold/{fold}", "recognisers":
        parallel = load_component(Path("exp/plp", name))
        lattice = list(parallel.decode_lattices(frames))[parallel.names.index("all")]
        costs.append(find_best_path(lattice, 0.1).costs[:, 1].sum())
    assert find_best_path(stored_lattice, 0.1).costs[:, 1].sum() == costs[0] > costs[1]


def test_held_out_vectors_do_not_depend_on_counts_of_their_fold(work_dir):
    inputs = "exp/segments/train", "exp/plp/counts/train", "exp/segments/dev", "exp/plp/counts/dev"
    run_script("steps/train_ngrams.py", "exp/plp/recognisers", *inputs, "before", cwd=work_dir)
    train_segments = SegmentDir(work_dir / inputs[0]).read_segments()
    dev = SegmentDir(work_dir / inputs[2])
    train_folds = {segment.fold for segment in train_segments}
    changed = next(
        segment
        for segment in dev.read_segments()
        if segment.duration_level == "full" and segment.fold in train_folds
    )
    for shard in dev.shard_durations:
        statistics = read_counts(work_dir / inputs[3], shard)
        if changed.id in statistics:
            statistics[changed.id] += statistics[changed.id] + statistics[changed.id]
        write_counts(work_dir / inputs[3], shard, statistics)
    run_script("steps/train_ngrams.py", "exp/plp/recognisers", *inputs, "after", cwd=work_dir)
    before, after = (read_archives(work_dir / name / "train/vectors.ark") for name in ("before", "after"))
    for segment in train_segments:
        assert np.array_equal(before[segment.id], after[segment.id]) == (segment.fold == changed.fold)


def test_distributed_training_gives_the_same_recognizers(base_dir, tmp_path, monkeypatch):
    monkeypatch.chdir(base_dir)
    config = apply_options(RecipeConfig(), read_conf(Path("exp/settings.conf"), list_options(RecipeConfig())))
    features = FeatureDir(Path("exp/plp/feats/train"), Path("exp/plp/frontend"))
    plan = RecognizerPlan.read(Path("exp/plp/phone_plan"))
    trainer = RecognizerTrainer(plan, features, features, None, config.get_group(PhonesConfig), config.seed)
    checkpoints = Checkpoints(tmp_path)
    checkpoints.initialize_model(trainer)
    for iteration in range(trainer.iteration_count):
        checkpoints.accumulate_shards(trainer, iteration, list(reversed(trainer.shards)))
        model = checkpoints.update_model(trainer, iteration)
    trainer.write_model(model, tmp_path)
    actual, expected = (load_component(path).recognizers for path in (tmp_path, Path("exp/plp/recognisers")))
    for first, second in zip(actual, expected, strict=True):
        assert np.array_equal(first.acoustic_model.means, second.acoustic_model.means)


def test_paper_systems_with_a_subset_of_target_languages(work_dir, recipe):
    options = ("--phones.num-leaves=150", "--pprlm.svm-keep=200", "--pprlm.acoustic-scores=true")
    options += ("--phones.min-minutes=10",)  # so that the triphones train on all speakers
    options += ("--target-languages=es,ru",)
    output = recipe(work_dir, "--config", ROOT / "conf/paper_pprlm.conf", *MODEL_OPTIONS, *options).stdout
    eers = read_eers(work_dir)
    assert eers.keys() >= {
        f"pprlm_{table}{number}" for table in ("prlm", "parallel") for number in range(1, 6)
    }
    assert eers["pprlm_prlm2"] < 40
    for text in "Table 1", "Table 2", "Table 3", "1: DLCSV3 ", "5: DLCSV6, SVM+PPPE", "4: DLCSV12, LDA+GM":
        assert text in output
    assert load_component(work_dir / "exp/plp/recognisers").recognizers[-1].is_triphone
    assert len(list((work_dir / "exp/plp/ngrams/arpa/triphones").iterdir())) == 9
    assert_identify_matches_recipe(work_dir, "pprlm")


def test_recognizers_bootstrap_from_synthetic_speech_without_transcripts(work_dir, recipe):
    (work_dir / "voices").write_text("cs -\nes -\nru -\n")
    result = recipe(work_dir, "--phones.voices", work_dir / "voices", "--validation.enough-dev=0")
    assert (
        "cs, es, ru are not used" in result.stdout + result.stderr and "(synthetic speech)" in result.stdout
    )
    assert list(read_phone_sets(work_dir / "exp/plp/recognisers")) == ["synthetic_en", "synthetic_ru"]
    assert read_eers(work_dir)["pprlm"] < 35


def test_phone_corpus_gives_a_dnn_and_bottleneck_features(hybrid_dir):
    assert load_component(hybrid_dir / "exp/plp/recognisers").hybrid_names
    for system in "pprlm", "bottleneck_gmm_svm":
        assert read_eers(hybrid_dir)[system] < 40
        assert_identify_matches_recipe(hybrid_dir, system)


def test_no_model_that_decodes_a_speaker_has_trained_on_that_speaker(hybrid_dir):
    def read_speakers(set_name):
        return {
            segment.speaker for segment in SegmentDir(hybrid_dir / "exp/segments" / set_name).read_segments()
        }

    # The DNN and the phone corpus's GMMs read this plan alone.
    corpus_sets = RecognizerPlan.read(hybrid_dir / "exp/plp/phone_corpus_plan").training_sets
    corpus_speakers = {utterance.speaker for data in corpus_sets for utterance in data.utterances}
    assert len(corpus_speakers) == 14
    assert corpus_speakers == read_speakers("phones") - read_speakers("train")

    trained = TrainedRecognizers.read(hybrid_dir / "exp/plp/recognisers")
    train_sets = RecognizerPlan.read(hybrid_dir / "exp/plp/phone_plan").training_sets
    train_utterances = [*data.utterances for data in train_sets]
    assert train_utterances
    for utterance in train_utterances:
        recognizers = trained.get_held_out_recognizers(utterance.speaker, utterance.fold)
        assert utterance.fold >= 0 and recognizers is trained.by_held_out_fold[utterance.fold]


def test_phone_corpus_with_only_training_speakers_adds_no_recognizer(base_dir, work_dir, recipe, tmp_path):
    corpus_dir = shutil.copytree(base_dir / "data/train", tmp_path / "corpus")
    wav_scp = corpus_dir / "wav.scp"
    wav_scp.write_text(wav_scp.read_text().replace(" exp/", f" {work_dir}/exp/"))
    result = recipe(work_dir, "--phone-corpus-dir", corpus_dir, "--stop-stage=6")
    assert "No DNN is trained" in result.stdout + result.stderr
    assert not RecognizerPlan.read(work_dir / "exp/plp/phone_corpus_plan").training_sets
    assert read_phone_sets(work_dir / "exp/plp/recognisers") == read_phone_sets(
        base_dir / "exp/plp/recognisers"
    )


def test_new_language_and_recordings_reuse_the_phone_corpus_models(hybrid_dir, recipe, tmp_path):
    work_dir = shutil.copytree(hybrid_dir, tmp_path / "copy")
    names = ("gaussian_recognisers", "hybrid_recognisers", "recognisers")
    paths = [work_dir / "exp/plp" / name / "part.npz" for name in names]
    times_before = [path.stat().st_mtime_ns for path in paths]
    options = ("--demo.languages=cs,es,ru,it", "--demo.train-seconds=30", "--demo.test-seconds=4")
    recipe(work_dir, *options, "--stop-stage=6")
    is_unchanged = [path.stat().st_mtime_ns == time for path, time in zip(paths, times_before, strict=True)]
    assert is_unchanged == [True, True, False]
    assert "it_train0000" in json.loads((work_dir / "exp/plp/recognisers/speakers.json").read_bytes())


def test_another_experiment_imports_the_recognizers_with_their_folds(hybrid_dir, work_dir, recipe):
    recipe(work_dir, "--phones.recogniser-dir", hybrid_dir / "exp/plp/recognisers", "--stop-stage=7")
    for set_name in "train", "test":
        pattern = f"exp/plp/lattices/{set_name}/*/lat.*"
        expected, actual = (
            [path.read_bytes() for path in sorted(root.glob(pattern))] for root in (hybrid_dir, work_dir)
        )
        assert expected and actual == expected


def test_import_rejects_other_features_and_phone_corpus_speakers(hybrid_dir, tmp_path, caplog):
    source_dir = shutil.copytree(hybrid_dir / "exp/plp/recognisers", tmp_path / "recognisers")
    config = PhonesConfig(recogniser_dir=str(source_dir), beam=1.25)
    frontend = load_component(hybrid_dir / "exp/plp/frontend")
    with pytest.raises(LidrecError, match="trained on other features"):
        import_recognizers(config, type(frontend)(**vars(frontend) | {"norm_vars": False}), [])
    folds_by_speaker = json.loads((source_dir / "speakers.json").read_bytes())
    speaker = next(speaker for speaker, folds in folds_by_speaker.items() if folds == [NO_FOLD])
    with pytest.raises(LidrecError, match=f"has 1 speakers of this experiment, such as {speaker.upper()}"):
        import_recognizers(config, frontend, [speaker.upper(), "other"])
    (source_dir / "speakers.json").unlink()
    assert import_recognizers(config, frontend, [speaker]).by_held_out_fold[NO_FOLD].beam == 1.25
    assert "did not record its training speakers" in caplog.text


def write_external_lattices(work_dir, lattice_dir, ctm_path):
    """Convert the recipe's lattices to Kaldi's position-dependent phones, and their best paths to CTM."""
    phones = read_phone_sets(work_dir / "exp/plp/recognisers")["all"]
    symbols = ["<eps>", *(f"{phone}_{position}" for position in "BE" for phone in phones), "#0"]
    (lattice_dir / "phones.txt").write_text("".join(f"{symbol} {n}\n" for n, symbol in enumerate(symbols)))
    utterance_ids = {
        *(row.id for row in read_data_dir(work_dir / "data" / name)) for name in ("train", "dev", "test")
    }
    lattices = [*read_lattices(path) for path in work_dir.glob("exp/plp/lattices/*/all/lat.*")]
    with create_lattice_archive(lattice_dir / "lat.1.gz") as archive, ctm_path.open("w") as ctm_file:
        for key, lattice in lattices:
            if key in utterance_ids:
                labels = lattice.labels + lattice.frame_counts % 2 * len(phones)
                write_lattice(archive, key, lattice._replace(labels=labels))
                path = find_best_path(lattice, 0.1)
                for end, length, label in zip(
                    np.cumsum(path.frame_counts), path.frame_counts, path.labels, strict=True
                ):
                    ctm_file.write(f"{key} 1 {(end - length) / 100} {length / 100} {phones[label - 1]}\n")
    return phones


def test_imported_lattices_and_ctm_files_are_scored_and_not_exported(work_dir, recipe, tmp_path):
    lattice_dir, ctm_path = tmp_path / "lattices", tmp_path / "ctm" / "all.ctm"
    lattice_dir.mkdir()
    ctm_path.parent.mkdir()
    phones = write_external_lattices(work_dir, lattice_dir, ctm_path)
    options = ("--phones.lattice-dir", lattice_dir, "--phones.lattice-dir", ctm_path.parent)
    result = recipe(work_dir, *options, "--systems=pprlm,gmm_svm")
    assert read_phone_sets(work_dir / "exp/plp/imported")["imported1"] == sorted(phones)
    assert read_eers(work_dir)["pprlm"] < 35
    assert ModelBundle(work_dir / "exp/model").systems.keys() <= {"gmm_svm", "fusion"}
    assert any("pprlm" in line and "export" in line for line in (result.stdout + result.stderr).splitlines())

    ctm_path.write_text("".join(f"x{line}" for line in ctm_path.read_text().splitlines(keepends=True)))
    result = recipe(work_dir, "--stop-stage=7", check=False)
    assert result.returncode and "Use the utterance ids of data/train" in result.stderr
