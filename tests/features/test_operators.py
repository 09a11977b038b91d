import numpy as np
import pytest
from scipy import special

from lidrec.features.int16_matmul import Int16Linear, multiply_matrices
from lidrec.features.operators import CpuOperators


@pytest.mark.parametrize("shape", [(1, 2, 1), (7, 33, 5), (6, 16, 16), (205, 2048, 40)])
def test_int16_linear_matches_float64(shape):
    row_count, input_dim, output_dim = shape
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(row_count, input_dim)) * np.geomspace(1e-3, 1e3, row_count)[:, None]
    weight = rng.normal(size=(output_dim, input_dim))
    bias = 1e-3 * rng.normal(size=output_dim)
    errors = Int16Linear(weight, bias)(rows) - (rows @ weight.T + bias)
    norm_products = np.outer(np.linalg.norm(rows, axis=1), np.linalg.norm(weight, axis=1))
    assert np.abs(errors / norm_products).max() < 1e-4


def test_int16_linear_does_not_overflow_on_parallel_one_hot_or_zero_rows():
    rows = np.array([np.ones(5120), -np.ones(5120), 1e4 * np.eye(1, 5120)[0], np.zeros(5120)])
    np.testing.assert_allclose(Int16Linear(rows, np.zeros(4))(rows), rows @ rows.T, rtol=3e-3)


def test_int16_linear_row_is_independent_of_other_rows():
    rng = np.random.default_rng(0)
    linear = Int16Linear(rng.normal(size=(20, 64)), rng.normal(size=20))
    rows = rng.normal(size=(100, 64))
    np.testing.assert_array_equal(linear(rows)[97:98], linear(rows[97:98]))


def test_gelu_matches_error_function():
    values = np.concatenate([np.linspace(-12, 12, 10001), [-1e6, 1e6]]).astype(np.float32)[None]
    expected = values * special.ndtr(values.astype(np.float64))
    np.testing.assert_allclose(CpuOperators(False).apply_gelu(values), expected, rtol=1e-6, atol=5e-6)


@pytest.mark.parametrize("position_count", [5, 400, 800])
def test_attention_matches_softmax_with_large_scores(position_count):
    queries, keys, values = 6 * np.random.default_rng(0).standard_normal(
        (3, 5, position_count, 8), np.float32
    )
    expected = special.softmax(queries.astype(np.float64) @ keys.mT, axis=2) @ values
    np.testing.assert_allclose(
        CpuOperators(False).apply_attention(queries, keys, values), expected, atol=1e-3
    )


@pytest.mark.parametrize("left_order", ["C", "F"])
@pytest.mark.parametrize("right_order", ["C", "F"])
@pytest.mark.parametrize("shape", [(7, 13, 21), (12, 32, 16), (1, 1, 1), (3, 0, 2)])
def test_product_matches_float64_in_any_memory_layout(shape, left_order, right_order):
    rng = np.random.default_rng(0)
    left = np.asarray(rng.normal(size=shape[:2]), np.float32, left_order)
    right = np.asarray(rng.normal(size=shape[1:]), np.float32, right_order)
    np.testing.assert_allclose(multiply_matrices(left, right), left.astype(np.float64) @ right, atol=5e-3)
