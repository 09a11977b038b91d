"""Transforms of an encoder's states: whitening, CMVN, mixing layers, and soft tokenization."""

from collections.abc import Sequence

import numpy as np

from lidrec.utils.arrays import Matrix, Vector, component


def standardize_frames(frames: Matrix) -> Matrix:
    """Give each dimension of `frames` [frame_count, dim] zero mean and unit variance."""
    return np.asarray((frames - frames.mean(axis=0)) / (frames.std(axis=0) + np.float32(1e-3)))


def compute_layer_mean(layer_states: Sequence[Matrix], layers: Sequence[int]) -> Matrix:
    """Return the mean [frame_count, state_dim] of the states of `layers`, which are counted from 1."""
    return np.asarray(np.mean([layer_states[layer - 1] for layer in layers], axis=0))


@component
class FrameWhitening:
    projection: Matrix  # [state_dim, feature_dim]
    position_offsets: Matrix | None = None  # [position_count, feature_dim]: the projected effect of position

    def transform_states(self, states: Matrix) -> Matrix:
        """Map the `states` [frame_count, state_dim] of one window to [frame_count, feature_dim]."""
        frames = states @ self.projection
        if self.position_offsets is not None:
            frames -= self.position_offsets[: len(frames)]
        return np.asarray(frames)


@component
class FrameTokenizer:
    """Assigns frames softly to k-means centroids, which stand in for phones."""

    centroids: Matrix  # [token_count, feature_dim]
    posterior_scale: float  # of the log-likelihoods under unit variance
    bigram_lag: int  # frames between the two tokens of a bigram

    def count_bigrams(self, frames: Matrix) -> Vector:
        """Return the expected counts [token_count * token_count] in one window, by first and second token."""
        log_likelihoods = frames @ self.centroids.T - np.square(self.centroids).sum(axis=1) / 2
        weights = np.exp(
            self.posterior_scale * (log_likelihoods - log_likelihoods.max(axis=1, keepdims=True))
        )
        posteriors = weights / weights.sum(axis=1, keepdims=True)
        return np.ravel(posteriors[: -self.bigram_lag].T @ posteriors[self.bigram_lag :])


@component
class LayerMixture:
    """The mean of several layers' states, after whitening and CMVN, and the tokenizer of those frames."""

    layers: tuple[int, ...]  # counted from 1
    whitening: FrameWhitening
    tokenizer: FrameTokenizer

    def compute_frames(self, layer_states: Sequence[Matrix]) -> Matrix:
        """Return the frames [frame_count, feature_dim] of one window."""
        return standardize_frames(
            self.whitening.transform_states(compute_layer_mean(layer_states, self.layers))
        )
