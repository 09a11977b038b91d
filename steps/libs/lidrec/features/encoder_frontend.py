"""The front end of a pretrained encoder: whitened frames, and sums of their states over time."""

import math
from collections.abc import Iterator, Sequence
from typing import ClassVar

import numpy as np

from lidrec.features.encoder_network import FRAME_SHIFT, SAMPLE_RATE, EncoderNetwork, EncoderStates
from lidrec.features.frame_transforms import FrameWhitening, LayerMixture, standardize_frames
from lidrec.systems.parts import implements_frontend
from lidrec.utils.arrays import Mask, Matrix, Vector, component

MOMENTS_TABLE = "moments"
BIGRAMS_TABLE = "bigrams"
COVARIANCE_TABLE = "covariance"

_TARGET_RMS = 0.07
_MIN_SAMPLE_COUNT = SAMPLE_RATE // 10
_MAX_WINDOW_SAMPLES = 29 * SAMPLE_RATE  # Whisper takes 30 s, with the trailing silence


def encode_windows(
    network: EncoderNetwork, samples: Vector, silence_seconds: float
) -> Iterator[EncoderStates]:
    """Normalize a chunk's `samples`, split them into equal windows, and yield each window's states.

    For a decoder, each window ends in `silence_seconds` of silence, at most 1. Those frames are not returned.
    """
    samples = (samples - samples.mean()) * np.float32(_TARGET_RMS / max(samples.std(), 1e-8))
    samples = np.pad(samples, (0, max(_MIN_SAMPLE_COUNT - len(samples), 0)))
    silence_sample_count = round(silence_seconds * SAMPLE_RATE) if network.decoder_layer_count else 0
    for window in np.array_split(samples, math.ceil(len(samples) / _MAX_WINDOW_SAMPLES)):
        states = network.compute_states(np.pad(window, (0, silence_sample_count)))
        speech_frame_count = len(window) // FRAME_SHIFT
        yield states._replace(layers=[layer[:speech_frame_count] for layer in states.layers])


def _compute_moments(states: EncoderStates) -> Vector:
    """Return the frame count, each layer's sums and sums of squares, and frame count * decoder state."""
    frame_count = len(states.layers[0])
    moments = [np.array([frame_count])]
    for layer in states.layers:
        moments += [layer.sum(axis=0), np.einsum("td,td->d", layer, layer)]
    if states.decoder_state is not None:
        moments.append(frame_count * states.decoder_state)
    return np.concatenate(moments, dtype=np.float32)


def _compute_cross_products(frames: Matrix) -> Vector:
    """Return the upper triangle of `frames.T @ frames`. CMVN makes the omitted diagonal constant."""
    return np.asarray((frames.T @ frames)[np.triu_indices(frames.shape[1], 1)])


@implements_frontend
@component
class EncoderFrontend:
    network: EncoderNetwork
    frame_layer: int  # the layer whose states become the frames, counted from 1
    whitening: FrameWhitening
    mixture: LayerMixture | None = None  # the frames of BIGRAMS_TABLE and COVARIANCE_TABLE
    silence_seconds: float = 1.0  # makes Whisper's decoder more accurate; the default is release 0.1's

    sample_rate: ClassVar[int] = SAMPLE_RATE
    frame_shift_seconds: ClassVar[float] = FRAME_SHIFT / SAMPLE_RATE
    base_gaussian_count: ClassVar[int] = 128

    @property
    def table_names(self) -> tuple[str, ...]:
        names = ("feats", "vad", MOMENTS_TABLE)
        return (*names, BIGRAMS_TABLE, COVARIANCE_TABLE) if self.mixture else names

    @property
    def short_context_dim(self) -> int:
        return int(self.whitening.projection.shape[1])

    def _compute_window_sums(self, states: EncoderStates) -> dict[str, Vector]:
        """Return one window's entries in the tables that add up over windows."""
        sums = {MOMENTS_TABLE: _compute_moments(states)}
        if self.mixture:
            frames = self.mixture.compute_frames(states.layers)
            sums[BIGRAMS_TABLE] = self.mixture.tokenizer.count_bigrams(frames)
            sums[COVARIANCE_TABLE] = _compute_cross_products(frames)
        return sums

    def _compute_chunk_tables(self, samples: Vector) -> dict[str, Matrix]:
        features, window_sums = [], []
        for states in encode_windows(self.network, samples, self.silence_seconds):
            features.append(self.whitening.transform_states(states.layers[self.frame_layer - 1]))
            window_sums.append(self._compute_window_sums(states))
        tables = {name: np.sum([sums[name] for sums in window_sums], axis=0) for name in window_sums[0]}
        tables["feats"] = np.concatenate(features)
        tables["vad"] = np.ones(len(tables["feats"]), bool)
        return tables

    def compute_tables(self, chunks: Sequence[Vector]) -> list[dict[str, Matrix]]:
        return [self._compute_chunk_tables(samples) for samples in chunks]

    def compute_frames(self, static_features: Matrix, is_speech: Mask) -> Matrix:
        return standardize_frames(static_features)
