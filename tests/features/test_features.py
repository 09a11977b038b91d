"""The filterbank, the cepstral features and their front ends."""

from dataclasses import replace

import numpy as np
import pytest
import soundfile
from scipy import fft
from scipy.signal import lfilter

from lidrec.config.features import MfccConfig
from lidrec.config.recipe import RecipeConfig
from lidrec.errors import LidrecError
from lidrec.features.cepstra import compute_mfcc, compute_plp
from lidrec.features.cepstral_frontend import CepstralFrontend
from lidrec.features.deltas import add_deltas, add_shifted_deltas, apply_rasta_filter
from lidrec.features.filterbank import MelFilterbank
from lidrec.features.pitch import track_pitch
from lidrec.io.kaldi_table import read_matrices
from speech_like import make_syllables

WIDEBAND_MFCC = MfccConfig(sample_rate=16000, num_mel_bins=40, high_freq=7600)
FILTERBANKS = [MelFilterbank(8000, 23, 100, 3800), MelFilterbank(16000, 40, 20, 7600)]
FRONTENDS = [
    CepstralFrontend.create_mfcc(RecipeConfig()),
    CepstralFrontend.create_mfcc(RecipeConfig(mfcc=WIDEBAND_MFCC)),
    CepstralFrontend.create_plp(RecipeConfig()),
]


def compute_reference_energies(filterbank, samples):
    frames = np.lib.stride_tricks.sliding_window_view(samples, filterbank.frame_length)[
        :: filterbank.frame_shift
    ]
    frames = frames - frames.mean(axis=1, keepdims=True)
    frames[:, 1:] -= 0.97 * frames[:, :-1]
    frames *= (32768 * np.hanning(filterbank.frame_length) ** 0.85).astype(np.float32)
    fft_size = 2 ** (filterbank.frame_length - 1).bit_length()
    mels = 1127 * np.log1p(fft.rfftfreq(fft_size, 1 / filterbank.sample_rate) / 700)
    edges = filterbank.mel_edges
    filters = np.maximum(1 - np.abs(mels - edges[1:-1, None]) / (edges[1] - edges[0]), 0).astype(np.float32)
    spectra = fft.rfft(frames, fft_size)
    return filters @ (spectra.real**2 + spectra.imag**2).T


def compute_with_kaldi(directory, filterbank, program, *filter_programs):
    """Return a file's samples, and what a pipeline of Kaldi's programs computes from it."""
    soundfile.write(
        directory / "a.wav", make_syllables(1.7, filterbank.sample_rate) + 0.02, filterbank.sample_rate
    )
    (directory / "wav.scp").write_text(f"a {directory}/a.wav\n")
    command = (
        f"{program} --dither=0 --use-energy=false --sample-frequency={filterbank.sample_rate} "
        f"--num-mel-bins={filterbank.bin_count} --low-freq={filterbank.low_freq} "
        f"--high-freq={filterbank.high_freq} scp:{directory}/wav.scp ark:- |"
    )
    command += "".join(f" {name} ark:- ark:- |" for name in filter_programs)
    return soundfile.read(directory / "a.wav", dtype="float32")[0], dict(read_matrices(f"ark:{command}"))["a"]


@pytest.mark.parametrize(
    "filterbank", [*FILTERBANKS, MelFilterbank(11025, 2, 0, 5000), MelFilterbank(48000, 128, 60, 24000)]
)
def test_filterbank_matches_reference(filterbank):
    samples = (
        np.random.default_rng(0).normal(0.02, 0.1, round(0.777 * filterbank.sample_rate)).astype(np.float32)
    )
    expected = compute_reference_energies(filterbank, samples)
    np.testing.assert_allclose(filterbank.compute_energies(samples), expected, rtol=2e-3, atol=1)


@pytest.mark.parametrize("filterbank", FILTERBANKS)
def test_mfcc_and_sdc_match_kaldi(kaldi, tmp_path, filterbank):
    samples, expected = compute_with_kaldi(
        tmp_path, filterbank, "compute-mfcc-feats --num-ceps=7", "add-deltas-sdc"
    )
    static = compute_mfcc(filterbank.compute_energies(samples), 7)
    frames = add_shifted_deltas(static, 1, 3, 7, np.ones(len(static), bool))
    assert frames.shape[1] == 56
    np.testing.assert_allclose(frames, expected, atol=5e-3)


