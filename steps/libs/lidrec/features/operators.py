"""The array operations from which Whisper's forward pass is built, and their implementation on the CPU."""

import math
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np

from lidrec.utils.arrays import Matrix, Vector
from lidrec.utils.jit import compile_kernel
lazy from lidrec.features.int16_matmul import IS_FASTER_THAN_FLOAT, Int16Linear

type DeviceArray = Any  # a float32 NumPy array or PyTorch tensor
type Linear = Callable[[DeviceArray], DeviceArray]

LAYER_NORM_EPSILON = 1e-5

_MAX_ATTENTION_SCORES = 2**19  # computed at a time, so that they stay in the cache
# erf(z) = 1 - p(z)^-16 within 3e-7 for z >= 0 (Abramowitz and Stegun, 7.1.28), highest power first.
_ERF_COEFFICIENTS = tuple(
    map(np.float32, (0.0000430638, 0.0002765672, 0.0001520143, 0.0092705272, 0.0422820123, 0.0705230784, 1.0))
)
# The Taylor series of 2^x, within 2e-7 for |x| <= 0.5, highest power first.
_EXP2_COEFFICIENTS = tuple(np.float32(math.log(2) ** n / math.factorial(n)) for n in reversed(range(7)))
_MIN_EXP2_ARGUMENT = np.float32(-60)  # keeps the weights and their products clear of slow subnormal numbers


class Operators(Protocol):
    """What the forward pass needs beyond the indexing and arithmetic that NumPy and PyTorch share."""

    def to_device(self, array: Matrix) -> DeviceArray:
        """Copy a floating-point array to the device as float32."""

    def to_numpy(self, array: DeviceArray) -> Matrix: ...

    def concatenate(self, arrays: Sequence[DeviceArray], axis: int) -> DeviceArray: ...

    def create_linear(self, weight: Matrix, bias: Vector) -> Linear:
        """Return the map `rows @ weight.T + bias`."""

    def apply_gelu(self, rows: DeviceArray) -> DeviceArray:
        """Apply the exact GELU. `rows` may be overwritten."""

    def standardize_rows(self, rows: DeviceArray) -> DeviceArray:
        """Apply layer normalization without its scale and shift."""

    def apply_attention(
        self,
        queries: DeviceArray,
        keys: DeviceArray,
        values: DeviceArray,
        key_biases: DeviceArray | None = None,
    ) -> DeviceArray:
        """Return softmax(queries keys' + key_biases) values.

        `key_biases` has a value per key. The others have the shape [head_count, position_count, dim].
        """


@compile_kernel
def _apply_gelu(rows: Matrix) -> None:
    for index in range(len(rows)):
        row = rows[index]
        for column in range(len(row)):
            magnitude = abs(row[column])
            erf_argument = min(magnitude * np.float32(0.5**0.5), np.float32(6))
            power = np.float32(0)
            for coefficient in _ERF_COEFFICIENTS:
                power = power * erf_argument + coefficient
            for _ in range(4):
                power *= power
            row[column] = max(row[column], np.float32(0)) - np.float32(0.5) * magnitude / power


@compile_kernel
def _standardize_rows(rows: Matrix) -> Matrix:
    output = np.empty_like(rows)
    dim = rows.shape[1]
    for index in range(len(rows)):
        row, output_row = rows[index], output[index]
        mean = squared_deviations = np.float32(0)
        for column in range(dim):
            mean += row[column]
        mean /= np.float32(dim)
        for column in range(dim):
            squared_deviations += (row[column] - mean) * (row[column] - mean)
        gain = np.float32(1 / np.sqrt(squared_deviations / dim + LAYER_NORM_EPSILON))
        for column in range(dim):
            output_row[column] = (row[column] - mean) * gain
    return output


@compile_kernel
def _exponentiate_rows(rows: Matrix, maxima: Vector) -> Vector:
    """Replace `rows` by exp(rows - maxima), and return their sums. Unlike libm's exp, this vectorizes."""
    sums = np.empty(len(rows), np.float32)
    for index in range(len(rows)):
        row, maximum = rows[index], maxima[index]
        total = np.float32(0)
        for column in range(len(row)):
            argument = max((row[column] - maximum) * np.float32(1 / math.log(2)), _MIN_EXP2_ARGUMENT)
            exponent = np.rint(argument)
            mantissa = np.float32(0)
            for coefficient in _EXP2_COEFFICIENTS:
                mantissa = mantissa * (argument - exponent) + coefficient
            # The bits of 2^exponent in IEEE 754.
            row[column] = mantissa * np.int32((np.int32(exponent) + 127) << 23).view(np.float32)
            total += row[column]
        sums[index] = total
    return sums


class CpuOperators:
    """`Operators` in NumPy and numba. With `allow_int16`, linear layers use int16 where that is faster."""

    def __init__(self, allow_int16: bool) -> None:
        self._use_int16 = allow_int16 and IS_FASTER_THAN_FLOAT

    def to_device(self, array: Matrix) -> Matrix:
        return np.ascontiguousarray(array, np.float32)

    def to_numpy(self, array: Matrix) -> Matrix:
        return array

    def concatenate(self, arrays: Sequence[Matrix], axis: int) -> Matrix:
        return np.concatenate(arrays, axis)

    def create_linear(self, weight: Matrix, bias: Vector) -> Linear:
        if self._use_int16:
            return Int16Linear(weight, bias)
        weight, bias = self.to_device(weight), self.to_device(bias)
        return lambda rows: rows @ weight.T + bias

    def apply_gelu(self, rows: Matrix) -> Matrix:
        _apply_gelu(rows)
        return rows

    def standardize_rows(self, rows: Matrix) -> Matrix:
        return _standardize_rows(np.ascontiguousarray(rows))

    def apply_attention(
        self, queries: Matrix, keys: Matrix, values: Matrix, key_biases: Vector | None = None
    ) -> Matrix:
        output = np.empty(queries.shape, np.float32)
        head_count, query_count, _ = queries.shape
        queries_per_block = max(_MAX_ATTENTION_SCORES // keys.shape[1], 1)
        heads_per_block = max(queries_per_block // query_count, 1)
        for first_head in range(0, head_count, heads_per_block):
            heads = slice(first_head, first_head + heads_per_block)
            for first_query in range(0, query_count, queries_per_block):
                block = heads, slice(first_query, first_query + queries_per_block)
                scores = np.ascontiguousarray(queries[block] @ keys[heads].mT)
                if key_biases is not None:
                    scores += key_biases
                rows = scores.reshape(-1, scores.shape[2])
                sums = _exponentiate_rows(rows, rows.max(axis=1))
                output[block] = scores @ values[heads] / sums.reshape(len(scores), -1, 1)
        return output
