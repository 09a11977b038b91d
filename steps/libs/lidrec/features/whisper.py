"""Whisper as a stored component: its weights, its log-mel input, and the choice of its device."""

import dataclasses
from functools import cached_property
from typing import Any

import numpy as np

from lidrec.features.encoder_network import (
    LOADING_LOCK,
    SAMPLE_RATE,
    EmulatedPadding,
    EncoderStates,
    get_stored_fields,
    remove_later_layers,
)
from lidrec.utils.arrays import Matrix, Vector, component
lazy from lidrec.features.operators import CpuOperators, Operators
lazy from lidrec.features.pytorch import TorchOperators, is_gpu_available, is_gpu_software_installed
lazy from lidrec.features.whisper_forward import WhisperForwardPass

_FFT_SIZE = 400
_MEL_FRAME_SHIFT = 160  # samples
_DYNAMIC_RANGE = 8  # in log10 of power
_HANN_WINDOW = np.hanning(_FFT_SIZE + 1)[:-1].astype(np.float32)


def compute_mel_filters(bin_count: int) -> Matrix:
    """Return Whisper's filters [bin_count, _FFT_SIZE / 2 + 1]: triangles of unit area on Slaney's mel scale.

    That scale is linear up to 1 kHz, which is 15 mels, and then adds 27 mels for each factor of 6.4.
    """
    max_mel = 15 + 27 * np.log(SAMPLE_RATE / 2 / 1000) / np.log(6.4)
    mels = np.linspace(0, max_mel, bin_count + 2)
    edges_hz = 1000 * np.where(mels < 15, mels / 15, 6.4 ** ((mels - 15) / 27))
    frequencies = np.fft.rfftfreq(_FFT_SIZE, 1 / SAMPLE_RATE)
    filters = [
        np.interp(frequencies, (low, center, high), (0, 2 / (high - low), 0))
        for low, center, high in np.lib.stride_tricks.sliding_window_view(edges_hz, 3)
    ]
    return np.array(filters, np.float32)


def compute_log_mel(samples: Vector, mel_filters: Matrix) -> Matrix:
    """Return Whisper's input [frame_count, bin_count], at 100 frames per second, without padding to 30 s."""
    padded = np.pad(samples, _FFT_SIZE // 2, "reflect")
    frames = np.lib.stride_tricks.sliding_window_view(padded, _FFT_SIZE)[::_MEL_FRAME_SHIFT][:-1]
    spectra = np.fft.rfft(frames * _HANN_WINDOW)
    log_energies = np.log10(np.maximum((spectra.real**2 + spectra.imag**2) @ mel_filters.T, 1e-10))
    return np.asarray((np.maximum(log_energies, log_energies.max() - _DYNAMIC_RANGE) + 4) / 4)


@component
class WhisperNetwork:
    # By transformers' names. Of the decoder, only what its first step needs, with `decoder.start` as that
    # step's input and `decoder.language_embeddings` as the output rows of `languages`.
    weights: dict[str, Matrix]
    head_count: int
    layer_count: int  # of the encoder
    decoder_layer_count: int  # 0: no decoder
    languages: tuple[str, ...] = ()  # the codes of the language tokens
    allow_int16: bool = False  # see int16_matmul
    source: str = ""  # NAME@COMMIT on the hub; empty for a local directory
    padding: EmulatedPadding | None = None

    @property
    def state_dim(self) -> int:
        return len(self.weights["encoder.conv1.bias"])

    @property
    def position_embeddings(self) -> Matrix:
        """The vectors [position_count, state_dim] that are added to the first layer's input."""
        return np.asarray(self.weights["encoder.embed_positions.weight"], np.float32)

    @property
    def language_embeddings(self) -> Matrix:
        """The map [language_count, state_dim] from the decoder's state to the logits of `languages`."""
        return np.asarray(self.weights["decoder.language_embeddings"], np.float32)

    def truncate_layers(self, layer_count: int) -> WhisperNetwork:
        """Return the first `layer_count` encoder layers, without the decoder."""
        weights = remove_later_layers(self.weights, layer_count)
        weights = {name: array for name, array in weights.items() if not name.startswith("decoder.")}
        return dataclasses.replace(
            self, weights=weights, layer_count=layer_count, decoder_layer_count=0, languages=()
        )

    def create_forward_pass(self, operators: Operators) -> WhisperForwardPass:
        return WhisperForwardPass(
            self.weights, self.head_count, self.layer_count, self.decoder_layer_count, operators
        )

    @cached_property
    def _forward_pass(self) -> WhisperForwardPass:
        operators = TorchOperators("cuda") if is_gpu_available() else CpuOperators(self.allow_int16)
        return self.create_forward_pass(operators)

    def _load_forward_pass(self) -> WhisperForwardPass:
        with LOADING_LOCK:
            return self._forward_pass

    def prepare_for_fork(self) -> None:
        if not is_gpu_software_installed():  # a forked process cannot use CUDA once its parent has
            self._load_forward_pass()

    def compute_states(self, samples: Vector) -> EncoderStates:
        """Encode at most 30 s of float32 `samples` at 16 kHz."""
        log_mel = compute_log_mel(samples, self.weights["mel_filters"])
        return self._load_forward_pass()(log_mel, self.padding)

    def __getstate__(self) -> dict[str, Any]:
        return get_stored_fields(self)
