"""Matrix operations in blocks of rows, so that memory stays bounded and the input may be memory-mapped."""

import itertools

import numpy as np

from lidrec.utils.arrays import Matrix
from lidrec.utils.threads import map_in_threads, stream_in_threads

_MAX_VALUES_PER_BLOCK = 2**26


def get_row_blocks(matrix: Matrix, max_row_count: int = 1024) -> list[slice]:
    """Partition the rows of `matrix` into blocks of up to `max_row_count` rows and 256 MiB of float32."""
    row_count, column_count = matrix.shape
    block_size = max(min(_MAX_VALUES_PER_BLOCK // column_count, max_row_count), 1)
    return [slice(start, min(start + block_size, row_count)) for start in range(0, row_count, block_size)]


def compute_gram_matrix(vectors: Matrix) -> Matrix:
    """Compute vectors @ vectors.T in float32, from the blocks of its lower triangle."""
    gram = np.empty((len(vectors), len(vectors)), np.float32)

    def fill_tile(tile: tuple[slice, slice]) -> None:
        columns, rows = tile
        product = vectors[rows] @ vectors[columns].T
        gram[rows, columns] = product
        gram[columns, rows] = product.T

    map_in_threads(fill_tile, itertools.combinations_with_replacement(get_row_blocks(vectors), 2))
    return gram


def compute_weighted_sums(vectors: Matrix, coefficients: Matrix) -> Matrix:
    """Compute coefficients.T @ vectors in float32, for `coefficients` [row_count, sum_count]."""
    sums = np.zeros((coefficients.shape[1], vectors.shape[1]), np.float32)
    for product in stream_in_threads(
        lambda rows: coefficients[rows].T @ vectors[rows], get_row_blocks(vectors)
    ):
        sums += product
    return sums
