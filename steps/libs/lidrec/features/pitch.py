"""Pitch and voicing by autocorrelation. They carry tone and intonation, which cepstra do not."""

from functools import cache
from typing import NamedTuple

import numpy as np
import soxr
from numpy.lib.stride_tricks import sliding_window_view

from lidrec.utils.arrays import Matrix, Vector

_ANALYSIS_RATE = 2000  # Hz; the first few harmonics suffice
_FRAME_LENGTH = 80  # 40 ms
_FRAME_SHIFT = 20  # 10 ms
_LEFT_PADDING = 15  # samples; centers the frames on the filterbank's 25 ms frames
_FFT_SIZE = 128
_LOG_PITCH_CANDIDATES = np.linspace(np.log(62), np.log(400), 112, dtype=np.float32)
_OCTAVE_ERROR_PENALTY = 0.6  # per squared difference from the median log pitch
_MEDIAN_FILTER_CONTEXT = 2  # frames


class PitchTrack(NamedTuple):
    features: Matrix  # [frame_count, 2]: the log pitch relative to its median, and the voicing from 0 to 1
    median_pitch: float  # Hz


@cache
def _build_transforms() -> tuple[Matrix, Matrix]:
    """Return a windowed DFT, and the map from its powers to the autocorrelation at 0 and each candidate."""
    window = np.hanning(_FRAME_LENGTH + 2)[1:-1]
    bins = np.arange(1, _FFT_SIZE // 2)
    angles = 2 * np.pi / _FFT_SIZE * np.outer(np.arange(_FRAME_LENGTH), bins)
    dft = np.hstack([np.cos(angles), np.sin(angles)]) * window[:, None]
    dft -= dft.mean(axis=0)  # removes each frame's DC

    lags = np.concatenate([[0], _ANALYSIS_RATE / np.exp(_LOG_PITCH_CANDIDATES)])
    inverse_dft = np.cos(2 * np.pi / _FFT_SIZE * np.outer(bins, lags))
    # The window attenuates long lags. Compensating for only part of that avoids pitch halving.
    window_autocorrelation = np.correlate(window, window, "full")[_FRAME_LENGTH - 1 :]
    attenuation = np.interp(lags, np.arange(_FRAME_LENGTH), window_autocorrelation)
    inverse_dft /= (attenuation / attenuation[0]) ** 0.8
    return dft.astype(np.float32), inverse_dft.astype(np.float32)


def _select_candidates(correlations: Matrix) -> tuple[Vector, Vector]:
    """Return each frame's best log pitch and its correlation, from [frame_count, candidate_count]."""
    indices = correlations.argmax(axis=1)
    return _LOG_PITCH_CANDIDATES[indices], correlations[np.arange(len(indices)), indices].clip(0, 1)


def track_pitch(samples: Vector, sample_rate: int, frame_count: int) -> PitchTrack:
    """Estimate the pitch of each frame. It is interpolated across unvoiced frames."""
    resampled = soxr.resample(samples - samples.mean(), sample_rate, _ANALYSIS_RATE, quality="LQ")
    frames = sliding_window_view(np.pad(resampled, (_LEFT_PADDING, _FRAME_LENGTH)), _FRAME_LENGTH)
    frames = np.ascontiguousarray(frames[::_FRAME_SHIFT][:frame_count])
    dft, inverse_dft = _build_transforms()
    spectra = (frames @ dft).reshape(len(frames), 2, -1)
    powers = np.einsum("tpk,tpk->tk", spectra, spectra)
    energies = powers @ inverse_dft[:, :1]
    powers /= energies + 0.02 * energies.mean() + 1e-20
    correlations = powers @ inverse_dft[:, 1:]

    log_pitch, voicing = _select_candidates(correlations)
    median_log_pitch = np.median(log_pitch[voicing >= min(0.6, voicing.max())])
    correlations -= _OCTAVE_ERROR_PENALTY * (_LOG_PITCH_CANDIDATES - median_log_pitch) ** 2
    log_pitch, voicing = _select_candidates(correlations)

    voiced_indices = np.flatnonzero(voicing >= min(0.5, voicing.max()))
    padded_indices = np.arange(-_MEDIAN_FILTER_CONTEXT, frame_count + _MEDIAN_FILTER_CONTEXT)
    contour = np.interp(padded_indices, voiced_indices, log_pitch[voiced_indices] - median_log_pitch)
    smoothed = np.sort(sliding_window_view(contour, 2 * _MEDIAN_FILTER_CONTEXT + 1))[
        :, _MEDIAN_FILTER_CONTEXT
    ]
    return PitchTrack(
        np.column_stack([smoothed, voicing]).astype(np.float32), float(np.exp(median_log_pitch))
    )
