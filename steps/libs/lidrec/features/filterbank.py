"""Mel filterbank energies by Kaldi's conventions: 25 ms every 10 ms, pre-emphasis and the Povey window.

Framing, the FFT and the filters are fused in one kernel that transforms 64 frames side by side. The same
computation with scipy.fft and a matrix product, which the tests keep as a reference, is four times slower.
"""

from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

from lidrec.utils.arrays import Indices, Matrix, Vector
from lidrec.utils.jit import compile_inline, compile_kernel

_LANE_COUNT = 64  # frames per batch; the innermost loops run over them, so they vectorize
_PREEMPHASIS = np.float32(0.97)
_INT16_SCALE = 32768  # Kaldi's samples are on the scale of 16-bit integers
# Relative to the mean energy: digital silence has no logarithm, and an absolute floor would make the features
# depend on the level.
_RELATIVE_ENERGY_FLOOR = 1e-6
_WARP_KNEE = 0.7  # of the Nyquist frequency; the warp is linear below it


class _FilterbankTables(NamedTuple):
    """A real FFT of 2 * n points is computed as a complex FFT of n points. n is the length of `cosines`."""

    window: Vector
    cosines: Vector  # the twiddle factors exp(-iπk / n)
    sines: Vector
    bit_reversal: Indices
    lower_bins: Indices  # for each frequency, the lower of the two filters that contain it
    weights: Matrix  # [n, 2]: the frequency's weight in those two filters


def _convert_to_mel(frequencies: Vector | float) -> Vector:
    return np.asarray(1127 * np.log1p(frequencies / 700))


