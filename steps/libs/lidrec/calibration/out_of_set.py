"""Detection of languages that the model was not trained on.

`scores` holds the members' raw scores [member_count, segment_count, language_count], `fused` their fusion
[segment_count, language_count], and `durations` the speech durations in seconds.
"""

from dataclasses import replace
from typing import Self

import numpy as np
lazy from sklearn.linear_model import LogisticRegression

from lidrec.classifiers.linear_fusion import compute_duration_weights
from lidrec.metrics import OUT_OF_SET, OUT_OF_SET_PRIOR, compute_log_softmax
from lidrec.utils.arrays import Indices, Mask, Matrix, Vector, component

MIN_LANGUAGE_COUNT = 3  # simulation removes one language, and the margin needs two more
_REGULARIZATION = 0.1
_MIN_ADAPTATION_SEGMENTS = 20


def _compute_features(scores: Matrix, fused: Matrix, durations: Vector, use_absolute_scores: bool) -> Matrix:
    """Describe how well the best language fits. The last two columns sum to 1 and act as the intercept.

    A relative score is that language's lead over the others. Its absolute score is, depending on the
    member, a distance in the embedding space or Whisper's posterior among all of Whisper's languages.
    """
    segment_count, language_count = fused.shape
    best_scores = scores[:, np.arange(segment_count), fused.argmax(axis=1)]
    relative_scores = best_scores - (scores.sum(axis=2) - best_scores) / (language_count - 1)
    ranked = np.sort(fused, axis=1)
    columns = [*relative_scores, np.log1p(ranked[:, -1] - ranked[:, -2])]
    if use_absolute_scores:
        columns += list(best_scores)
    features = np.column_stack([*columns, np.ones(segment_count)])
    return np.reshape(
        features[:, :, None] * compute_duration_weights(durations)[:, None], (segment_count, -1)
    )


def _build_training_data(
    scores: Matrix, fused: Matrix, durations: Vector, labels: Indices, use_absolute_scores: bool
) -> tuple[Matrix, Mask]:
    """Return features and whether each row is out of set.

    An in-set segment also simulates an out-of-set one, with the column of its own language removed.
    """
    is_in_set = labels != OUT_OF_SET
    is_other_language = np.arange(fused.shape[1]) != labels[is_in_set, None]
    reduced_shape = (len(is_other_language), fused.shape[1] - 1)
    reduced_scores = scores[:, is_in_set][:, is_other_language].reshape(len(scores), *reduced_shape)
    reduced_fused = fused[is_in_set][is_other_language].reshape(reduced_shape)
    real = _compute_features(scores, fused, durations, use_absolute_scores)
    simulated = _compute_features(reduced_scores, reduced_fused, durations[is_in_set], use_absolute_scores)
    return np.vstack([real, simulated]), np.concatenate([~is_in_set, np.ones(len(simulated), bool)])


def _fit_logistic_regression(features: Matrix, is_out_of_set: Mask) -> tuple[Vector, float]:
    """Return weights and bias. The classes are balanced, so that the output is a log-likelihood ratio."""
    means = features.mean(axis=0)
    deviations = features.std(axis=0) + 1e-9
    model = LogisticRegression(alpha=_REGULARIZATION, class_weight="balanced", solver="newton-cholesky")
    model.fit((features - means) / deviations, is_out_of_set)
    weights = model.coef_[0] / deviations
    return weights, float(model.intercept_[0] - means @ weights)


def _add_bias(weights: Vector, bias: float) -> Vector:
    return np.concatenate([weights[:-2], weights[-2:] + bias])


@component
class OutOfSetDetector:
    """Binary logistic regression: a language of the model against any other language."""

    weights: Vector
    use_absolute_scores: bool = False

    @classmethod
    def fit(cls, scores: Matrix, fused: Matrix, durations: Vector, labels: Indices) -> Self:
        """Fit on held-out scores of at least MIN_LANGUAGE_COUNT languages."""
        features, is_out_of_set = _build_training_data(scores, fused, durations, labels, True)
        return cls(_add_bias(*_fit_logistic_regression(features, is_out_of_set)), use_absolute_scores=True)

    def adapt_to_sample(self, scores: Matrix, fused: Matrix, durations: Vector, labels: Indices) -> Self:
        """Recalibrate the output by a scale and a bias, on a small sample whose labels may be OUT_OF_SET."""
        features, is_out_of_set = _build_training_data(
            scores, fused, durations, labels, self.use_absolute_scores
        )
        llrs = features @ self.weights
        # A zero-shot model's detector is constant, and a scale would be fitted to its rounding errors.
        if np.count_nonzero(~is_out_of_set) < _MIN_ADAPTATION_SEGMENTS or np.allclose(llrs, llrs[0]):
            return self
        (scale,), bias = _fit_logistic_regression(llrs[:, None], is_out_of_set)
        return replace(self, weights=_add_bias(scale * self.weights, bias)) if scale > 0 else self

    def append_members(self, member_count: int) -> Self:
        """Return a detector that takes the scores of `member_count` further members, with zero weights."""
        rows = self.weights.reshape(-1, 2)  # one per column of `_compute_features`
        margin_index = (len(rows) - 2) // (2 if self.use_absolute_scores else 1)
        indices = [margin_index, len(rows) - 1] if self.use_absolute_scores else [margin_index]
        return replace(self, weights=np.insert(rows, np.repeat(indices, member_count), 0, axis=0).ravel())

    def compute_llrs(self, scores: Matrix, fused: Matrix, durations: Vector) -> Vector:
        """Return log p(speech | unknown language) - log p(speech | a language of the model)."""
        return np.asarray(
            _compute_features(scores, fused, durations, self.use_absolute_scores) @ self.weights
        )


def compute_out_of_set_weight(is_candidate: Mask) -> float:
    """Return the prior weight of the out-of-set class, where each language of the model weighs 1.

    The class consists of unknown languages, at NIST's prior, and of the languages that are not candidates.
    """
    unknown_weight = len(is_candidate) * OUT_OF_SET_PRIOR / (1 - OUT_OF_SET_PRIOR)
    return float(unknown_weight + np.count_nonzero(~is_candidate))


def append_out_of_set_class(fused: Matrix, unknown_llrs: Vector, is_candidate: Mask) -> Matrix:
    """Return log-likelihoods [segment_count, candidate_count + 1], with the out-of-set class last."""
    log_likelihoods = compute_log_softmax(fused)
    weighted_unknown = unknown_llrs + np.log(OUT_OF_SET_PRIOR / (1 - OUT_OF_SET_PRIOR))
    mixture = np.logaddexp.reduce(
        np.column_stack([weighted_unknown, log_likelihoods[:, ~is_candidate]]), axis=1
    )
    out_of_set = mixture - np.log(compute_out_of_set_weight(is_candidate))
    return np.column_stack([log_likelihoods[:, is_candidate], out_of_set])
