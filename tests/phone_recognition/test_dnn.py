"""The phone DNN and its training."""

import numpy as np
import pytest

from lidrec.errors import LidrecError
from lidrec.phone_recognition.dnn import CONTEXT_OFFSETS, PhoneDnn
from lidrec.phone_recognition.dnn_optimization import compute_gradients, train_dnn


def test_gradients_match_finite_differences():
    rng = np.random.default_rng(0)
    layers = [rng.normal(0, 0.5, shape) for shape in ((7, 5), (6, 4), (5, 3), (5, 2))]
    windows, targets = rng.normal(size=(9, 2, 3)), [rng.integers(3, size=5), rng.integers(2, size=4)]

    def compute_loss():
        outputs = windows.reshape(9, 6)
        for layer in layers[:2]:
            outputs = np.maximum(outputs @ layer[:-1] + layer[-1], 0)
        dnn = PhoneDnn((), tuple(layers[2:]), (0, 0), None)
        return -sum(
            dnn.compute_log_likelihoods(rows, head_index)[np.arange(len(rows)), targets[head_index]].sum()
            for head_index, rows in enumerate(np.split(outputs, [5]))
        )

    for layer, gradient in zip(
        layers, compute_gradients(layers[:2], layers[2:], windows, targets, np.matmul), strict=True
    ):
        for index in np.ndindex(layer.shape):
            previous_loss = compute_loss()
            layer[index] += 1e-6
            assert (compute_loss() - previous_loss) / 1e-6 == pytest.approx(gradient[index], abs=1e-3)


def test_dnn_uses_context_and_depends_on_the_seed_but_not_the_thread_count(monkeypatch):
    frames = np.random.default_rng(0).normal(size=(12000, 3)).astype(np.float32)
    later_frames = np.roll(frames, -CONTEXT_OFFSETS[-2], axis=0)
    classes = [(frames[:, 1] * later_frames[:, 2] > 0).astype(int), later_frames[:, 1:].argmax(axis=1)]

    def train_with(thread_count, seed):
        monkeypatch.setenv("LIDREC_THREADS", str(thread_count))
        return train_dnn(
            frames[:10000],
            targets=[classes[0][:6000], classes[1][6000:10000]],
            pdf_counts=[2, 2],
            hidden_dims=(32, 16),
            total_frame_count=500000,
            seed=seed,
            report_progress=lambda *_: None,
        )

    dnn = train_with(thread_count=1, seed=0)
    assert np.array_equal(dnn.bottleneck_layer, train_with(thread_count=2, seed=0).bottleneck_layer)
    assert not np.array_equal(dnn.bottleneck_layer, train_with(thread_count=1, seed=1).bottleneck_layer)
    for head_index, expected in enumerate(classes):
        hidden_outputs = dnn.compute_hidden_outputs(frames, np.arange(len(frames)))
        predicted = dnn.compute_log_likelihoods(hidden_outputs, head_index).argmax(axis=1)
        assert (predicted == expected)[10000:].mean() > 0.9
    features = dnn.compute_bottleneck_features(frames, np.arange(len(frames)))
    np.testing.assert_allclose(np.cov(features.T)[:8, :8], np.eye(8), atol=0.15)
    with pytest.raises(LidrecError, match=r"frames must have the shape \[12000, 3\]"):
        dnn.compute_hidden_outputs(frames[:, :2], np.arange(3))
