"""Cross-entropy training of the phone DNN.

The optimizer is AdamW in the eigenbasis of each layer's input covariance, which is one-sided SOAP. ReLU
outputs and spliced frames are strongly correlated, so it needs fewer frames than AdamW on the weights' own
axes. Training computes its matrix products in 16-bit integers.
"""

import itertools
from collections.abc import Callable, Sequence

import numpy as np

from lidrec.features.int16_matmul import multiply_matrices
from lidrec.phone_recognition.dnn import (
    CONTEXT_OFFSETS,
    MatrixProduct,
    PhoneDnn,
    apply_layer,
    compute_activations,
    splice_frames,
)
from lidrec.utils.arrays import Indices, Matrix, Vector, check_shape
from lidrec.utils.jit import compile_kernel
from lidrec.utils.threads import map_in_threads

# A batch has the same slices for any number of threads, so that sums do not depend on that number.
_SLICES_PER_BATCH = 2
_FRAMES_PER_SLICE = 640
_PEAK_LEARNING_RATE = 5e-3
_WARMUP_FRACTION = 0.1  # of the steps; then the learning rate falls linearly to 0
_WEIGHT_DECAY = 0.1
_STEPS_PER_BASIS_UPDATE = 25
_COVARIANCE_DECAY = 0.6  # per basis update
_CHANNEL_NOISE_DEVIATION = 0.3  # of an offset to the static features, constant over a window
_PRIOR_SMOOTHING_FRAMES = 10  # per pdf
_BOTTLENECK_DIM = 40
_BOTTLENECK_SAMPLE_SIZE = 30000  # frames


@compile_kernel
def _zero_inactive_errors(errors: Matrix, outputs: Matrix) -> None:
    """Multiply `errors` in place by the derivative of the ReLU whose `outputs` have the same shape."""
    for t in range(len(errors)):
        error_row, output_row = errors[t], outputs[t]
        for unit in range(len(error_row)):
            error_row[unit] *= output_row[unit] > 0


def compute_gradients(
    hidden_layers: Sequence[Matrix],
    output_layers: Sequence[Matrix],
    windows: Matrix,
    targets: Sequence[Indices],
    multiply: MatrixProduct = multiply_matrices,
) -> list[Matrix]:
    """Return the gradients of the summed cross-entropy, for the hidden layers and then the output layers.

    `windows` has the frames of the first head, then those of the next; `targets` has each head's pdf ids.
    """

    def compute_layer_gradient(inputs: Matrix, errors: Matrix) -> Matrix:
        return np.vstack([multiply(inputs.T, errors), np.ones(len(errors), errors.dtype) @ errors])

    *layer_inputs, hidden_outputs = compute_activations(windows, hidden_layers, multiply)
    head_inputs = np.split(hidden_outputs, np.cumsum([len(pdf_ids) for pdf_ids in targets])[:-1])
    output_gradients, head_errors = [], []
    for layer, inputs, pdf_ids in zip(output_layers, head_inputs, targets, strict=True):
        errors = apply_layer(inputs, layer, multiply)
        errors -= errors.max(axis=1, keepdims=True)
        np.exp(errors, out=errors)
        errors /= errors.sum(axis=1, keepdims=True)
        errors[np.arange(len(errors)), pdf_ids] -= 1
        output_gradients.append(compute_layer_gradient(inputs, errors))
        head_errors.append(multiply(errors, layer[:-1].T))

    hidden_gradients: list[Matrix] = []
    errors, outputs = np.concatenate(head_errors), hidden_outputs
    for index in reversed(range(len(hidden_layers))):
        _zero_inactive_errors(errors, outputs)
        hidden_gradients.insert(0, compute_layer_gradient(layer_inputs[index], errors))
        if index > 0:
            errors, outputs = multiply(errors, hidden_layers[index][:-1].T), layer_inputs[index]
    return hidden_gradients + output_gradients


