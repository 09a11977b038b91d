"""The fold logic."""

from dataclasses import replace

import numpy as np
import pytest

from lidrec.config.validation import ValidationConfig
from lidrec.model_selection.splitter import (
    HOLD_OUT_DEV,
    HOLD_OUT_NOTHING,
    SpeakerSplitter,
    assign_inner_folds,
    iterate_folds,
)
from lidrec.model_selection.training_set import TrainingSet
from lidrec.segmentation.segments import Segment
from synthetic_vectors import LANGUAGES, make_segment, make_speaker_segments, make_training_set

CROSS_VALIDATION = SpeakerSplitter(is_cross_validated=True, refit=True, seed=0)


@pytest.mark.parametrize(
    ("refit", "hold_out", "expected"),
    [
        (True, 0, [False, True, False, True]),
        (False, 0, [False, True, False, False]),
        (True, HOLD_OUT_DEV, [True, True, False, False]),
        (False, HOLD_OUT_DEV, [True, True, False, False]),
        (True, HOLD_OUT_NOTHING, [True, True, True, True]),
        (False, HOLD_OUT_NOTHING, [True, True, False, False]),
    ],
)
def test_training_mask(refit, hold_out, expected):
    folds, is_dev = np.array([0, 1, 0, 1]), np.array([False, False, True, True])
    assert (
        replace(CROSS_VALIDATION, refit=refit).get_training_mask(folds, is_dev, hold_out).tolist() == expected
    )


@pytest.mark.parametrize("is_cross_validated", [True, False])
@pytest.mark.parametrize("refit", [True, False])
@pytest.mark.parametrize("stacking_fits_on_train", [None, True, False])
def test_held_out_rows_are_scored_once_without_their_speakers(
    is_cross_validated, refit, stacking_fits_on_train
):
    training_set = make_training_set(is_cross_validated=is_cross_validated, refit=refit)
    expected_held_out = training_set.is_dev | is_cross_validated
    if stacking_fits_on_train is not None:
        training_set = training_set.configure_stacking(stacking_fits_on_train)
    splits = training_set.get_splits()
    scored_rows = np.concatenate([split.scored_rows for split in splits])
    assert sorted(scored_rows) == np.flatnonzero(expected_held_out).tolist()
    for split in splits:
        assert set(training_set.speakers[split.training_rows]).isdisjoint(
            training_set.speakers[split.scored_rows]
        )
        is_dev = training_set.is_dev[split.training_rows]
        assert is_dev.any() == (stacking_fits_on_train is not None or (is_cross_validated and refit))
        assert is_dev.all() == (stacking_fits_on_train is False)


def test_non_target_languages_and_segments_without_speech_are_excluded():
    train = [
        *make_speaker_segments("train", 20, 1),
        replace(make_segment("silent", "a", "x"), chunk_parts=()),
    ]
    dev = make_speaker_segments("dev", 20, 1)
    training_set = TrainingSet.from_segments(train, dev, ["a", "b"], CROSS_VALIDATION)
    assert "silent" not in training_set.segment_ids
    for rows in (
        training_set.get_training_rows(),
        *(rows for split in training_set.get_splits() for rows in split),
    ):
        assert {training_set.segments[row].language for row in rows} == {"a", "b"}


@pytest.mark.parametrize(("refit", "expected_ids"), [(True, {"train-c", "dev-c"}), (False, {"dev-c"})])
def test_language_is_not_scored_in_its_only_training_fold(refit, expected_ids):
    train = [
        make_segment(f"{language}{fold}", language, f"{language}{fold}", fold)
        for language in "ab"
        for fold in (0, 1)
    ]
    train.append(make_segment("train-c", "c", "train-c", fold=0))
    dev = [make_segment("dev-c", "c", "dev-c", fold=1)]
    training_set = TrainingSet.from_segments(train, dev, "abc", replace(CROSS_VALIDATION, refit=refit))
    rows = np.flatnonzero(training_set.held_out & (training_set.labels == 2))
    assert {training_set.segment_ids[row] for row in rows} == expected_ids


@pytest.mark.parametrize(
    ("speakers_per_language", "segments_per_speaker", "expected"),
    [(2, 200, True), (29, 6, True), (30, 1, False)],
)
def test_enough_dev_counts_speakers(speakers_per_language, segments_per_speaker, expected):
    dev = make_speaker_segments("dev", 4 * speakers_per_language, segments_per_speaker)
    splitter = SpeakerSplitter.from_dev_segments(dev, LANGUAGES, ValidationConfig(), seed=0)
    assert splitter.is_cross_validated == expected


