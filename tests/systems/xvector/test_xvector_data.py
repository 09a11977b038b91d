"""The parts of the x-vector system that need no PyTorch."""

import tracemalloc

import numpy as np
import pytest

from lidrec.config.recipe import RecipeConfig
from lidrec.errors import LidrecError
from lidrec.systems.xvector.config import XvectorConfig
from lidrec.systems.xvector.frontend import FilterbankFrontend
from lidrec.systems.xvector.plan import create_plan
from lidrec.systems.xvector.sampling import CropSampler, apply_spec_augment, warp_frequencies
from speech_like import make_syllables
from synthetic_features import MEL_BIN_COUNT, read_network_data, write_feature_corpus


def compute_frames(frontend, samples):
    (tables,) = frontend.compute_tables([samples])
    return frontend.compute_frames(tables["feats"], tables["vad"])


@pytest.mark.parametrize("sample_rate", [8000, 16000])
def test_frames_do_not_depend_on_the_gain(sample_rate):
    frontend = FilterbankFrontend(sample_rate, 32)
    samples = make_syllables(2, sample_rate)
    frames = compute_frames(frontend, samples)
    assert frames.shape == (198, 34)
    np.testing.assert_allclose(compute_frames(frontend, samples / 16), frames, atol=1e-3)


@pytest.mark.parametrize("sample_count", [10, 8000])
def test_frames_of_digital_silence_are_finite(sample_count):
    frames = compute_frames(FilterbankFrontend(8000, 32), np.zeros(sample_count, np.float32))
    assert len(frames) and np.isfinite(frames).all()


def test_batches_are_balanced_on_an_unbalanced_corpus(tmp_path):
    data = read_network_data(write_feature_corpus(tmp_path, "a" * 20 + "bc"))
    frames, labels = CropSampler(data.train, 700).sample_augmented_crops(32, np.random.default_rng(0))
    assert frames.shape == (32, 700, MEL_BIN_COUNT + 2)  # longer than the chunks
    assert sorted(np.bincount(labels)) == [10, 11, 11]


def test_sampler_retains_no_frames(tmp_path):
    data = read_network_data(write_feature_corpus(tmp_path, "abc" * 100))
    rng = np.random.default_rng(0)
    data.train.read_frames(0)  # loads the scp files and the kernels
    tracemalloc.start()
    sampler = CropSampler(data.train, 50)
    for _ in range(75):
        sampler.sample_augmented_crops(4, rng)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < (tmp_path / "feats/train/feats.1.ark").stat().st_size / 5


def test_spec_augment_masks_entire_frames_and_features():
    frames = np.ones((200, 50, 30), np.float32)
    apply_spec_augment(frames, np.random.default_rng(0))
    kept_frames, kept_features = frames.any(axis=2), frames.any(axis=1)
    np.testing.assert_array_equal(frames, kept_frames[:, :, None] & kept_features[:, None])
    assert 0.6 < kept_frames.mean() < 0.95 and 0.6 < kept_features.mean() < 0.95


def test_frequency_warping_moves_a_peak_both_ways_and_keeps_a_flat_spectrum():
    energies = np.ones((100, 2, 32), np.float32)
    energies[:, 1, 16] = 5
    warped = warp_frequencies(energies, np.random.default_rng(0))
    np.testing.assert_allclose(warped[:, 0], 1, atol=1e-6)
    peaks = warped[:, 1].argmax(axis=1)
    assert 10 < peaks.min() < 16 < peaks.max() < 22


def test_network_size_follows_the_amount_of_speech():
    plans = [create_plan(XvectorConfig(), 0.01, hours, hours) for hours in (1, 100, 5000)]
    assert [plan.channels for plan in plans] == [96, 192, 512]
    assert plans[0].step_count < plans[1].step_count < plans[2].step_count
    plan = create_plan(XvectorConfig(channels=48, num_epochs=3), 0.01, 100, 100)
    assert (plan.channels, plan.epoch_count) == (48, 3)


def test_encoder_xvector_requires_the_encoder_system():
    with pytest.raises(LidrecError, match="Add encoder to --systems"):
        RecipeConfig(systems=("encoder_xvector",))
