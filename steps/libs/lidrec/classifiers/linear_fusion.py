"""Score calibration and fusion by multiclass logistic regression.

Throughout, `scores` is [system_count, segment_count, language_count], and `durations` holds each segment's
speech duration in seconds.
"""

import logging
from typing import Self

import numpy as np
lazy from scipy.optimize import minimize

from lidrec.metrics import compute_class_weights, compute_log_softmax
from lidrec.utils.arrays import Indices, Matrix, Vector, component

logger = logging.getLogger(__name__)

_MIDPOINT_SECONDS = 6.0  # the duration at which both scales of a system weigh the same
_MIN_SCALE = 1e-6
# Precisions of Gaussian priors, in units of segments.
_OFFSET_PRECISION = 10.0
_SCALE_DIFFERENCE_PRECISION = 0.2
_ADAPTED_SCALE_PRECISION = 5.0


def compute_duration_weights(durations: Vector) -> Matrix:
    """Return the weights [segment_count, 2] of the parameters for short and for long segments.

    They are bounded, so a duration that training never saw cannot give an extreme scale.
    """
    long_weights = durations / (durations + _MIDPOINT_SECONDS)
    return np.column_stack([1 - long_weights, long_weights])


def compute_cross_entropies(log_likelihoods: Matrix, labels: Indices) -> Vector:
    """Return each segment's cross-entropy under a flat prior, in nats."""
    return np.asarray(-compute_log_softmax(log_likelihoods)[np.arange(len(labels)), labels])


@component
class LinearFusion:
    """One offset per language and, per system, a scale that is interpolated by speech duration.

    Scales are non-negative: an unhelpful system is disabled, never inverted.
    """

    scales: Matrix  # [system_count, 2]: for the shortest and for the longest segments
    offsets: Vector  # [language_count]

    @classmethod
    def fit(
        cls,
        scores: Matrix,
        durations: Vector,
        labels: Indices,
        prior: Self | None = None,
        tied_system_count: int = 0,
    ) -> Self:
        """Fit on held-out `scores`, with all languages weighted equally.

        With `prior`, this is MAP adaptation of that fusion, for a small sample that may lack languages.
        The first `tied_system_count` systems get the same scale for every duration.
        """
        system_count, segment_count, language_count = scores.shape
        standardized = scores - scores.mean(axis=2, keepdims=True, dtype=np.float64)
        deviations = np.maximum(standardized.std(axis=(1, 2)), 1e-9)[:, None]
        standardized /= deviations[..., None]
        duration_weights = compute_duration_weights(durations)
        segment_weights = compute_class_weights(labels)
        # Label smoothing by one segment keeps the scales finite on separable data.
        targets = (np.eye(language_count)[labels] * segment_count + 1 / language_count) / (segment_count + 1)
        # The targets enter the objective linearly, so their sums are computed once.
        target_scores = np.vecdot(standardized, targets) * segment_weights @ duration_weights
        target_counts = segment_weights @ targets
        del targets
        is_present = np.bincount(labels, minlength=language_count) > 0

        prior_scales = prior.scales * deviations if prior else np.full((system_count, 2), 1 / system_count)
        prior_offsets = prior.offsets if prior else np.zeros(language_count)
        scale_precision = _ADAPTED_SCALE_PRECISION if prior else 0.0

        def center_offsets(values: Vector) -> Vector:
            """Absent languages keep their offsets; present ones must not gain on them as a group."""
            return np.where(is_present, values - values[is_present].mean(), 0)

        def tie_scales(values: Matrix) -> Matrix:
            is_tied = np.arange(system_count)[:, None] < tied_system_count
            return np.where(is_tied, values.mean(axis=1, keepdims=True), values)

        def unpack_parameters(parameters: Vector) -> tuple[Matrix, Vector]:
            scales, offset_changes = np.split(parameters, [2 * system_count])
            return tie_scales(scales.reshape(system_count, 2)), center_offsets(offset_changes)

        def compute_objective(parameters: Vector) -> tuple[float, Vector]:
            scales, offset_changes = unpack_parameters(parameters)
            offsets = prior_offsets + offset_changes
            # The fused scores become likelihoods in place, since passes over them take most of the time.
            likelihoods = np.einsum("sn,snl->nl", scales @ duration_weights.T, standardized)
            likelihoods += offsets
            maxima = likelihoods.max(axis=1)
            likelihoods -= maxima[:, None]
            totals = np.exp(likelihoods, out=likelihoods) @ np.ones(language_count)
            posterior_weights = segment_weights / totals
            cross_entropy = segment_weights @ (maxima + np.log(totals))
            cross_entropy -= (scales * target_scores).sum() + offsets @ target_counts
            scale_changes = scales - prior_scales
            differences = scale_changes[:, :1] - scale_changes[:, 1:]

            penalty = _OFFSET_PRECISION * offset_changes @ offset_changes
            penalty += _SCALE_DIFFERENCE_PRECISION * (differences**2).sum()
            penalty += scale_precision * (scale_changes**2).sum()
            objective = penalty / (2 * segment_count) + cross_entropy

            scale_penalty_gradient = _SCALE_DIFFERENCE_PRECISION * differences * [1, -1]
            scale_penalty_gradient += scale_precision * scale_changes
            scale_gradient = np.vecdot(standardized, likelihoods) * posterior_weights @ duration_weights
            scale_gradient -= target_scores
            scale_gradient = tie_scales(scale_gradient + scale_penalty_gradient / segment_count)
            offset_gradient = posterior_weights @ likelihoods - target_counts
            offset_gradient += _OFFSET_PRECISION * offset_changes / segment_count
            return float(objective), np.concatenate([scale_gradient.ravel(), center_offsets(offset_gradient)])

        solution = minimize(
            compute_objective,
            np.concatenate([prior_scales.ravel(), np.zeros(language_count)]),
            jac=True,
            method="L-BFGS-B",
            bounds=[(_MIN_SCALE, None)] * (2 * system_count) + [(None, None)] * language_count,
            options={"ftol": 1e-8},
        )
        if not solution.success:
            logger.warning("Calibration on %d segments did not converge: %s", segment_count, solution.message)
        scales, offset_changes = unpack_parameters(solution.x)
        return cls(scales / deviations, prior_offsets + offset_changes)

    def append_systems(self, scores: Matrix, durations: Vector, labels: Indices) -> Self:
        """Add systems that have held-out scores on few segments. In `scores`, they follow this fusion's.

        This fusion's output is one input of a second fusion, with a single scale. So the ratios of its
        scales, which were fitted on more segments, are kept.
        """
        base_scores, new_scores = np.split(scores, [len(self.scales)])
        inputs = np.concatenate([self.decision_function(base_scores, durations)[None], new_scores])
        second = self.fit(inputs, durations, labels, tied_system_count=1)
        scale = second.scales[0, 0]
        scales = np.vstack([scale * self.scales, second.scales[1:]])
        return type(self)(scales, scale * self.offsets + second.offsets)

    def decision_function(self, scores: Matrix, durations: Vector) -> Matrix:
        """Return log-likelihoods [segment_count, language_count], up to a constant per segment."""
        scales = self.scales @ compute_duration_weights(durations).T
        return np.asarray(np.einsum("sn,snl->nl", scales, scores) + self.offsets)
