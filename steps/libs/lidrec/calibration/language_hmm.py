"""A hidden Markov model of language changes over the consecutive windows of a recording."""

import itertools
from collections.abc import Sequence
from typing import Self

import numpy as np

from lidrec.metrics import compute_log_softmax
from lidrec.utils.arrays import Indices, Matrix, Vector, component

_MIN_LIKELIHOOD = 1e-30
_SWITCH_COSTS = (5.0, 4.0, 3.0, 2.0, 6.0, 8.0)  # nats
_LIKELIHOOD_SCALES = (1.0, 0.8, 0.6, 0.45)
# The simulated recordings that choose among those values.
_RECORDING_COUNT = 60
_WINDOWS_PER_RECORDING = 30
_MAX_WINDOWS_PER_TURN = 8
_MAX_WINDOW_SECONDS = 6.0


def compute_state_posteriors(log_likelihoods: Matrix, switch_costs: Vector, log_priors: Vector) -> Matrix:
    """Run the forward-backward algorithm on `log_likelihoods` [window_count, ..., language_count].

    On entering window t, the language is redrawn from the priors. With flat priors, a change to any one other
    language is `switch_costs[t]` nats less probable than no change.
    """
    likelihoods = np.exp(compute_log_softmax(log_likelihoods)) + _MIN_LIKELIHOOD
    priors = np.exp(compute_log_softmax(log_priors))
    switch_weights = np.exp(-switch_costs)
    redraw_probabilities = len(priors) * switch_weights / (1 + (len(priors) - 1) * switch_weights)

    def normalize_rows(values: Matrix) -> Matrix:
        return np.asarray(values / values.sum(axis=-1, keepdims=True))

    forward = np.ones_like(likelihoods) * priors
    backward = np.ones_like(likelihoods)
    for index in range(1, len(likelihoods)):
        filtered = normalize_rows(forward[index - 1] * likelihoods[index - 1])
        forward[index] = filtered + redraw_probabilities[index] * (priors - filtered)
    for index in range(len(likelihoods) - 1, 0, -1):
        evidence = normalize_rows(backward[index] * likelihoods[index])
        backward[index - 1] = evidence + redraw_probabilities[index] * (
            (evidence @ priors)[..., None] - evidence
        )
    return normalize_rows(forward * likelihoods * backward)


def _simulate_recordings(rows_by_speaker: Sequence[Indices], rng: np.random.Generator) -> Indices:
    """Return rows [window, recording]. A turn is up to _MAX_WINDOWS_PER_TURN segments of one speaker."""
    window_count = _RECORDING_COUNT * _WINDOWS_PER_RECORDING
    rows: list[int] = []
    while len(rows) < window_count:
        speaker_rows = rows_by_speaker[int(rng.integers(len(rows_by_speaker)))]
        rows.extend(rng.permutation(speaker_rows)[: rng.integers(1, _MAX_WINDOWS_PER_TURN + 1)])
    return np.reshape(rows[:window_count], (_RECORDING_COUNT, _WINDOWS_PER_RECORDING)).T


@component
class LanguageHmm:
    """One state per language. `likelihood_scale` accounts for the correlation of one speaker's errors."""

    switch_cost: float = _SWITCH_COSTS[0]
    likelihood_scale: float = _LIKELIHOOD_SCALES[0]

    @classmethod
    def fit(
        cls, log_likelihoods: Matrix, durations: Vector, labels: Indices, speakers: Indices, seed: int
    ) -> Self:
        """Choose the parameters of least cross-entropy on recordings simulated from held-out segments.

        `log_likelihoods` is [segment_count, language_count], and calibrated.
        """
        short_rows = np.flatnonzero(durations <= _MAX_WINDOW_SECONDS)
        if len(short_rows) < _WINDOWS_PER_RECORDING:
            return cls()
        turn_keys = speakers[short_rows] * log_likelihoods.shape[1] + labels[short_rows]
        order = np.argsort(turn_keys, kind="stable")
        rows_by_speaker = np.split(short_rows[order], np.flatnonzero(np.diff(turn_keys[order])) + 1)
        rows = _simulate_recordings(rows_by_speaker, np.random.default_rng(seed))

        flat_priors = np.zeros(log_likelihoods.shape[1])

        def compute_loss(candidate: Self) -> float:
            posteriors = candidate.compute_posteriors(log_likelihoods[rows], np.zeros(len(rows)), flat_priors)
            return float(-np.log(np.take_along_axis(posteriors, labels[rows][..., None], axis=-1)).mean())

        candidates = itertools.starmap(cls, itertools.product(_SWITCH_COSTS, _LIKELIHOOD_SCALES))
        return min(candidates, key=compute_loss)

    def compute_posteriors(
        self, log_likelihoods: Matrix, extra_switch_costs: Vector, log_priors: Vector
    ) -> Matrix:
        """Return each window's language posteriors, given all windows [window_count, ..., language_count]."""
        switch_costs = self.switch_cost + extra_switch_costs
        return compute_state_posteriors(self.likelihood_scale * log_likelihoods, switch_costs, log_priors)
