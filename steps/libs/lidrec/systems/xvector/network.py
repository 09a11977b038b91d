"""An ECAPA-style TDNN for training, in PyTorch. Frames are [crop_count, frame_count, channels].

Convolutions are matrix products on spliced frames, in the layout in which NumPy applies them later.
"""

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from lidrec.systems.xvector.extractor import (
    VARIANCE_FLOOR,
    AffineLayer,
    ResidualBlock,
    TdnnLayer,
    XvectorExtractor,
)
from lidrec.utils.arrays import Matrix, Vector

_DILATIONS = (2, 3, 4)


def _to_numpy(tensor: torch.Tensor) -> Matrix:
    return np.array(tensor.numpy(force=True), order="C")


def _export_linear(linear: nn.Linear) -> AffineLayer:
    return AffineLayer(_to_numpy(linear.weight.T), _to_numpy(linear.bias))


class BatchNormalization(nn.BatchNorm1d):
    """Batch normalization whose training passes change no state, so that threads can share it."""

    def __init__(self, channels: int) -> None:
        super().__init__(channels, momentum=1.0)
        self.track_running_stats = False  # see EcapaTdnn.estimate_normalization

    def export_scale_and_offset(self) -> tuple[Vector, Vector]:
        scale = self.weight / (self.running_var + self.eps).sqrt()
        return _to_numpy(scale), _to_numpy(self.bias - scale * self.running_mean)


class TdnnModule(nn.Module):
    def __init__(self, input_dim: int, output_dim: int, context: tuple[int, ...], stride: int = 1) -> None:
        super().__init__()
        self.context = context
        self.stride = stride
        self.linear = nn.Linear(len(context) * input_dim, output_dim)
        self.normalization = BatchNormalization(output_dim)

    def forward(self, frames: torch.Tensor) -> torch.Tensor:
        if padding := self.context[-1]:
            padded = functional.pad(frames, (0, 0, padding, padding))
            starts = [padding + shift for shift in self.context]
            frames = torch.cat(
                [padded[:, start : start + frames.shape[1] : self.stride] for start in starts], 2
            )
        hidden = self.linear(frames.flatten(0, 1)).relu_()
        return self.normalization(hidden).unflatten(0, frames.shape[:2])

    def export_layer(self) -> TdnnLayer:
        scale, offset = self.normalization.export_scale_and_offset()
        return TdnnLayer(_export_linear(self.linear), self.context, self.stride, scale, offset)


class ResidualModule(nn.Module):
    def __init__(self, channels: int, dilation: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            TdnnModule(channels, channels, (-dilation, 0, dilation)), TdnnModule(channels, channels, (0,))
        )
        bottleneck_dim = max(channels // 4, 1)
        self.squeeze = nn.Linear(channels, bottleneck_dim)
        self.excitation = nn.Linear(bottleneck_dim, channels)

    def forward(self, frames: torch.Tensor) -> torch.Tensor:
        hidden = self.layers(frames)
        gates = self.excitation(self.squeeze(hidden.mean(dim=1, keepdim=True)).relu()).sigmoid()
        return torch.addcmul(frames, hidden, gates)

    def export_block(self) -> ResidualBlock:
        layers = tuple(layer.export_layer() for layer in self.layers)
        return ResidualBlock(layers, _export_linear(self.squeeze), _export_linear(self.excitation))


class EcapaTdnn(nn.Module):
    """Residual blocks, aggregation of their outputs, attentive statistics pooling and a cosine classifier."""

    def __init__(self, input_dim: int, channels: int, stride: int, language_count: int) -> None:
        super().__init__()
        pooled_channels = 2 * channels
        attention_dim = max(channels // 4, 1)
        self.input_layer = TdnnModule(input_dim, channels, tuple(range(-stride, stride + 1)), stride)
        self.blocks = nn.ModuleList(ResidualModule(channels, dilation) for dilation in _DILATIONS)
        self.aggregation = nn.Linear(len(_DILATIONS) * channels, pooled_channels)
        self.attention_hidden = nn.Linear(pooled_channels, attention_dim)
        self.attention_output = nn.Linear(attention_dim, pooled_channels)
        self.pooled_normalization = BatchNormalization(2 * pooled_channels)
        self.embedding = nn.Linear(2 * pooled_channels, channels)
        self.language_vectors = nn.Parameter(0.1 * torch.randn(language_count, channels))

    def list_frame_level_matrices(self) -> list[nn.Parameter]:
        layers = [module.linear for module in self.modules() if isinstance(module, TdnnModule)]
        return [layer.weight for layer in (*layers, self.aggregation)]

    def compute_frame_outputs(self, frames: torch.Tensor) -> torch.Tensor:
        hidden = self.input_layer(frames)
        block_outputs = []
        for block in self.blocks:
            hidden = block(hidden)
            block_outputs.append(hidden)
        return self.aggregation(torch.cat(block_outputs, 2)).relu()

    def pool_frame_outputs(self, hidden: torch.Tensor) -> torch.Tensor:
        """Return the embeddings [crop_count, channels], each of length 1."""
        weighted = hidden * self.attention_output(self.attention_hidden(hidden).tanh()).softmax(dim=1)
        means = weighted.sum(dim=1)
        deviations = ((weighted * hidden).sum(dim=1) - means**2).clamp(min=VARIANCE_FLOOR).sqrt()
        return functional.normalize(
            self.embedding(self.pooled_normalization(torch.cat([means, deviations], 1)))
        )

    def compute_embeddings(self, frames: torch.Tensor) -> torch.Tensor:
        return self.pool_frame_outputs(self.compute_frame_outputs(frames))

    def forward(self, frames: torch.Tensor) -> torch.Tensor:
        """Return the cosines [crop_count, language_count]."""
        return self.compute_embeddings(frames) @ functional.normalize(self.language_vectors).T

    @torch.no_grad()
    def estimate_normalization(self, frames: torch.Tensor) -> None:
        """In training mode, store the batch normalization statistics of `frames` for evaluation."""
        normalizations = [module for module in self.modules() if isinstance(module, BatchNormalization)]
        for normalization in normalizations:
            normalization.track_running_stats = True
        self.compute_embeddings(frames)
        for normalization in normalizations:
            normalization.track_running_stats = False

    def export_extractor(self) -> XvectorExtractor:
        scale, offset = self.pooled_normalization.export_scale_and_offset()
        embedding = _export_linear(self.embedding)
        return XvectorExtractor(
            input_layer=self.input_layer.export_layer(),
            blocks=tuple(block.export_block() for block in self.blocks),
            aggregation=_export_linear(self.aggregation),
            attention_hidden=_export_linear(self.attention_hidden),
            attention_output=_export_linear(self.attention_output),
            embedding=AffineLayer(scale[:, None] * embedding.weight, embedding.transform(offset)),
        )