@compile_kernel
def _convert_to_adam_step(
    gradient: Vector, means: Vector, mean_squares: Vector, learning_rate: float
) -> None:
    """Update the moving averages, and overwrite `gradient` with the step."""
    for i in range(len(gradient)):
        value = gradient[i]
        # The constants keep the averages of dead units from becoming denormal, which is slow.
        means[i] = np.float32(0.9) * means[i] + np.float32(0.1) * value + np.float32(1e-20)
        mean_squares[i] = (
            np.float32(0.99) * mean_squares[i] + np.float32(0.01) * value * value + np.float32(1e-10)
        )
        gradient[i] = np.float32(learning_rate) * means[i] / np.sqrt(mean_squares[i])


class _LayerOptimizer:
    """Updates `weights` [input_dim + 1, output_dim] in place. Adam's averages are in the current basis."""

    def __init__(self, weights: Matrix) -> None:
        self._weights = weights
        self._means = np.zeros_like(weights)
        self._mean_squares = np.zeros_like(weights)
        self._covariance = np.zeros((len(weights), len(weights)), np.float32)
        self._basis = np.eye(len(weights), dtype=np.float32)

    def update_basis(self, inputs: Matrix) -> None:
        inputs = np.column_stack([inputs, np.ones(len(inputs), np.float32)])
        self._covariance = _COVARIANCE_DECAY * self._covariance + inputs.T @ inputs
        basis = np.linalg.eigh(self._covariance).eigenvectors
        rotation = basis.T @ self._basis
        self._means = rotation @ self._means
        self._mean_squares = rotation**2 @ self._mean_squares
        self._basis = basis

    def apply_gradient(self, gradient: Matrix, learning_rate: float) -> None:
        check_shape("gradient", gradient, self._weights.shape)
        step = multiply_matrices(self._basis.T, gradient)
        _convert_to_adam_step(step.ravel(), self._means.ravel(), self._mean_squares.ravel(), learning_rate)
        self._weights *= 1 - _WEIGHT_DECAY * learning_rate
        self._weights -= multiply_matrices(self._basis, step)


class _BatchSampler:
    """Draws each head's frames in proportion to their number, without replacement within an epoch."""

    def __init__(self, frames: Matrix, targets: Sequence[Indices], rng: np.random.Generator) -> None:
        self._frames = frames
        self._targets = targets
        frame_counts = np.array([len(pdf_ids) for pdf_ids in targets])
        self._head_offsets = np.cumsum(frame_counts) - frame_counts
        self._slice_counts = np.ceil(_FRAMES_PER_SLICE * frame_counts / frame_counts.sum()).astype(int)
        self._orders = [rng.permutation(frame_count) for frame_count in frame_counts]
        self._noise_seed = int(rng.integers(2**31))
        self.batch_size = _SLICES_PER_BATCH * int(self._slice_counts.sum())

    def draw_slice(self, slice_index: int) -> tuple[Matrix, list[Indices]]:
        """Return windows and targets for `compute_gradients`. They depend on `slice_index` alone."""
        rows_by_head = [
            order.take(slice_index * count + np.arange(count), mode="wrap")
            for order, count in zip(self._orders, self._slice_counts, strict=True)
        ]
        center_indices = np.concatenate(rows_by_head) + np.repeat(self._head_offsets, self._slice_counts)
        windows = splice_frames(self._frames, center_indices)
        static_dim = self._frames.shape[1] // 3
        rng = np.random.default_rng([self._noise_seed, slice_index])
        noise = rng.standard_normal((len(windows), 1, static_dim), np.float32)
        windows[:, :, :static_dim] += _CHANNEL_NOISE_DEVIATION * noise
        return windows, [pdf_ids[rows] for pdf_ids, rows in zip(self._targets, rows_by_head, strict=True)]


def _initialize_layer(input_dim: int, output_dim: int, rng: np.random.Generator) -> Matrix:
    layer = np.zeros((input_dim + 1, output_dim), np.float32)
    layer[:-1] = rng.normal(0, np.sqrt(0.5 / len(layer)), (input_dim, output_dim))
    return layer


