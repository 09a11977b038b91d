"""Fitting the whitening and the tokenizer of an encoder's frames. Neither uses labels.

`windows` holds the states [frame_count, state_dim] of each window of audio, from the window's start.
"""

from collections.abc import Sequence

import numpy as np
lazy from sklearn.cluster import KMeans

from lidrec.features.frame_transforms import FrameTokenizer, FrameWhitening, standardize_frames
from lidrec.utils.arrays import Matrix

_RIDGE_PER_FRAME = 1e-3
_MIN_RELATIVE_VARIANCE = 1e-6
_TOKEN_COUNT = 64
_TOKEN_POSTERIOR_SCALE = 0.3
_BIGRAM_LAG = 3  # 60 ms, about the duration of a phone
_MAX_KMEANS_FRAMES = 30000
_KMEANS_ITERATIONS = 15


def _estimate_position_effects(windows: Sequence[Matrix], position_embeddings: Matrix) -> Matrix:
    """Return what each position adds to a frame's state [position_count, state_dim], by ridge regression."""
    state_dim = position_embeddings.shape[1]
    position_scatter = np.zeros((state_dim, state_dim))
    cross_scatter = np.zeros((state_dim, state_dim))
    for states in windows:
        positions = position_embeddings[: len(states)]
        positions = positions - positions.mean(axis=0)
        position_scatter += positions.T @ positions
        cross_scatter += positions.T @ states.astype(np.float32)
    # Short windows do not determine the slow sinusoids. The prior is that the embedding is merely scaled.
    ridge = _RIDGE_PER_FRAME * sum(map(len, windows)) * np.eye(state_dim)
    prior_scale = cross_scatter.trace() / position_scatter.trace()
    coefficients = np.linalg.solve(position_scatter + ridge, cross_scatter + prior_scale * ridge)
    return np.asarray(position_embeddings @ coefficients, np.float32)


def fit_whitening(windows: Sequence[Matrix], position_embeddings: Matrix | None, dim: int) -> FrameWhitening:
    """Return the `dim` principal axes of the variation within windows, each scaled to unit variance.

    In Whisper's early layers the position embeddings would take most axes, so their effect is removed first.
    """
    effects = (
        None if position_embeddings is None else _estimate_position_effects(windows, position_embeddings)
    )
    state_dim = windows[0].shape[1]
    scatter = np.zeros((state_dim, state_dim))
    for states in windows:
        residuals = states.astype(np.float32)
        if effects is not None:
            residuals -= effects[: len(states)]
        residuals -= residuals.mean(axis=0)
        scatter += residuals.T @ residuals
    variances, axes = np.linalg.eigh(scatter / sum(map(len, windows)))
    variances = np.maximum(variances, _MIN_RELATIVE_VARIANCE * variances[-1])
    projection = np.ascontiguousarray((axes / np.sqrt(variances))[:, ::-1][:, :dim], np.float32)
    return FrameWhitening(projection, None if effects is None else effects @ projection)


def normalize_windows(windows: Sequence[Matrix], whitening: FrameWhitening) -> list[Matrix]:
    """Return each window's frames after `whitening` and CMVN."""
    return [standardize_frames(whitening.transform_states(states.astype(np.float32))) for states in windows]


def fit_tokenizer(window_frames: Sequence[Matrix], seed: int) -> FrameTokenizer:
    """Cluster `window_frames`, the result of `normalize_windows`."""
    frames = np.concatenate(window_frames)
    frames = frames[np.random.default_rng(seed).permutation(len(frames))[:_MAX_KMEANS_FRAMES]]
    token_count = min(_TOKEN_COUNT, len(frames))
    kmeans = KMeans(token_count, n_init=1, max_iter=_KMEANS_ITERATIONS, random_state=seed).fit(frames)
    return FrameTokenizer(kmeans.cluster_centers_, _TOKEN_POSTERIOR_SCALE, _BIGRAM_LAG)
