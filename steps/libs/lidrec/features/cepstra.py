"""MFCC and mel-frequency PLP from filterbank energies, as Kaldi computes them with --use-energy=false."""

from functools import cache

import numpy as np

from lidrec.features.filterbank import MelFilterbank
from lidrec.utils.arrays import Matrix, Vector
from lidrec.utils.jit import compile_kernel

LPC_ORDER = 12

_ENERGY_FLOOR = np.finfo(np.float32).eps
_CEPSTRAL_LIFTER = 22


def _compute_lifter(num_ceps: int) -> Vector:
    angles = np.pi * np.arange(num_ceps) / _CEPSTRAL_LIFTER
    return np.asarray(1 + _CEPSTRAL_LIFTER / 2 * np.sin(angles), np.float32)


@cache
def _build_dct_matrix(bin_count: int, num_ceps: int) -> Matrix:
    """Return the orthonormal DCT-II with liftering: [bin_count, num_ceps]."""
    angles = np.pi / bin_count * np.outer(np.arange(bin_count) + 0.5, np.arange(num_ceps))
    basis = np.sqrt(2 / bin_count) * np.cos(angles)
    basis[:, 0] /= np.sqrt(2)
    return np.asarray(basis * _compute_lifter(num_ceps), np.float32)


def compress_energies(energies: Matrix, compression_exponent: float = 0) -> Matrix:
    """Return the logarithm of `energies` [bin_count, frame_count].

    A nonzero `compression_exponent` replaces the logarithm with that power of each bin relative to its mean,
    which gives noise less weight.
    """
    energies = np.maximum(energies, _ENERGY_FLOOR)
    if not compression_exponent:
        return np.asarray(np.log(energies))
    energies /= energies.mean(axis=1, keepdims=True)
    return np.asarray(np.exp(np.float32(compression_exponent) * np.log(energies)))  # faster than np.power


def compute_mfcc(energies: Matrix, num_ceps: int, compression_exponent: float = 0) -> Matrix:
    """Return the cepstra [frame_count, num_ceps] of `energies` [bin_count, frame_count], C0 first."""
    compressed = compress_energies(energies, compression_exponent)
    return np.asarray(compressed.T @ _build_dct_matrix(len(energies), num_ceps))


@cache
def _build_autocorrelation_matrix(filterbank: MelFilterbank) -> Matrix:
    """Combine the cube root of the equal-loudness curve with an inverse DFT that repeats the outer bins."""
    squares = filterbank.center_frequencies**2
    loudness = (squares / (squares + 1.6e5)) ** 2 * (squares + 1.44e6) / (squares + 9.61e6)
    interval_count = filterbank.bin_count + 1
    angles = np.pi / interval_count * np.outer(np.arange(LPC_ORDER + 1), np.arange(interval_count + 1))
    basis = np.cos(angles) / interval_count
    basis[:, 1] += basis[:, 0] / 2
    basis[:, -2] += basis[:, -1] / 2
    return np.asarray(basis[:, 1:-1] * np.cbrt(loudness), np.float32)


@compile_kernel
def _compute_lpc_cepstra(autocorrelations: Matrix) -> Matrix:
    """Run the Levinson-Durbin recursion on all frames side by side.

    `autocorrelations` is [LPC_ORDER + 1, frame_count]. So is the result: residual energy, then cepstra.
    """
    frame_count = autocorrelations.shape[1]
    cepstra = np.empty_like(autocorrelations)
    coefficients = np.zeros((LPC_ORDER, frame_count), np.float32)
    previous = np.zeros((LPC_ORDER, frame_count), np.float32)
    residual = cepstra[0]
    for t in range(frame_count):
        residual[t] = autocorrelations[0, t]
    for i in range(LPC_ORDER):
        coefficients, previous = previous, coefficients
        reflection = coefficients[i]
        for t in range(frame_count):
            reflection[t] = autocorrelations[i + 1, t]
        for j in range(i):
            for t in range(frame_count):
                reflection[t] += previous[j, t] * autocorrelations[i - j, t]
        for t in range(frame_count):
            reflection[t] /= -residual[t]
            residual[t] *= max(np.float32(1) - reflection[t] * reflection[t], np.float32(1e-5))
        for j in range(i):
            for t in range(frame_count):
                coefficients[j, t] = previous[j, t] + reflection[t] * previous[i - j - 1, t]
    for i in range(LPC_ORDER):
        cepstrum = cepstra[i + 1]
        for t in range(frame_count):
            cepstrum[t] = -coefficients[i, t]
        for j in range(i):
            weight = np.float32((i - j) / (i + 1))
            for t in range(frame_count):
                cepstrum[t] -= weight * coefficients[j, t] * cepstra[i - j, t]
    return cepstra


def compute_plp(energies: Matrix, filterbank: MelFilterbank) -> Matrix:
    """Return the cepstra [frame_count, LPC_ORDER + 1] of `energies`. C0 is the log residual energy."""
    loudness = np.exp(compress_energies(energies) / 3)  # faster than np.cbrt
    cepstra = _compute_lpc_cepstra(_build_autocorrelation_matrix(filterbank) @ loudness)
    cepstra[0] = np.log(cepstra[0])
    return np.ascontiguousarray(cepstra.T * _compute_lifter(LPC_ORDER + 1))
