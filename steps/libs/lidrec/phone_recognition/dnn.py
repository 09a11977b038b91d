"""A feed-forward DNN that scores the HMM states of several recognizers from a window of frames.

The hidden layers are shared, and each recognizer has its own softmax layer (Veselý et al., 2012). Posteriors
divided by priors replace the GMM likelihoods (Bourlard and Morgan, 1994). A layer is a matrix
[input_dim + 1, output_dim] whose last row is the bias.
"""

from collections.abc import Callable, Sequence

import numpy as np

from lidrec.utils.arrays import Indices, Matrix, Vector, check_shape, component

CONTEXT_OFFSETS = np.array([-10, -6, -3, 0, 3, 6, 10])  # frames

type MatrixProduct = Callable[[Matrix, Matrix], Matrix]


def splice_frames(frames: Matrix, center_indices: Indices) -> Matrix:
    """Return the context windows [len(center_indices), len(CONTEXT_OFFSETS), dim]. Edge frames repeat."""
    windows = frames.take(center_indices[:, None] + CONTEXT_OFFSETS, axis=0, mode="clip")
    return windows.astype(np.float32, copy=False)


def apply_layer(inputs: Matrix, layer: Matrix, multiply: MatrixProduct = np.matmul) -> Matrix:
    outputs = multiply(inputs, layer[:-1])
    outputs += layer[-1]
    return outputs


def compute_activations(
    windows: Matrix, layers: Sequence[Matrix], multiply: MatrixProduct = np.matmul
) -> list[Matrix]:
    """Return the flattened `windows`, followed by each layer's ReLU outputs [window_count, output_dim]."""
    activations = [windows.reshape(len(windows), windows.shape[1] * windows.shape[2])]
    for layer in layers:
        outputs = apply_layer(activations[-1], layer, multiply)
        activations.append(np.maximum(outputs, 0, out=outputs))
    return activations


@component
class PhoneDnn:
    hidden_layers: tuple[Matrix, ...]
    output_layers: tuple[Matrix, ...]  # by head
    log_priors: tuple[Vector, ...]  # by head: [pdf_count]
    bottleneck_layer: Matrix  # replaces the last hidden layer: the whitened PCA of its pre-activations

    def _splice_input(self, frames: Matrix, center_indices: Indices) -> Matrix:
        input_dim = (len(self.hidden_layers[0]) - 1) // len(CONTEXT_OFFSETS)
        check_shape("frames", frames, (len(frames), input_dim))
        return splice_frames(frames, center_indices)

    def compute_hidden_outputs(self, frames: Matrix, frame_indices: Indices) -> Matrix:
        """Return the last hidden layer's outputs [len(frame_indices), hidden_dim]."""
        return compute_activations(self._splice_input(frames, frame_indices), self.hidden_layers)[-1]

    def compute_bottleneck_features(self, frames: Matrix, frame_indices: Indices) -> Matrix:
        """Return [len(frame_indices), bottleneck_dim]. These depend less on the speaker than `frames` do."""
        activations = compute_activations(self._splice_input(frames, frame_indices), self.hidden_layers[:-1])
        return apply_layer(activations[-1], self.bottleneck_layer)

    def compute_log_likelihoods(self, hidden_outputs: Matrix, head_index: int) -> Matrix:
        """Return one head's log posteriors minus its log priors, as [frame_count, pdf_count]."""
        scores = apply_layer(hidden_outputs, self.output_layers[head_index])
        scores -= scores.max(axis=1, keepdims=True)
        scores -= np.log(np.exp(scores).sum(axis=1, keepdims=True))
        scores -= self.log_priors[head_index]
        return scores
