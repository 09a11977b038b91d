"""GMM-SVM's sample and feature selection, and its model selection."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pytest
from sklearn.svm import SVC

from lidrec.config.options import apply_options, list_options, read_conf
from lidrec.config.recipe import RecipeConfig
from lidrec.model_selection.splitter import SpeakerSplitter
from lidrec.model_selection.training_set import TrainingSet
from lidrec.systems.gmm_svm import level_samples
from lidrec.systems.gmm_svm.config import SvmConfig
from lidrec.systems.gmm_svm.iterations import IterationCache
from lidrec.systems.gmm_svm.level_samples import LevelSamples
from lidrec.systems.gmm_svm.model_selection import fit_gmm_svm
from lidrec.systems.gmm_svm.training import select_next_features, select_samples, train_iteration
from paths import ROOT
from synthetic_vectors import LANGUAGES, make_axis_clusters, make_segment, make_speaker_segments

ALL_PARENTS = np.ones(90, bool)
ALL_CHILDREN = np.ones(270, bool)


class Levels(NamedTuple):
    parents: LevelSamples
    children: LevelSamples
    computed_children: set[int]  # the indices of those whose supervectors were requested


def make_level(segments, languages, source, scratch_dir):
    speaker_by_chunk_id = {segment.id: segment.speaker for segment in segments}
    return LevelSamples(segments, [], languages, speaker_by_chunk_id, source, scratch_dir)


@pytest.fixture
def levels(tmp_path):
    """90 parents, with three children each."""
    vectors, labels, _ = make_axis_clusters(90, dim=40, separation=9)
    vectors[:, -1] = 6 * np.random.default_rng(1).normal(size=90)  # a channel effect
    noise = np.random.default_rng(2).normal(size=(270, 40)).astype(np.float32)
    computed_children = set()

    def get_supervector(segment, is_dev):
        index = int(segment.id[1:])
        if not segment.parent_id:
            return vectors[index]
        computed_children.add(index)
        return vectors[index // 3] + noise[index]

    parents = [make_segment(f"p{n}", "abc"[labels[n]], f"p{n}") for n in range(90)]
    children = [
        make_segment(f"c{n}", "abc"[labels[n // 3]], f"c{n}", parent_id=f"p{n // 3}") for n in range(270)
    ]
    parent_level, child_level = (
        make_level(segments, "abc", get_supervector, tmp_path) for segments in (parents, children)
    )
    return Levels(parent_level, child_level, computed_children)


def train_parents(levels, config):
    return train_iteration(levels.parents, ALL_PARENTS, None, None, config, seed=0)


@pytest.mark.parametrize("max_in_memory_bytes", [2**30, 0])
def test_scheme_2_computes_only_children_of_support_vectors(levels, monkeypatch, max_in_memory_bytes):
    monkeypatch.setattr(level_samples, "_MAX_IN_MEMORY_BYTES", max_in_memory_bytes)
    config = SvmConfig(cost=50)
    first = train_parents(levels, config)
    second = train_iteration(
        levels.children, ALL_CHILDREN, first, select_next_features(first.svm, 5), config, seed=0
    )
    support_ids = first.alpha_by_segment_id.keys()
    assert 0 < len(support_ids) < 70
    assert levels.computed_children - {0} == {n for n in range(1, 270) if f"p{n // 3}" in support_ids}
    assert second.sample_count == 3 * len(support_ids)
    assert {0, 1, 2} <= set(second.svm.feature_indices)
    assert len(second.svm.feature_indices) <= 15
    predictions = levels.children.compute_scores(second.svm, np.arange(270)).argmax(axis=1)
    assert (predictions == levels.children.labels).mean() > 0.99


def test_small_budget_takes_one_child_per_largest_support_vector(levels):
    first = train_parents(levels, SvmConfig())
    rows = select_samples(levels.children, ALL_CHILDREN, first, SvmConfig(budget=12), seed=0)
    ranked_ids = sorted(first.alpha_by_segment_id, key=first.alpha_by_segment_id.get, reverse=True)
    expected = [*[key for key in ranked_ids if int(key[1:]) % 3 == label][:4] for label in range(3)]
    assert sorted(levels.children.segments[row].parent_id for row in rows) == sorted(expected)


def test_scheme_1_selects_samples_inside_margin(levels):
    config = SvmConfig(cost=50, scheme=1)
    first = train_parents(levels, config)
    children = levels.children
    margins = children.compute_scores(first.svm, np.arange(270)) * (2 * np.eye(3)[children.labels] - 1)
    rows = select_samples(children, ALL_CHILDREN, first, config, seed=0)
    assert rows.tolist() == np.flatnonzero(margins.min(axis=1) < 1).tolist()
    assert len(rows) < 270
    rows = select_samples(children, ALL_CHILDREN, first, replace(config, budget=30), seed=0)
    assert np.bincount(children.labels[rows]).tolist() == [10, 10, 10]


@pytest.mark.parametrize("scheme", [0, 1, 2])
def test_sample_selection_is_reproducible_and_depends_on_seed(levels, scheme):
    config = SvmConfig(scheme=scheme)
    previous = train_parents(levels, config)
    first, repeated, second = (
        select_samples(levels.children, ALL_CHILDREN, previous, replace(config, budget=30), seed).tolist()
        for seed in (0, 0, 1)
    )
    assert first == repeated != second


def test_paper_preset_matches_scikit_learn_svm_and_its_support_vectors(levels):
    preset = read_conf(ROOT / "conf" / "paper_gmm_svm.conf", list_options(RecipeConfig()))
    config = replace(apply_options(RecipeConfig(), preset).svm, cost=20)
    result = train_parents(levels, config)

    vectors = np.array([levels.parents.get_supervector(row) for row in range(90)])
    cost = config.cost / np.square(vectors).sum(axis=1).mean()
    support_rows = set()
    for label in range(3):
        reference = SVC(kernel="linear", C=cost, tol=1e-6).fit(vectors, levels.parents.labels == label)
        np.testing.assert_allclose(result.svm.weights[label], reference.coef_[0], atol=1e-3)
        assert result.svm.bias[label] == pytest.approx(reference.intercept_[0], abs=5e-3)
        support_rows.update(reference.support_)
    assert len(support_rows) < 90
    assert result.alpha_by_segment_id.keys() == {f"p{row}" for row in support_rows}


def test_nap_removes_largest_within_language_direction(levels):
    labels = levels.parents.labels
    vectors = np.array([levels.parents.get_supervector(row) for row in range(90)])
    residuals = vectors - np.array([vectors[labels == label].mean(axis=0) for label in range(3)])[labels]
    direction = np.linalg.svd(residuals)[2][0]
    plain, projected = (train_parents(levels, SvmConfig(nap_rank=rank)).svm for rank in (0, 1))
    assert np.abs(projected.weights @ direction).max() < 1e-4 < np.abs(plain.weights @ direction).max()
    assert (projected.decision_function(vectors).argmax(axis=1) == labels).all()


def fit_with_noisy_last_level(dev, true_languages, scratch_dir):
    """The last level's training vectors are mostly noise, so dev selects the first level, with a gain."""
    rng = np.random.default_rng(0)
    vector_by_id = {}

    def add_vectors(segments, languages, separation):
        for segment, language in zip(segments, languages, strict=True):
            mean = separation * np.eye(4, 20)[LANGUAGES.index(language)]
            vector_by_id[segment.id] = (mean + rng.normal(size=20)).astype(np.float32)

    def get_supervector(segment, is_dev):
        return vector_by_id[segment.id]

    add_vectors(dev, true_languages, 2.5)
    levels = []
    for name, separation in (("10", 2.5), ("3", 0.3)):
        segments = [replace(segment, duration_level=name) for segment in make_speaker_segments(name, 40, 2)]
        add_vectors(segments, [segment.language for segment in segments], separation)
        levels.append(make_level(segments, LANGUAGES, get_supervector, scratch_dir))
    splitter = SpeakerSplitter(is_cross_validated=False, refit=False, seed=0)
    training_set = TrainingSet.from_segments(levels[0].segments, dev, LANGUAGES, splitter)
    return fit_gmm_svm(IterationCache(levels, training_set, get_supervector, SvmConfig(scheme=0), seed=0))


