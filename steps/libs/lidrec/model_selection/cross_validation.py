"""Held-out scores, and the choice among candidate back ends."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from lidrec.classifiers.linear_fusion import LinearFusion, compute_cross_entropies
from lidrec.classifiers.protocols import Classifier, FitFunction
from lidrec.classifiers.scorer import DurationScorer
from lidrec.metrics import compute_class_weights
from lidrec.model_selection.splitter import assign_inner_folds, iterate_folds
from lidrec.model_selection.training_set import Split, TrainingSet
from lidrec.utils.arrays import Indices, Matrix, Vector
from lidrec.utils.threads import map_in_threads

# With less data, the standard error is itself too uncertain to show that a candidate is better.
_MIN_SEGMENT_COUNT = 50
_MIN_SPEAKER_COUNT = 10
_REQUIRED_STANDARD_ERRORS = 2


class FittedBackend(NamedTuple):
    scorer: DurationScorer
    held_out_scores: Matrix  # [held-out row count, language_count]; NaN in rows that were not scored
    description: str = ""


def compute_calibrated_losses(scores: Matrix, speech_durations: Vector, labels: Indices) -> Vector:
    """Calibrate `scores` [row_count, language_count], and return each row's cross-entropy in nats.

    As a selection criterion, it has a lower variance than the EER.
    """
    calibration = LinearFusion.fit(scores[None], speech_durations, labels)
    return compute_cross_entropies(calibration.decision_function(scores[None], speech_durations), labels)


def estimate_mean_by_speaker(values: Vector, labels: Indices, speakers: Indices) -> tuple[float, float]:
    """Return the mean of `values`, with languages weighted equally, and its standard error.

    The standard error is cluster-robust: a speaker's segments overlap and share a voice, so speakers are the
    independent units. It needs at least two speakers.
    """
    weights = compute_class_weights(labels)
    mean = float(weights @ values)
    speaker_indices = np.unique(speakers, return_inverse=True)[1]
    speaker_residuals = np.bincount(speaker_indices, weights * (values - mean))
    speaker_count = len(speaker_residuals)
    variance = speaker_count / (speaker_count - 1) * (speaker_residuals @ speaker_residuals)
    return mean, float(np.sqrt(variance))


def has_enough_data_to_select(speakers: Indices) -> bool:
    """Return whether rows with these `speakers` can replace a default candidate."""
    return len(speakers) >= _MIN_SEGMENT_COUNT and len(np.unique(speakers)) >= _MIN_SPEAKER_COUNT


def select_candidate(candidate_losses: Sequence[Vector], labels: Indices, speakers: Indices) -> int:
    """Return the index of the lowest loss among those two standard errors below the first; otherwise 0.

    Each candidate's losses, `labels` and `speakers` are [row_count].
    """
    if not has_enough_data_to_select(speakers):
        return 0
    significant_gains = []
    for losses in candidate_losses:
        gain, standard_error = estimate_mean_by_speaker(candidate_losses[0] - losses, labels, speakers)
        significant_gains.append(gain if gain > _REQUIRED_STANDARD_ERRORS * standard_error else 0.0)
    return int(np.argmax(significant_gains))


def _fit_rows(
    fit: FitFunction, vectors: Matrix, training_set: TrainingSet, rows: Indices, seed: int
) -> Classifier:
    """Fit on `rows`. The classifier has one score column per language that occurs in them."""
    labels = np.unique(training_set.labels[rows], return_inverse=True)[1]
    return fit(vectors[rows], labels, assign_inner_folds(labels, training_set.folds[rows]), seed=seed)


def compute_held_out_scores(
    fit: FitFunction, vectors: Matrix, training_set: TrainingSet, seed: int
) -> Matrix:
    """Score each held-out row with a classifier that did not train on its speaker.

    `vectors` is [row_count, vector_dim]. Returns [held-out row count, language_count].
    """
    scores = np.zeros((len(vectors), len(training_set.languages)))

    def score_split(split: Split) -> None:
        trained_labels = np.unique(training_set.labels[split.training_rows])
        if len(trained_labels) < 2:
            return
        classifier = _fit_rows(fit, vectors, training_set, split.training_rows, seed)
        split_scores = classifier.decision_function(vectors[split.scored_rows])
        # A language without training rows in this split gets the row's lowest score.
        scores[split.scored_rows] = split_scores.min(axis=1, keepdims=True)
        scores[np.ix_(split.scored_rows, trained_labels)] = split_scores

    map_in_threads(score_split, training_set.get_splits())
    return scores[training_set.held_out]


def _select_by_scores(candidate_scores: Sequence[Matrix], held_out_set: TrainingSet, rows: Indices) -> int:
    """Calibrate and compare the candidates on `rows` of `held_out_set` only."""
    labels = held_out_set.labels[rows]
    speakers = held_out_set.speakers[rows]
    if len(candidate_scores) == 1 or not has_enough_data_to_select(speakers):
        return 0
    durations = held_out_set.speech_durations[rows]
    losses = [compute_calibrated_losses(scores[rows], durations, labels) for scores in candidate_scores]
    return select_candidate(losses, labels, speakers)


def fit_backend(
    candidates: Mapping[str, FitFunction], vectors: Matrix, training_set: TrainingSet, seed: int
) -> FittedBackend:
    """Select a candidate by its held-out scores, and fit it on all training rows. The first is the default.

    `vectors` is [row_count, vector_dim]. Each fold's held-out scores come from the candidate that the other
    folds select, so the selection does not bias them.
    """
    candidate_scores = [
        compute_held_out_scores(fit, vectors, training_set, seed) for fit in candidates.values()
    ]
    held_out_set = training_set.select_held_out_rows()
    held_out_scores = np.empty_like(candidate_scores[0])
    fold_masks = [in_fold for _, in_fold in iterate_folds(held_out_set.folds)]
    selection_rows = [np.arange(held_out_set.row_count), *(np.flatnonzero(~mask) for mask in fold_masks)]
    index, *fold_indices = map_in_threads(
        partial(_select_by_scores, candidate_scores, held_out_set), selection_rows
    )
    for in_fold, fold_index in zip(fold_masks, fold_indices, strict=True):
        held_out_scores[in_fold] = candidate_scores[fold_index][in_fold]

    name, fit = list(candidates.items())[index]
    classifier = _fit_rows(fit, vectors, training_set, training_set.get_training_rows(), seed)
    return FittedBackend(DurationScorer((classifier,)), held_out_scores, name)
