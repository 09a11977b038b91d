"""The front end of `xvector`: compressed mel filterbank energies, with pitch and voicing."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from lidrec.features.cepstra import compress_energies
from lidrec.features.cmvn import apply_cmvn
from lidrec.features.filterbank import MelFilterbank
from lidrec.features.pitch import track_pitch
from lidrec.systems.parts import implements_frontend
from lidrec.utils.arrays import Mask, Matrix, Vector, component

_LOW_FREQ = 100.0  # Hz
_NYQUIST_MARGIN = 200.0  # Hz; resampling attenuates this band
_COMPRESSION_EXPONENT = 0.13


@implements_frontend
@component
class FilterbankFrontend:
    """A frame has `num_mel_bins` energies, then pitch and voicing. Short pauses are kept."""

    sample_rate: int
    num_mel_bins: int

    frame_shift_seconds: ClassVar[float] = 0.01
    table_names: ClassVar[tuple[str, ...]] = ("feats", "vad")
    base_gaussian_count: ClassVar[int] = 256

    @property
    def short_context_dim(self) -> int:
        return self.num_mel_bins + 2

    def _compute_chunk_tables(self, samples: Vector) -> dict[str, Matrix]:
        high_freq = self.sample_rate / 2 - _NYQUIST_MARGIN
        filterbank = MelFilterbank(self.sample_rate, self.num_mel_bins, _LOW_FREQ, high_freq)
        samples = filterbank.pad_to_one_frame(samples)
        energies = compress_energies(filterbank.compute_floored_energies(samples), _COMPRESSION_EXPONENT).T
        features = np.hstack([energies, track_pitch(samples, self.sample_rate, len(energies)).features])
        return {"feats": features, "vad": np.ones(len(features), bool)}

    def compute_tables(self, chunks: Sequence[Vector]) -> list[dict[str, Matrix]]:
        return [self._compute_chunk_tables(samples) for samples in chunks]

    def compute_frames(self, static_features: Matrix, is_speech: Mask) -> Matrix:
        frames = np.array(static_features, order="C")
        apply_cmvn(frames, is_speech, True)
        return frames