@pytest.mark.parametrize("filterbank", FILTERBANKS)
def test_plp_and_deltas_match_kaldi(kaldi, tmp_path, filterbank):
    samples, expected = compute_with_kaldi(tmp_path, filterbank, "compute-plp-feats", "add-deltas")
    frames = add_deltas(compute_plp(filterbank.compute_energies(samples), filterbank))
    assert frames.shape[1] == 39
    np.testing.assert_allclose(frames, expected, atol=2e-3)


def test_rasta_is_published_filter_without_its_delay():
    frames = np.random.default_rng(0).normal(3, 1, (200, 2)).astype(np.float32)
    expected = lfilter([0.2, 0.1, 0, -0.1, -0.2], [1, -0.98], frames - frames.mean(axis=0), axis=0)
    np.testing.assert_allclose(apply_rasta_filter(frames)[:-2], expected[2:], atol=1e-4)


@pytest.mark.parametrize("frontend", FRONTENDS)
def test_frames_are_invariant_to_gain_and_dc_offset(frontend):
    samples = make_syllables(2, frontend.sample_rate)
    expected = frontend.compute_frames(*frontend.compute_static_features(samples))
    frames = frontend.compute_frames(*frontend.compute_static_features(samples / 10 + 0.05))
    np.testing.assert_allclose(frames, expected, atol=0.02)


@pytest.mark.parametrize("frontend", FRONTENDS)
@pytest.mark.parametrize("samples", [np.zeros(0), np.zeros(4000), np.ones(150), make_syllables(0.03)])
def test_degenerate_audio_gives_finite_frames(frontend, samples):
    frames = frontend.compute_frames(*frontend.compute_static_features(samples.astype(np.float32)))
    assert len(frames) and np.isfinite(frames).all()


@pytest.mark.parametrize(
    ("config", "message"),
    [(MfccConfig(high_freq=7600), "sample-rate"), (MfccConfig(num_ceps=24), "num-mel-bins")],
)
def test_inconsistent_mfcc_options_are_rejected(config, message):
    with pytest.raises(LidrecError, match=message):
        CepstralFrontend.create_mfcc(RecipeConfig(mfcc=config))


@pytest.mark.parametrize("sample_rate", [8000, 16000])
def test_pitch_tracks_step_of_a_fifth(sample_rate):
    samples = np.concatenate(
        [make_syllables(1, sample_rate, pitch=120), make_syllables(1, sample_rate, pitch=180)]
    )
    log_pitch, voicing = track_pitch(samples, sample_rate, 198).features.T
    assert np.median(log_pitch[110:]) - np.median(log_pitch[:90]) == pytest.approx(np.log(1.5), abs=0.03)
    assert voicing[12] > 0.8 > 0.3 > voicing[24]


def make_vowels(pitch, formant_scale):
    """Return 2 s that alternate between two vowels with three formants each."""
    times = np.arange(4000) / 8000
    harmonics = np.arange(pitch, 3900, pitch)
    vowels = []
    for formants in ([700, 1200, 2400], [300, 2100, 2600]):
        distances = harmonics[:, None] - formant_scale * np.array(formants)
        amplitudes = np.exp(-((distances / 200) ** 2)).sum(axis=1) + 5 / harmonics
        vowels.append(0.02 * amplitudes @ np.cos(2 * np.pi * np.outer(harmonics, times)))
    return np.tile(np.concatenate(vowels), 2).astype(np.float32)


@pytest.mark.parametrize("frontend", FRONTENDS[::2])
def test_vtln_reduces_distance_between_low_and_high_voice(frontend):
    def compute_distance(frontend):
        low, high = (
            frontend.compute_static_features(make_vowels(pitch, (pitch / 140) ** 0.25))[0][:, 1:7]
            for pitch in (100, 180)
        )
        return np.median(np.linalg.norm(low - high, axis=1))

    assert compute_distance(frontend) < 0.5 * compute_distance(replace(frontend, vtln_exponent=0))


def test_mfcc_without_pitch_has_no_vtln():
    assert CepstralFrontend.create_mfcc(RecipeConfig(mfcc=MfccConfig(pitch=False))).vtln_exponent == 0
