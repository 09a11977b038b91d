"""Data augmentation: speed perturbation, reverberation, channel filters, noise and format conversion."""

import zlib

import numpy as np
import soxr
lazy from scipy import fft

from lidrec.corpus.audio_format import AudioFormat
from lidrec.segmentation.segments import REVERBERANT_COPY_INDEX, Chunk
from lidrec.segmentation.transcoding import transcode_samples
from lidrec.utils.arrays import Vector

TELEPHONE_EFFECT = "telephone"
PERTURBATION_EFFECT = "perturbed"
REVERBERATION_EFFECT = "reverberant"  # the reverberant copy's perturbation, at the original speed

_SPEED_FACTORS = (0.9, 1.1, 0.82, 1.2, 0.95, 1.05, 0.86, 1.15)  # by copy index
_REVERBERATION_PERIOD = 3  # copies; heavier perturbation of every copy raises the EER on clean speech
_NOISE_PERIOD = 2**15  # samples; repeating a few seconds of noise is faster than shaping all of it
# Relative to the Nyquist frequency. The floor keeps the power of brown noise within the speech band.
_NOISE_LOG_FREQUENCIES = np.log(np.linspace(0, 1, _NOISE_PERIOD // 2 + 1, dtype=np.float32).clip(0.02))
_TELEPHONE_SAMPLE_RATE = 8000


def _apply_filter(samples: Vector, sample_rate: int, frequencies: Vector, gains_db: Vector) -> Vector:
    """Apply a zero-phase filter whose response is piecewise linear in dB between `frequencies` (Hz)."""
    fft_size = fft.next_fast_len(len(samples) + sample_rate // 16, real=True)
    response_db = np.interp(fft.rfftfreq(fft_size, 1 / sample_rate), frequencies, gains_db).astype(np.float32)
    filtered = fft.irfft(
        fft.rfft(samples, fft_size) * np.exp(response_db * np.float32(np.log(10) / 20)), fft_size
    )
    return np.asarray(filtered[: len(samples)], np.float32)


def apply_random_channel_filter(samples: Vector, sample_rate: int, rng: np.random.Generator) -> Vector:
    """Apply a telephone-band filter with random band edges and passband ripple."""
    low_edge = rng.uniform(60, 350)
    high_edge = rng.uniform(3100, 3900)
    frequencies = np.concatenate([[0], np.geomspace(low_edge, high_edge, 8), [high_edge + 300]])
    gains_db = np.concatenate([[-35], rng.normal(0, 4, 8), [-40]])
    return _apply_filter(samples, sample_rate, frequencies, gains_db)


def add_noise(samples: Vector, snr_db: float, rng: np.random.Generator) -> Vector:
    """Add noise with a random spectral slope between white and brown."""
    spectrum = rng.standard_normal(2 * len(_NOISE_LOG_FREQUENCIES), np.float32).view(np.complex64)
    noise = fft.irfft(spectrum * np.exp(-rng.uniform(0, 1) * _NOISE_LOG_FREQUENCIES))
    noise *= samples.std() / noise.std() * 10 ** (-snr_db / 20)
    return samples + np.resize(noise, len(samples))


def add_reverberation(samples: Vector, sample_rate: int, rng: np.random.Generator) -> Vector:
    """Convolve with a random impulse response: the direct path, then exponentially decaying noise."""
    rt60_seconds = rng.uniform(0.15, 0.7)
    direct_to_reverberant_db = rng.uniform(-3, 12)
    tap_count = round(rt60_seconds * sample_rate)
    response = rng.standard_normal(tap_count, np.float32) * np.logspace(0, -3, tap_count, dtype=np.float32)
    response *= 10 ** (-direct_to_reverberant_db / 20) / np.linalg.norm(response)
    response[0] = 1
    response /= np.linalg.norm(response)
    fft_size = fft.next_fast_len(len(samples) + tap_count, real=True)
    convolved = fft.irfft(fft.rfft(samples, fft_size) * fft.rfft(response, fft_size), fft_size)
    return np.asarray(convolved[: len(samples)], np.float32)


def simulate_telephone_channel(samples: Vector, sample_rate: int) -> Vector:
    """Pass `samples` through 8 kHz, a 300 to 3,400 Hz band and 8-bit µ-law, and back to `sample_rate`."""
    narrowband = soxr.resample(samples, sample_rate, _TELEPHONE_SAMPLE_RATE)
    frequencies, gains_db = np.array([150, 300, 3400, 3700]), np.array([-60, 0, 0, -60])
    narrowband = _apply_filter(narrowband, _TELEPHONE_SAMPLE_RATE, frequencies, gains_db)
    narrowband *= 0.5 / max(float(np.abs(narrowband).max()), 1e-9)
    codes = np.round(127 * np.log1p(255 * np.abs(narrowband)) / np.log(256))
    decoded = (np.sign(narrowband) * np.expm1(codes / 127 * np.log(256)) / 255).astype(np.float32)
    return np.asarray(soxr.resample(decoded, _TELEPHONE_SAMPLE_RATE, sample_rate))


def convert_to_format(samples: Vector, sample_rate: int, audio_format: AudioFormat) -> Vector:
    """Apply the bandwidth, sample rate and codec of `audio_format`, and return to `sample_rate`."""
    if 2 * audio_format.bandwidth < min(sample_rate, audio_format.sample_rate):
        edges = np.array([0.95, 1]) * audio_format.bandwidth
        samples = _apply_filter(samples, sample_rate, edges, np.array([0, -80]))
    return transcode_samples(samples, sample_rate, audio_format.codec, audio_format.sample_rate)


def _apply_perturbation(samples: Vector, sample_rate: int, chunk: Chunk) -> Vector:
    """Simulate another speaker, room and channel. The chunk's id and seed determine every random choice."""
    rng = np.random.default_rng(zlib.crc32(chunk.id.encode(), chunk.seed))
    if chunk.effect == PERTURBATION_EFFECT:
        speed_factor = _SPEED_FACTORS[(chunk.copy_index - 1) % len(_SPEED_FACTORS)]
        samples = soxr.resample(samples, sample_rate * speed_factor, sample_rate, quality="LQ")
    is_reverberant_copy = chunk.copy_index % _REVERBERATION_PERIOD == REVERBERANT_COPY_INDEX
    if is_reverberant_copy or chunk.effect == REVERBERATION_EFFECT:
        samples = add_reverberation(samples, sample_rate, rng)
    if rng.random() < 0.5:
        samples = apply_random_channel_filter(samples, sample_rate, rng)
    if rng.random() < 0.5:
        samples = add_noise(samples, rng.uniform(10, 30), rng)
    return samples


def apply_effect(samples: Vector, sample_rate: int, chunk: Chunk) -> Vector:
    """Apply `chunk.effect` and then `chunk.audio_format` to the chunk's `samples`."""
    if chunk.effect == TELEPHONE_EFFECT:
        samples = simulate_telephone_channel(samples, sample_rate)
    elif chunk.effect in (PERTURBATION_EFFECT, REVERBERATION_EFFECT):
        samples = _apply_perturbation(samples, sample_rate, chunk)
    if chunk.audio_format:
        samples = convert_to_format(samples, sample_rate, AudioFormat.parse(chunk.audio_format))
    return samples
