"""Matrix products in 16-bit integers, for the linear layers of neural networks on x86-64.

An x86-64 processor multiplies twice as many int16 as float32 values per instruction, but BLAS has no such
product. Every row of both operands is scaled to a Euclidean norm just under 2^15. By the Cauchy-Schwarz
inequality no int32 sum can then overflow, so the quantization needs no calibration data. The relative error
of a product is about 4e-4, close to that of float16, and a row's result does not depend on the other rows.
"""

import platform
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

from lidrec.utils.arrays import Matrix, Vector
from lidrec.utils.jit import compile_kernel

IS_FASTER_THAN_FLOAT = platform.machine() in ("x86_64", "AMD64")

_ROW_NORM = np.float32(32000)  # leaves a margin under 2^15 for rounding
_LANE_COUNT = 8  # int32 values in a 256-bit register
# One output tile occupies 12 of the 16 registers.
_TILE_ROWS = 6
_TILE_COLUMNS = 2 * _LANE_COUNT
_TILES_PER_BLOCK = 16  # the input rows of one block stay in the L2 cache

_INT32_VECTOR = ir.VectorType(ir.IntType(32), _LANE_COUNT)
_FLOAT_VECTOR = ir.VectorType(ir.FloatType(), _LANE_COUNT)


def _emit_shuffle(builder: ir.IRBuilder, vector: ir.Value, lanes: list[int]) -> ir.Value:
    return builder.shuffle_vector(vector, vector, ir.VectorType(ir.IntType(32), len(lanes))(lanes))


def _emit_pair_products(builder: ir.IRBuilder, left: ir.Value, right: ir.Value) -> ir.Value:
    """Emit the dot product of the int16 pairs in each int32 lane. LLVM compiles this to one `pmaddwd`."""
    value_count = 2 * _LANE_COUNT
    narrow_type = ir.VectorType(ir.IntType(16), value_count)
    wide_type = ir.VectorType(ir.IntType(32), value_count)
    left, right = (builder.sext(builder.bitcast(pairs, narrow_type), wide_type) for pairs in (left, right))
    products = builder.mul(left, right)
    even, odd = (_emit_shuffle(builder, products, list(range(first, value_count, 2))) for first in (0, 1))
    return builder.add(even, odd)