def _estimate_bottleneck_layer(hidden_layers: Sequence[Matrix], windows: Matrix) -> Matrix:
    last_layer = hidden_layers[-1]
    preactivations = apply_layer(compute_activations(windows, hidden_layers[:-1])[-1], last_layer)
    eigenvalues, eigenvectors = np.linalg.eigh(np.cov(preactivations.T))
    variances, axes = eigenvalues[::-1][:_BOTTLENECK_DIM], eigenvectors[:, ::-1][:, :_BOTTLENECK_DIM]
    centered_layer = np.vstack([last_layer[:-1], last_layer[-1] - preactivations.mean(axis=0)])
    return (centered_layer @ axes / np.sqrt(variances + 1e-6 * variances[0])).astype(np.float32)


def _estimate_log_priors(pdf_ids: Indices, pdf_count: int) -> Vector:
    counts = np.bincount(pdf_ids, minlength=pdf_count) + _PRIOR_SMOOTHING_FRAMES
    return np.log(counts / counts.sum(), dtype=np.float32)


def train_dnn(
    frames: Matrix,
    *,
    targets: Sequence[Indices],
    pdf_counts: Sequence[int],
    hidden_dims: Sequence[int],
    total_frame_count: int,
    seed: int,
    report_progress: Callable[[int, int], None],
) -> PhoneDnn:
    """Train a DNN with one output layer per item of `targets`.

    Args:
        frames: [frame_count, dim], the first head's, then the next one's. The first third of a frame is
            its static features.
        targets: for each head, the pdf id of each of its frames.
        pdf_counts: each head's output dimension.
        total_frame_count: the frames to train on, over all epochs.
        report_progress: called with the completed and the total number of steps.
    """
    rng = np.random.default_rng(seed)
    dims = [len(CONTEXT_OFFSETS) * frames.shape[1], *hidden_dims, sum(pdf_counts)]
    layers = [
        _initialize_layer(input_dim, output_dim, rng) for input_dim, output_dim in itertools.pairwise(dims)
    ]
    optimizers = [_LayerOptimizer(layer) for layer in layers]
    # The output layers have the same inputs, so they are views of one matrix with one optimizer.
    hidden_layers = layers[:-1]
    output_layers = np.split(layers[-1], np.cumsum(pdf_counts)[:-1], axis=1)
    sampler = _BatchSampler(frames, targets, rng)

    def compute_slice_gradients(slice_index: int) -> list[Matrix]:
        gradients = compute_gradients(hidden_layers, output_layers, *sampler.draw_slice(slice_index))
        return [*gradients[: len(hidden_layers)], np.hstack(gradients[len(hidden_layers) :])]

    def run_step(step: int, learning_rate: float) -> None:
        slice_indices = range(_SLICES_PER_BATCH * step, _SLICES_PER_BATCH * (step + 1))
        layer_inputs = []
        if step % _STEPS_PER_BASIS_UPDATE == 0:
            layer_inputs = compute_activations(sampler.draw_slice(slice_indices[0])[0], hidden_layers)
        gradients_by_slice = map_in_threads(compute_slice_gradients, slice_indices)

        def update_layer(index: int) -> None:
            if layer_inputs:
                optimizers[index].update_basis(layer_inputs[index])
            first, *others = (gradients[index] for gradients in gradients_by_slice)
            optimizers[index].apply_gradient(sum(others, first), learning_rate)

        map_in_threads(update_layer, reversed(range(len(layers))))

    step_count = max(total_frame_count // sampler.batch_size, 1)
    for step in range(step_count):
        report_progress(step, step_count)
        warmup = (step + 1) / step_count / _WARMUP_FRACTION
        decay = (1 - step / step_count) / (1 - _WARMUP_FRACTION)
        run_step(step, _PEAK_LEARNING_RATE * min(warmup, decay))

    sample_windows = splice_frames(frames, rng.integers(len(frames), size=_BOTTLENECK_SAMPLE_SIZE))
    return PhoneDnn(
        hidden_layers=tuple(hidden_layers),
        output_layers=tuple(np.ascontiguousarray(layer) for layer in output_layers),
        log_priors=tuple(map(_estimate_log_priors, targets, pdf_counts, strict=True)),
        bottleneck_layer=_estimate_bottleneck_layer(hidden_layers, sample_windows),
    )