def test_held_out_scores_do_not_depend_on_labels_of_their_fold(tmp_path):
    dev = make_speaker_segments("dev", 80, 2)
    true_languages = [segment.language for segment in dev]
    relabeled_dev = [replace(segment, language="a") if segment.fold == 0 else segment for segment in dev]
    original, relabeled = (
        fit_with_noisy_last_level(segments, true_languages, tmp_path) for segments in (dev, relabeled_dev)
    )
    assert "Tests of 3 s use the SVMs trained on 10 s" in original.description
    in_fold = np.array([segment.fold == 0 for segment in dev])
    assert np.array_equal(original.held_out_scores[in_fold], relabeled.held_out_scores[in_fold])
    assert not np.allclose(original.held_out_scores[~in_fold], relabeled.held_out_scores[~in_fold])


def test_folds_share_a_gram_matrix_without_changing_their_svms(tmp_path, monkeypatch):
    segments, dev = make_speaker_segments("train", 60, 4), make_speaker_segments("dev", 20, 1)
    rng = np.random.default_rng(0)
    vector_by_id = {
        segment.id: np.float32(2 * np.eye(4, 20)[LANGUAGES.index(segment.language)] + rng.normal(size=20))
        for segment in (*segments, *dev)
    }

    def create_iterations():
        def get_supervector(segment, is_dev):
            return vector_by_id[segment.id]

        splitter = SpeakerSplitter(is_cross_validated=True, refit=True, seed=0)
        training_set = TrainingSet.from_segments(segments, dev, LANGUAGES, splitter)
        level = make_level(segments, LANGUAGES, get_supervector, tmp_path)
        return IterationCache([level], training_set, get_supervector, SvmConfig(budget=100), seed=0)

    gram_sizes = []

    def compute_gram_matrix(vectors):
        gram_sizes.append(len(vectors))
        return vectors @ vectors.T

    monkeypatch.setattr(level_samples, "compute_gram_matrix", compute_gram_matrix)
    shared = create_iterations()
    shared.train_levels()
    assert len(gram_sizes) == 1 and 100 < gram_sizes[0] < len(segments)
    for fold in {segment.fold for segment in segments}:
        expected, actual = (cache.get_result(fold, 0, 0) for cache in (create_iterations(), shared))
        assert not {segment.id for segment in segments if segment.fold == fold} & {
            *actual.alpha_by_segment_id
        }
        np.testing.assert_allclose(actual.svm.weights, expected.svm.weights, atol=1e-3)