def _emit_tile_product(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> None:
    inputs, weights, output = (
        context.make_array(array_type)(context, builder, value)
        for array_type, value in zip(signature.args, arguments, strict=True)
    )

    def get_pointer(array: Any, row: ir.Value, column: int, value_type: ir.Type) -> ir.Value:
        row_offset = builder.mul(row, builder.extract_value(array.strides, 0))
        byte_offset = builder.add(row_offset, cgutils.intp_t(4 * column))
        return cgutils.pointer_add(builder, array.data, byte_offset, value_type.as_pointer())

    columns = range(0, _TILE_COLUMNS, _LANE_COUNT)
    sums = {
        (row, column): cgutils.alloca_once_value(builder, _INT32_VECTOR(None))
        for row in range(_TILE_ROWS)
        for column in columns
    }
    with cgutils.for_range(builder, builder.extract_value(inputs.shape, 0)) as loop:
        for (row, column), total in sums.items():
            weight_pairs = builder.load(get_pointer(weights, loop.index, column, _INT32_VECTOR), align=4)
            input_pair = builder.load(get_pointer(inputs, loop.index, row, ir.IntType(32)))
            first_lane = builder.insert_element(_INT32_VECTOR(None), input_pair, ir.IntType(32)(0))
            input_pairs = _emit_shuffle(builder, first_lane, [0] * _LANE_COUNT)
            products = _emit_pair_products(builder, input_pairs, weight_pairs)
            builder.store(builder.add(builder.load(total), products), total)
    for (row, column), total in sums.items():
        destination = get_pointer(output, cgutils.intp_t(row), column, _FLOAT_VECTOR)
        builder.store(builder.sitofp(builder.load(total), _FLOAT_VECTOR), destination, align=4)


def _get_panel_product_signature(
    typing_context: Any, input_panel: Any, weight_panel: Any, output: Any
) -> Any:
    return numba.void(input_panel, weight_panel, output), _emit_tile_product


# Stores the product of two panels in `output[:_TILE_ROWS, :_TILE_COLUMNS]`. It is written as LLVM IR because
# numba's loop vectorizer does not keep a tile in registers.
_multiply_panels: Callable[..., Any] = intrinsic(_get_panel_product_signature)


@compile_kernel
def _quantize_rows(rows: Matrix, rows_per_panel: int) -> tuple[Matrix, Vector]:
    """Return int16 pairs viewed as int32 [panel_count, dim / 2, rows_per_panel], and each row's scale."""
    row_count, dim = rows.shape
    panels = np.zeros((-(-row_count // rows_per_panel), (dim + 1) // 2, rows_per_panel), np.int32)
    scales = np.empty(row_count, np.float32)
    pairs = np.zeros(panels.shape[1], np.int32)
    values = pairs.view(np.int16)
    for index in range(row_count):
        row = rows[index]
        squared_norm = np.float32(1e-30)
        for column in range(dim):
            squared_norm += row[column] * row[column]
        gain = _ROW_NORM / np.sqrt(squared_norm)
        scales[index] = np.float32(1) / gain
        for column in range(dim):
            values[column] = np.int32(np.rint(row[column] * gain))
        destination = panels[index // rows_per_panel, :, index % rows_per_panel]
        for column in range(len(pairs)):
            destination[column] = pairs[column]
    return panels, scales


@compile_kernel
def _quantize_columns(matrix: Matrix, columns_per_panel: int) -> tuple[Matrix, Vector]:
    """Return the result of `_quantize_rows` for `matrix.T`, reading `matrix` row by row."""
    dim, column_count = matrix.shape
    panel_count = -(-column_count // columns_per_panel)
    gains = np.full(column_count, 1e-30, np.float32)
    for index in range(dim):
        row = matrix[index]
        for column in range(column_count):
            gains[column] += row[column] * row[column]
    for column in range(column_count):
        gains[column] = _ROW_NORM / np.sqrt(gains[column])
    panels = np.empty((panel_count, (dim + 1) // 2, columns_per_panel), np.int32)
    pairs = np.zeros(panel_count * columns_per_panel, np.int32)
    for index in range(panels.shape[1]):
        first_row, second_row = matrix[2 * index], matrix[min(2 * index + 1, dim - 1)]
        second_factor = np.int32(1 << 16 if 2 * index + 1 < dim else 0)
        for column in range(column_count):
            first = np.int32(np.rint(first_row[column] * gains[column]))
            second = np.int32(np.rint(second_row[column] * gains[column]))
            pairs[column] = (first & 0xFFFF) | (second * second_factor)
        for panel in range(panel_count):
            for column in range(columns_per_panel):
                panels[panel, index, column] = pairs[np.uint32(panel * columns_per_panel + column)]
    return panels, np.float32(1) / gains


@compile_kernel
def _compute_product(
    input_panels: Matrix, input_scales: Vector, weight_panels: Matrix, weight_scales: Vector, bias: Vector
) -> Matrix:
    output = np.empty((len(input_panels) * _TILE_ROWS, len(weight_panels) * _TILE_COLUMNS), np.float32)
    for first_tile in range(0, len(input_panels), _TILES_PER_BLOCK):
        end_tile = min(first_tile + _TILES_PER_BLOCK, len(input_panels))
        for panel in range(len(weight_panels)):
            for tile in range(first_tile, end_tile):
                destination = output[tile * _TILE_ROWS :, panel * _TILE_COLUMNS :]
                _multiply_panels(input_panels[tile], weight_panels[panel], destination)
        for index in range(first_tile * _TILE_ROWS, min(end_tile * _TILE_ROWS, len(input_scales))):
            row = output[index]
            input_scale = input_scales[index]
            for column in range(len(bias)):
                row[column] = row[column] * input_scale * weight_scales[column] + bias[column]
    return output


def _quantize_operand(rows: Matrix, rows_per_panel: int) -> tuple[Matrix, Vector]:
    """Quantize `rows`, without a transposed copy if its columns are contiguous."""
    if rows.strides[0] == rows.itemsize:
        return _quantize_columns(np.ascontiguousarray(rows.T, np.float32), rows_per_panel)
    return _quantize_rows(np.ascontiguousarray(rows, np.float32), rows_per_panel)


def multiply_matrices(left: Matrix, right: Matrix) -> Matrix:
    """Return `left @ right` as float32: in int16 where that is faster, and otherwise by BLAS."""
    if not IS_FASTER_THAN_FLOAT:
        return np.asarray(left @ right, np.float32)
    bias = np.zeros(right.shape[1], np.float32)
    operands = *_quantize_operand(left, _TILE_ROWS), *_quantize_operand(right.T, _TILE_COLUMNS)
    return np.ascontiguousarray(_compute_product(*operands, bias)[: len(left), : len(bias)])


class Int16Linear:
    """The map `rows @ weight.T + bias`, for `weight` [output_dim, input_dim] and `bias` [output_dim]."""

    def __init__(self, weight: Matrix, bias: Vector) -> None:
        self._panels, self._scales = _quantize_rows(np.ascontiguousarray(weight, np.float32), _TILE_COLUMNS)
        self._bias = np.array(bias, np.float32)

    def __call__(self, rows: Matrix) -> Matrix:
        input_panels, input_scales = _quantize_rows(np.ascontiguousarray(rows, np.float32), _TILE_ROWS)
        output = _compute_product(input_panels, input_scales, self._panels, self._scales, self._bias)
        return np.ascontiguousarray(output[: len(rows), : len(self._bias)])
