"""PyTorch, which only the wav2vec 2.0 family and GPUs need. It is imported on first use."""

import importlib.util
import shutil
from collections.abc import Sequence
from functools import partial

import numpy as np
lazy import torch
lazy from torch.nn import functional

from lidrec.errors import LidrecError
from lidrec.features.operators import LAYER_NORM_EPSILON, DeviceArray, Linear
from lidrec.utils.arrays import Matrix, Vector


def require_encoder_extra(subject: str) -> None:
    """Raise a `LidrecError` that names `subject` unless PyTorch and transformers are installed."""
    if not all(map(importlib.util.find_spec, ("torch", "transformers"))):
        raise LidrecError(f"{subject} requires PyTorch and transformers. Install lidrec's `encoder` extra.")


def is_gpu_software_installed() -> bool:
    """Whether there are an NVIDIA driver and PyTorch. This initializes neither."""
    return bool(shutil.which("nvidia-smi") and importlib.util.find_spec("torch"))


def is_gpu_available() -> bool:
    """Whether PyTorch can use a CUDA device. Without an NVIDIA driver, PyTorch is not imported."""
    return is_gpu_software_installed() and bool(torch.cuda.is_available())


class TorchOperators:
    """`Operators` on a PyTorch device, in float32."""

    def __init__(self, device: str) -> None:
        self._device = device

    def to_device(self, array: Matrix) -> DeviceArray:
        # The copy is writable, which PyTorch requires and a memory-mapped array is not.
        return torch.from_numpy(np.array(array, np.float32)).to(self._device)

    def to_numpy(self, array: DeviceArray) -> Matrix:
        return np.asarray(array.cpu().numpy())

    def concatenate(self, arrays: Sequence[DeviceArray], axis: int) -> DeviceArray:
        return torch.cat(list(arrays), axis)

    def create_linear(self, weight: Matrix, bias: Vector) -> Linear:
        return partial(functional.linear, weight=self.to_device(weight), bias=self.to_device(bias))

    def apply_gelu(self, rows: DeviceArray) -> DeviceArray:
        return functional.gelu(rows)

    def standardize_rows(self, rows: DeviceArray) -> DeviceArray:
        return functional.layer_norm(rows, rows.shape[-1:], eps=LAYER_NORM_EPSILON)

    def apply_attention(
        self,
        queries: DeviceArray,
        keys: DeviceArray,
        values: DeviceArray,
        key_biases: DeviceArray | None = None,
    ) -> DeviceArray:
        mask = None if key_biases is None else key_biases[None]
        return functional.scaled_dot_product_attention(
            queries[None], keys[None], values[None], mask, scale=1.0
        )[0]