def test_one_language_without_dev_does_not_force_cross_validation():
    dev = make_speaker_segments("dev", 120, 1)
    splitter = SpeakerSplitter.from_dev_segments(dev, [*LANGUAGES, "rare"], ValidationConfig(), seed=0)
    assert not splitter.is_cross_validated


def test_splitter_round_trips_through_its_file(tmp_path):
    splitter = SpeakerSplitter(is_cross_validated=True, refit=False, seed=7)
    splitter.write(tmp_path)
    assert SpeakerSplitter.read(tmp_path) == splitter


def test_held_out_training_rows_are_capped_and_depend_on_seed():
    first, repeated, second = (make_training_set(segments_per_speaker=40, seed=seed) for seed in (0, 0, 1))
    assert np.bincount(first.labels[first.held_out & ~first.is_dev]).tolist() == [300] * 4
    assert np.array_equal(first.held_out, repeated.held_out)
    assert not np.array_equal(first.held_out, second.held_out)


def test_subsampling_keeps_held_out_rows_and_depends_on_seed():
    training_set = make_training_set(segments_per_speaker=40)
    first, second = (training_set.subsample_rows(400, seed) for seed in (0, 1))
    assert len(first.segments) <= training_set.held_out.sum() + 400 < len(training_set.segments)
    expected_ids = np.array(training_set.segment_ids)[training_set.held_out]
    assert np.array(first.segment_ids)[first.held_out].tolist() == expected_ids.tolist()
    assert not first.copy_indices[~first.held_out].any()
    assert first.segment_ids != second.segment_ids


def make_set_with_copies(copy_indices):
    train = [
        replace(segment, id=f"{segment.id}/{copy_index}", copy_index=copy_index)
        for segment in make_speaker_segments("train", 40, 1)
        for copy_index in copy_indices
    ]
    return TrainingSet.from_segments(train, [], LANGUAGES, CROSS_VALIDATION)


def test_only_reverberant_and_format_copies_are_held_out_with_the_originals():
    training_set = make_set_with_copies([-1, 0, 1, 2, 3])
    assert set(training_set.copy_indices[training_set.held_out]) == {-1, 0, 1}


def test_subsampling_ranks_format_copies_with_the_originals():
    training_set = make_set_with_copies([-1, 0, 1])
    training_set = replace(training_set, held_out=np.zeros_like(training_set.held_out))
    assert set(training_set.subsample_rows(40, seed=0).copy_indices) == {-1, 0}


def test_folds_partition_rows():
    masks = {fold: mask.tolist() for fold, mask in iterate_folds(np.array([4, 1, 4]))}
    assert masks == {1: [False, True, False], 4: [True, False, True]}


def test_inner_folds_divide_only_languages_with_one_fold():
    labels, folds = np.repeat([0, 1], 4), np.array([2, 2, 7, 7, 7, 7, 7, 7])
    assert assign_inner_folds(labels, folds).tolist() == [0, 0, 1, 1, 0, 0, 1, 1]
    assert folds.tolist() == [2, 2, 7, 7, 7, 7, 7, 7]


def test_held_out_rows_are_bounded_and_balanced_per_set():
    labels = np.tile(np.arange(100).repeat(np.where(np.arange(100) < 50, 200, 400)), 2)
    is_dev = np.arange(len(labels)) >= len(labels) // 2
    folds, copy_indices = np.arange(len(labels)) % 5, np.zeros_like(labels)
    held_out = CROSS_VALIDATION.select_held_out_rows(labels, folds, is_dev, copy_indices, 100)
    for in_set in (is_dev, ~is_dev):
        assert np.bincount(labels[held_out & in_set]).tolist() == [100] * 100


def test_selected_rows_load_the_matching_segments():
    train = [
        Segment(f"s{index}", "chunk", (("c", 0.0, 1.0),) * (index % 3), index, "zyx"[index // 3], "a")
        for index in range(9)
    ]
    training_set = TrainingSet.from_segments(train, train[:3], ["a"], CROSS_VALIDATION)
    subset = training_set.select_rows(np.array([1, 2, 5, 7]))
    assert subset.segments == [train[2], train[4], train[8], train[2]]
    assert subset.is_dev.tolist() == [False, False, False, True]
    assert subset.speech_durations.tolist() == [2, 4, 8, 2]
    assert subset.speakers.tolist() == [2, 1, 0, 2]
    assert training_set.select_rows(np.zeros(0, int)).segments == []
