"""The trained network in NumPy, so that extraction and `identify` need no PyTorch.

Each class mirrors a module of `lidrec.systems.xvector.network`. Frames are [frame_count, channels].
"""

import numpy as np

from lidrec.systems.parts import FRAMES_TABLE, implements_extractor
from lidrec.utils.arrays import Matrix, Vector, component

VARIANCE_FLOOR = 1e-4  # of the pooled statistics


@component
class AffineLayer:
    weight: Matrix  # [input_dim, output_dim]
    bias: Vector

    def transform(self, inputs: Matrix) -> Matrix:
        return np.asarray(inputs @ self.weight + self.bias)


@component
class TdnnLayer:
    """A convolution over time, a ReLU, and batch normalization by its final `scale` and `offset`."""

    affine: AffineLayer
    context: tuple[int, ...]  # the frame offsets that are spliced; symmetric about 0
    stride: int
    scale: Vector
    offset: Vector

    def transform(self, frames: Matrix) -> Matrix:
        padding = self.context[-1]
        padded = np.pad(frames, ((padding, padding), (0, 0)))
        spliced = np.hstack(
            [padded[padding + shift :][: len(frames) : self.stride] for shift in self.context]
        )
        return np.asarray(np.maximum(self.affine.transform(spliced), 0) * self.scale + self.offset)


@component
class ResidualBlock:
    """TDNN layers whose channels are gated by squeeze-and-excitation, with a skip connection."""

    layers: tuple[TdnnLayer, ...]
    squeeze: AffineLayer
    excitation: AffineLayer

    def transform(self, frames: Matrix) -> Matrix:
        hidden = frames
        for layer in self.layers:
            hidden = layer.transform(hidden)
        gate_logits = self.excitation.transform(np.maximum(self.squeeze.transform(hidden.mean(axis=0)), 0))
        return np.asarray(
            frames + hidden * (1 + np.tanh(gate_logits / 2)) / 2
        )  # a sigmoid that cannot overflow


@implements_extractor
@component
class XvectorExtractor:
    """Attention weights are left unnormalized until `extract_vector`, so statistics add up over chunks."""

    input_layer: TdnnLayer
    blocks: tuple[ResidualBlock, ...]
    aggregation: AffineLayer
    attention_hidden: AffineLayer
    attention_output: AffineLayer
    embedding: AffineLayer

    input_table = FRAMES_TABLE

    @property
    def statistics_key(self) -> str:
        return f"xvector {id(self)}"  # no other network has the same statistics

    def accumulate_statistics(self, frames: Matrix) -> Matrix:
        """Return [3, channels]: each channel's sum of weights, of weighted values and of weighted squares."""
        hidden = self.input_layer.transform(frames)
        block_outputs = []
        for block in self.blocks:
            hidden = block.transform(hidden)
            block_outputs.append(hidden)
        hidden = np.maximum(self.aggregation.transform(np.hstack(block_outputs)), 0)
        logits = self.attention_output.transform(np.tanh(self.attention_hidden.transform(hidden)))
        weights = np.exp(logits, dtype=np.float64)  # tanh bounds the logits
        weighted = weights * hidden
        return np.array([weights.sum(axis=0), weighted.sum(axis=0), (weighted * hidden).sum(axis=0)])

    def extract_vector(self, statistics: Matrix) -> Vector:
        """Return the embedding of the pooled means and standard deviations, at length 1."""
        means, mean_squares = statistics[1:] / statistics[0]
        deviations = np.sqrt(np.maximum(mean_squares - means**2, VARIANCE_FLOOR))
        embedding = self.embedding.transform(np.concatenate([means, deviations]))
        return np.asarray(embedding / np.linalg.norm(embedding), np.float32)
