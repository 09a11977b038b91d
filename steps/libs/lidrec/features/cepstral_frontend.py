"""The cepstral front ends: MFCC with shifted deltas, and PLP with deltas."""

from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar, Self

import numpy as np

from lidrec.errors import LidrecError
from lidrec.features.cepstra import LPC_ORDER, compute_mfcc, compute_plp
from lidrec.features.cmvn import apply_cmvn
from lidrec.features.deltas import add_deltas, add_shifted_deltas, apply_rasta_filter
from lidrec.features.energy_vad import threshold_frame_powers
from lidrec.features.filterbank import MelFilterbank
from lidrec.features.pitch import track_pitch
from lidrec.features.vad import FrameBuffer, compute_powers, dilate_mask
from lidrec.systems.parts import implements_frontend
from lidrec.utils.arrays import Mask, Matrix, Vector, component
lazy from lidrec.config.recipe import RecipeConfig

_REFERENCE_PITCH = 140  # Hz; its warp factor is 1
_MAX_PITCH_RATIO = 1.8  # to the reference; a median beyond it is more often an octave error than a voice


def compute_warp_factor(median_pitch: float, exponent: float) -> float:
    """Estimate the ratio of a speaker's formant frequencies to the average ones (Faria, 2003)."""
    pitch_ratio = np.clip(median_pitch / _REFERENCE_PITCH, 1 / _MAX_PITCH_RATIO, _MAX_PITCH_RATIO)
    return float(pitch_ratio**exponent)


@implements_frontend
@component
class CepstralFrontend:
    """The fields have the meanings of the --mfcc options."""

    cepstrum_type: str  # mfcc or plp
    num_ceps: int
    low_freq: float
    high_freq: float
    sdc: tuple[int, ...]  # (d, P, k); empty: deltas and double deltas, and pauses are kept
    norm_vars: bool
    use_rasta: bool = False
    compression_exponent: float = 0
    use_pitch: bool = False
    sample_rate: int = 8000  # a multiple of 100 Hz
    num_mel_bins: int = 23
    vtln_exponent: float = 0

    frame_shift_seconds: ClassVar[float] = 0.01
    table_names: ClassVar[tuple[str, ...]] = ("feats", "vad")
    base_gaussian_count: ClassVar[int] = 256

    @classmethod
    def create_mfcc(cls, settings: RecipeConfig) -> Self:
        config = settings.mfcc
        if config.high_freq > config.sample_rate / 2:
            raise LidrecError(
                f"--mfcc.high-freq is {config.high_freq:g} Hz, above half of --mfcc.sample-rate "
                f"({config.sample_rate} Hz). Lower the first or raise the second."
            )
        if config.num_ceps > config.num_mel_bins:
            raise LidrecError(
                f"--mfcc.num-ceps ({config.num_ceps}) must not exceed "
                f"--mfcc.num-mel-bins ({config.num_mel_bins})."
            )
        return cls(
            cepstrum_type="mfcc",
            num_ceps=config.num_ceps,
            low_freq=config.low_freq,
            high_freq=config.high_freq,
            sdc=config.sdc,
            norm_vars=config.norm_vars,
            use_rasta=config.rasta,
            compression_exponent=config.power,
            use_pitch=config.pitch,
            sample_rate=config.sample_rate,
            num_mel_bins=config.num_mel_bins,
            vtln_exponent=config.vtln if config.pitch else 0,
        )

    @classmethod
    def create_plp(cls, settings: RecipeConfig) -> Self:
        config = settings.plp
        return cls(
            "plp",
            LPC_ORDER + 1,
            config.low_freq,
            config.high_freq,
            sdc=(),
            norm_vars=config.norm_vars,
            vtln_exponent=config.vtln,
        )

    @property
    def short_context_dim(self) -> int:
        """The number of leading dimensions with a short context: the static features and two delta blocks."""
        static_dim = self.num_ceps + (2 if self.use_pitch else 0)
        delta_block_count = min(self.sdc[2], 2) if self.sdc else 2
        return static_dim * (1 + delta_block_count)

    def compute_static_features(self, samples: Vector) -> tuple[Matrix, Mask]:
        """Return the stored features [frame_count, static_dim], and the mask of frames that are not pauses.

        The cepstra are followed by pitch and voicing if `use_pitch` is set.
        """
        filterbank = MelFilterbank(self.sample_rate, self.num_mel_bins, self.low_freq, self.high_freq)
        samples = filterbank.pad_to_one_frame(samples)
        warped_filterbank = filterbank
        if self.use_pitch or self.vtln_exponent:
            pitch = track_pitch(samples, self.sample_rate, filterbank.count_frames(len(samples)))
            warp_factor = compute_warp_factor(pitch.median_pitch, self.vtln_exponent)
            warped_filterbank = replace(filterbank, warp_factor=warp_factor)
        energies = warped_filterbank.compute_floored_energies(samples)
        if self.cepstrum_type == "mfcc":
            static = compute_mfcc(energies, self.num_ceps, self.compression_exponent)
        else:
            static = compute_plp(energies, filterbank)
        if self.use_pitch:
            static = np.hstack([static, pitch.features])
        # The VAD has selected the chunk's speech. Within it, energy finds the short pauses.
        powers = compute_powers(FrameBuffer(filterbank.frame_shift).extract_frames(samples[:, None]))
        is_speech = threshold_frame_powers(powers)[1 : len(static) + 1]  # frame t is centered on shift t + 1
        return static, dilate_mask(is_speech, 1, 1) if is_speech.any() else np.ones(len(static), bool)

    def compute_tables(self, chunks: Sequence[Vector]) -> list[dict[str, Matrix]]:
        return [
            dict(zip(self.table_names, self.compute_static_features(samples), strict=True))
            for samples in chunks
        ]

    def compute_frames(self, static: Matrix, is_speech: Mask) -> Matrix:
        """Apply RASTA, deltas and CMVN to stored features. With SDC, only the speech frames are returned."""
        static = np.array(static)
        if self.use_rasta:
            static[:, : self.num_ceps] = apply_rasta_filter(static[:, : self.num_ceps])
        if self.sdc:
            window, block_shift, block_count = self.sdc
            frames = add_shifted_deltas(static, window, block_shift, block_count, is_speech)
            is_speech = np.ones(len(frames), bool)
        else:
            frames = add_deltas(static)
        apply_cmvn(frames, is_speech, self.norm_vars)
        return frames