@compile_inline
def _load_frames(
    samples: Vector, window: Vector, bit_reversal: Indices, shifts: Matrix, points: Matrix
) -> None:
    """Remove DC, pre-emphasize and window. Even samples become real parts, and odd ones imaginary parts.

    `shifts` is scratch space for the transposed samples: column c holds the samples of frame shift c.
    """
    frame_shift, frame_length, point_count = len(shifts), len(window), len(bit_reversal)
    for column in range(_LANE_COUNT + 2):
        source = samples[column * frame_shift : (column + 1) * frame_shift]
        for n in range(len(source)):
            shifts[n, column] = source[n]
    offsets = np.zeros(_LANE_COUNT, np.float32)
    offset_weight = np.float32((1 - _PREEMPHASIS) / frame_length)
    for n in range(frame_length):
        current = shifts[n % frame_shift, n // frame_shift :]
        for lane in range(_LANE_COUNT):
            offsets[lane] += current[lane] * offset_weight
    for n in range(2 * point_count):
        target = points[bit_reversal[n // 2] + n % 2 * point_count]
        if n == 0 or n >= frame_length:  # the window starts at zero
            for lane in range(_LANE_COUNT):
                target[lane] = 0
        else:
            current = shifts[n % frame_shift, n // frame_shift :]
            previous = shifts[(n - 1) % frame_shift, (n - 1) // frame_shift :]
            weight = window[n]
            for lane in range(_LANE_COUNT):
                target[lane] = weight * (current[lane] - _PREEMPHASIS * previous[lane] - offsets[lane])


@compile_inline
def _compute_fft(points: Matrix, cosines: Vector, sines: Vector) -> None:
    """Radix-2 FFT in place, of input in bit-reversed order. The real rows precede the imaginary rows."""
    point_count = len(cosines)
    span = 1
    while span < point_count:
        twiddle_step = point_count // span
        for start in range(0, point_count, 2 * span):
            for k in range(span):
                cosine, sine = cosines[k * twiddle_step], sines[k * twiddle_step]
                top, bottom = start + k, start + k + span
                top_real, top_imag = points[top], points[top + point_count]
                bottom_real, bottom_imag = points[bottom], points[bottom + point_count]
                for lane in range(_LANE_COUNT):
                    rotated_real = cosine * bottom_real[lane] - sine * bottom_imag[lane]
                    rotated_imag = cosine * bottom_imag[lane] + sine * bottom_real[lane]
                    real, imag = top_real[lane], top_imag[lane]
                    top_real[lane], top_imag[lane] = real + rotated_real, imag + rotated_imag
                    bottom_real[lane], bottom_imag[lane] = real - rotated_real, imag - rotated_imag
        span *= 2


@compile_inline
def _accumulate_energies(
    points: Matrix,
    cosines: Vector,
    sines: Vector,
    lower_bins: Indices,
    weights: Matrix,
    energies: Matrix,
    start: int,
) -> None:
    """Unpack the real FFT, and add its power spectrum to `energies` from frame `start` on."""
    point_count = len(cosines)
    for k in range(point_count):
        mirror = (point_count - k) % point_count
        direct_real, direct_imag = points[k], points[k + point_count]
        mirror_real, mirror_imag = points[mirror], points[mirror + point_count]
        lower_energies, upper_energies = energies[lower_bins[k], start:], energies[lower_bins[k] + 1, start:]
        cosine, sine = cosines[k], sines[k]
        lower_weight, upper_weight = weights[k, 0], weights[k, 1]
        for lane in range(_LANE_COUNT):
            odd_real = direct_imag[lane] + mirror_imag[lane]
            odd_imag = mirror_real[lane] - direct_real[lane]
            real = direct_real[lane] + mirror_real[lane] + cosine * odd_real - sine * odd_imag
            imag = direct_imag[lane] - mirror_imag[lane] + cosine * odd_imag + sine * odd_real
            power = real * real + imag * imag
            lower_energies[lane] += lower_weight * power
            upper_energies[lane] += upper_weight * power


@compile_kernel
def _compute_energies(
    samples: Vector,
    frame_count: int,
    frame_shift: int,
    bin_count: int,
    window: Vector,
    cosines: Vector,
    sines: Vector,
    bit_reversal: Indices,
    lower_bins: Indices,
    weights: Matrix,
) -> Matrix:
    batch_count = -(-frame_count // _LANE_COUNT)
    energies = np.zeros((bin_count, batch_count * _LANE_COUNT), np.float32)
    shifts = np.zeros((frame_shift, _LANE_COUNT + 16), np.float32)
    points = np.empty((2 * len(cosines), _LANE_COUNT), np.float32)
    for start in range(0, frame_count, _LANE_COUNT):
        _load_frames(samples[start * frame_shift :], window, bit_reversal, shifts, points)
        _compute_fft(points, cosines, sines)
        _accumulate_energies(points, cosines, sines, lower_bins, weights, energies, start)
    return energies


@dataclass(frozen=True)
class MelFilterbank:
    """`bin_count` triangular filters, equally spaced in mel from `low_freq` to `high_freq` Hz.

    Frequencies are first divided by `warp_factor`, piecewise linearly so that the Nyquist frequency stays.
    """

    sample_rate: int
    bin_count: int
    low_freq: float
    high_freq: float
    warp_factor: float = 1.0

    @property
    def frame_length(self) -> int:
        return self.sample_rate * 25 // 1000

    @property
    def frame_shift(self) -> int:
        return self.sample_rate // 100

    @property
    def mel_edges(self) -> Vector:
        """The filters' centers in mel, between the lower and the upper edge: [bin_count + 2]."""
        return np.linspace(
            _convert_to_mel(self.low_freq), _convert_to_mel(self.high_freq), self.bin_count + 2
        )

    @property
    def center_frequencies(self) -> Vector:
        """In Hz."""
        return 700 * np.expm1(self.mel_edges[1:-1] / 1127)

    def count_frames(self, sample_count: int) -> int:
        return max((sample_count - self.frame_length) // self.frame_shift + 1, 0)

    def compute_energies(self, samples: Vector) -> Matrix:
        """Return the energies [bin_count, frame_count] of `samples` in [-1, 1], on Kaldi's 16-bit scale."""
        frame_count = self.count_frames(len(samples))
        samples = np.ascontiguousarray(samples, np.float32)
        energies = _compute_energies(
            samples, frame_count, self.frame_shift, self.bin_count, *_build_tables(self)
        )
        return energies[:, :frame_count]

    def compute_floored_energies(self, samples: Vector) -> Matrix:
        """Like `compute_energies`, with a floor that is proportional to the mean energy."""
        energies = self.compute_energies(samples)
        energies += _RELATIVE_ENERGY_FLOOR * energies.mean()
        return energies

    def pad_to_one_frame(self, samples: Vector) -> Vector:
        """Return `samples`, followed by zeros if they are shorter than one frame."""
        missing_count = self.frame_length - len(samples)
        return np.pad(samples, (0, missing_count)) if missing_count > 0 else samples


@cache
def _build_tables(filterbank: MelFilterbank) -> _FilterbankTables:
    bit_count = (filterbank.frame_length - 1).bit_length() - 1
    point_count = 2**bit_count
    fractions = np.arange(point_count) / point_count
    mel_edges = filterbank.mel_edges
    knee = _WARP_KNEE * min(filterbank.warp_factor, 1)
    warped_fractions = np.interp(fractions, [0, knee, 1], [0, knee / filterbank.warp_factor, 1])
    mels = _convert_to_mel(warped_fractions * filterbank.sample_rate / 2)
    positions = (mels - mel_edges[0]) / (mel_edges[1] - mel_edges[0]) - 1  # in bins
    lower_bins = np.clip(np.floor(positions), 0, filterbank.bin_count - 2).astype(np.int64)
    weights = np.maximum(1 - np.abs(positions[:, None] - lower_bins[:, None] - [0, 1]), 0)
    return _FilterbankTables(
        window=(_INT16_SCALE * np.hanning(filterbank.frame_length) ** 0.85).astype(np.float32),
        cosines=np.cos(np.pi * fractions).astype(np.float32),
        sines=-np.sin(np.pi * fractions).astype(np.float32),
        bit_reversal=np.array([int(f"{index:0{bit_count}b}"[::-1], 2) for index in range(point_count)]),
        lower_bins=lower_bins,
        weights=(weights / 4).astype(np.float32),  # unpacking leaves the spectrum doubled
    )
