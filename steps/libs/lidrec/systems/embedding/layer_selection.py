"""Selecting the encoder layer whose frames are stored, by cross-validating a small GMM-SVM on each."""

import logging
from collections.abc import Mapping, Sequence

import numpy as np

from lidrec.classifiers.linear_fusion import LinearFusion, compute_cross_entropies
from lidrec.classifiers.linear_svm import LinearSvm
from lidrec.features.frame_transforms import FrameWhitening
from lidrec.gmm import ubm_training
from lidrec.gmm.posteriors import PosteriorEstimator
from lidrec.gmm.supervector import SupervectorExtractor
from lidrec.gmm.ubm import Ubm
from lidrec.model_selection.cross_validation import compute_held_out_scores, select_candidate
from lidrec.model_selection.training_set import TrainingSet
from lidrec.systems.embedding.backend_training import fit_lda
from lidrec.systems.embedding.transform_training import normalize_windows
from lidrec.utils.arrays import Matrix, Vector
from lidrec.utils.threads import map_in_threads

logger = logging.getLogger(__name__)

_GAUSSIAN_COUNT = 32
_RELEVANCE_FACTOR = 2.0


def _compute_gmm_svm_scores(
    segment_frames: Sequence[Matrix], training_set: TrainingSet, posterior_scale: float, seed: int
) -> Matrix:
    """Return held-out scores, given the normalized frames [frame_count, dim] of each `training_set` row."""
    rng = np.random.default_rng(seed)
    frames = np.concatenate(segment_frames)
    frames = frames[
        rng.permutation(len(frames))[: ubm_training.get_initialization_frame_count(_GAUSSIAN_COUNT)]
    ]
    initial_gmm = ubm_training.initialize_by_splitting(frames, _GAUSSIAN_COUNT, rng).gmm
    estimators = (PosteriorEstimator(initial_gmm, posterior_scale=posterior_scale),)
    gmm = ubm_training.estimate_gmm(ubm_training.accumulate_moments(estimators, frames))
    extractor = SupervectorExtractor(
        Ubm(gmm, estimators, has_second_order=False), _RELEVANCE_FACTOR, normalize_length=True
    )
    supervectors = [
        extractor.extract_vector(extractor.accumulate_statistics(rows)) for rows in segment_frames
    ]
    return compute_held_out_scores(LinearSvm.fit, np.array(supervectors), training_set, seed)


def _compute_fused_losses(system_scores: Sequence[Matrix], training_set: TrainingSet) -> Vector:
    """Fuse the systems' held-out scores, and return each row's cross-entropy in bits."""
    scores = np.array(system_scores)
    durations = training_set.speech_durations[training_set.held_out]
    labels = training_set.labels[training_set.held_out]
    log_likelihoods = LinearFusion.fit(scores, durations, labels).decision_function(scores, durations)
    return np.asarray(compute_cross_entropies(log_likelihoods, labels) / np.log(2))


def select_frame_layer(
    windows_by_layer: Mapping[int, Sequence[Matrix]],
    whitenings: Mapping[int, FrameWhitening],
    decoder_states: Matrix | None,
    sample: TrainingSet,
    posterior_scale: float,
    seed: int,
) -> int:
    """Return the first key of `windows_by_layer`, unless another is significantly better.

    Each layer has the states [frame_count, state_dim] of one window per row of `sample`. With
    `decoder_states` [row_count, state_dim], a layer is rated in fusion with them: the layer that is best
    alone is usually a late one, which repeats the decoder's errors.
    """
    layers = list(windows_by_layer)
    if len(layers) == 1 or not sample.held_out.any():
        return layers[0]
    other_scores = []
    if decoder_states is not None:
        other_scores.append(compute_held_out_scores(fit_lda, decoder_states, sample, seed))

    def compute_losses(layer: int) -> Vector:
        frames = normalize_windows(windows_by_layer[layer], whitenings[layer])
        scores = _compute_gmm_svm_scores(frames, sample, posterior_scale, seed)
        return _compute_fused_losses([scores, *other_scores], sample)

    losses = dict(zip(layers, map_in_threads(compute_losses, layers), strict=True))
    figures = ", ".join(f"{layer}: {losses[layer].mean():.2f}" for layer in sorted(layers))
    logger.info("Held-out cross-entropy in bits, by layer: %s", figures)
    labels, speakers = sample.labels[sample.held_out], sample.speakers[sample.held_out]
    return layers[select_candidate(list(losses.values()), labels, speakers)]
