"""i-vectors (Dehak et al., 2011): the total variability model, its extraction and its EM steps.

With occupancies N_c and whitened first-order statistics F_c, a segment's latent factor has the posterior
precision L = I + sum_c N_c T_c' T_c and the posterior mean L^-1 sum_c T_c' F_c.
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
lazy from scipy.linalg import blas, lapack

from lidrec.errors import LidrecError
from lidrec.gmm.statistics import BaumWelchStats
from lidrec.gmm.ubm import Ubm, UbmExtractor
from lidrec.systems.parts import implements_extractor
from lidrec.utils.arrays import Indices, Matrix, Vector, component
lazy from lidrec.systems.ivector.cholesky import solve_packed_systems

SEGMENTS_PER_BATCH = 256  # one matrix product computes all their precisions
_ACCUMULATOR_ROWS_PER_BLOCK = 512
_RIDGE_FACTOR = 1e-2  # regularizes the Gaussians that have almost no occupancy


def _get_packing_indices(rank: int) -> tuple[Indices, Indices]:
    """Return flat indices that pack a symmetric matrix's lower triangle, and 2-D ones to unpack it."""
    rows, columns = np.tril_indices(rank)
    unpack_indices = np.empty((rank, rank), np.intp)
    unpack_indices[rows, columns] = unpack_indices[columns, rows] = np.arange(len(rows))
    return rows * rank + columns, unpack_indices


def _check_cholesky_status(status: int) -> None:
    if status != 0:
        raise LidrecError(
            f"i-vector training diverged: a Cholesky factorization failed (LAPACK info={status}). "
            "Lower --ivector.dim or --ivector.num-iters."
        )


def _add_outer_products(accumulator: dict[str, Matrix], name: str, left: Matrix, right: Matrix) -> None:
    """Add left' right to accumulator[name], in blocks, to avoid a temporary array of the same size."""
    if name not in accumulator:
        accumulator[name] = np.zeros((left.shape[1], right.shape[1]), np.float32)
    for start in range(0, left.shape[1], _ACCUMULATOR_ROWS_PER_BLOCK):
        block = slice(start, start + _ACCUMULATOR_ROWS_PER_BLOCK)
        accumulator[name][block] += left[:, block].T @ right


@implements_extractor
@component
class IvectorExtractor(UbmExtractor):
    loadings: Matrix  # T, in units of the UBM's standard deviations: [gaussian_count, feature_dim, rank]
    frame_weight: float  # scales the statistics; below 1, since adjacent frames are correlated

    @property
    def rank(self) -> int:
        return int(self.loadings.shape[2])

    @cached_property
    def _packed_loading_products(self) -> Matrix:
        """T_c' T_c of each Gaussian: [gaussian_count, packed_size]."""
        pack_indices, _ = _get_packing_indices(self.rank)
        products = np.empty((len(self.loadings), len(pack_indices)), np.float32)
        for product, block in zip(products, self.loadings, strict=True):
            np.take(block.T @ block, pack_indices, out=product, mode="clip")
        return products

    def _whiten_statistics(self, batch: Sequence[BaumWelchStats]) -> tuple[Matrix, Matrix]:
        """Return N [batch_size, gaussian_count] and F [batch_size, gaussian_count * feature_dim]."""
        gmm = self.ubm.gmm
        scales = gmm.variances**-0.5
        gains = np.full(gmm.gaussian_count, self.frame_weight, np.float32)
        first_order = np.empty((len(batch), scales.size), np.float32)
        for row, stats in zip(first_order, batch, strict=True):
            row[:] = stats.compute_offsets(gmm, gmm.means, scales, gains).ravel()
        return np.array([stats.occupancies for stats in batch]) * gains, first_order

    def _compute_natural_parameters(self, occupancies: Matrix, first_order: Matrix) -> tuple[Matrix, Matrix]:
        """Return the packed precisions L [batch_size, packed_size] and T' F [batch_size, rank]."""
        _, unpack_indices = _get_packing_indices(self.rank)
        precisions = occupancies @ self._packed_loading_products
        precisions[:, unpack_indices.diagonal()] += 1
        return precisions, first_order @ self.loadings.reshape(-1, self.rank)

    def extract_vectors(self, batch: Sequence[BaumWelchStats]) -> Matrix:
        """Compute the length-normalized posterior means: [batch_size, rank]."""
        precisions, linear_terms = self._compute_natural_parameters(*self._whiten_statistics(batch))
        means = solve_packed_systems(precisions, linear_terms)
        return np.asarray(means / np.maximum(np.linalg.norm(means, axis=1, keepdims=True), 1e-12))

    def extract_vector(self, stats: BaumWelchStats) -> Vector:
        """Compute one length-normalized i-vector: [rank]."""
        return np.asarray(self.extract_vectors([stats])[0])

    def accumulate_initial_expectations(
        self, batch: Sequence[BaumWelchStats], accumulator: dict[str, Matrix]
    ) -> None:
        """Run the E step for loadings near zero, where L and E[w w'] are the identity and E[w] is T' F."""
        occupancies, first_order = self._whiten_statistics(batch)
        means = first_order @ self.loadings.reshape(-1, self.rank)
        _add_outer_products(accumulator, "cross_moments", first_order, means)
        accumulator["occupancies"] = accumulator.get("occupancies", 0) + occupancies.sum(axis=0)

    def accumulate_expectations(
        self, batch: Sequence[BaumWelchStats], accumulator: dict[str, Matrix]
    ) -> None:
        """Run the E step on `batch`, and add the result to `accumulator`, which may be empty."""
        occupancies, first_order = self._whiten_statistics(batch)
        # Each row is overwritten in place: L with E[w w'], and T' F with E[w].
        second_moments, means = self._compute_natural_parameters(occupancies, first_order)
        pack_indices, unpack_indices = _get_packing_indices(self.rank)
        for packed, mean in zip(second_moments, means, strict=True):
            # LAPACK works on the upper triangle of the transpose, which is our lower triangle.
            factor, status = lapack.spotrf(packed[unpack_indices].T, overwrite_a=True, clean=False)
            _check_cholesky_status(status)
            mean[:] = lapack.spotrs(factor, mean)[0]
            covariance, _ = lapack.spotri(factor, overwrite_c=True)
            second_moment = blas.ssyr(1.0, mean, a=covariance, overwrite_a=True)
            np.take(second_moment.T, pack_indices, out=packed, mode="clip")
        _add_outer_products(accumulator, "weighted_second_moments", occupancies, second_moments)
        _add_outer_products(accumulator, "cross_moments", first_order, means)
        batch_sum = second_moments.sum(axis=0, dtype=np.float64)
        accumulator["second_moment_sum"] = accumulator.get("second_moment_sum", 0) + batch_sum
        accumulator["segment_count"] = accumulator.get("segment_count", np.zeros(1)) + len(batch)


def estimate_initial_loadings(accumulator: dict[str, Matrix]) -> Matrix:
    """Run the M step after `accumulate_initial_expectations`. Returns [gaussian_count, feature_dim, rank]."""
    occupancies, cross_moments = accumulator["occupancies"], accumulator["cross_moments"]
    loadings = cross_moments.reshape(len(occupancies), -1, cross_moments.shape[1])
    return np.asarray(loadings / (occupancies + _RIDGE_FACTOR)[:, None, None], np.float32)


def estimate_loadings(accumulator: dict[str, Matrix]) -> Matrix:
    """Run the M step, then minimum divergence, which makes the prior covariance the identity again.

    Overwrites `accumulator`. Returns [gaussian_count, feature_dim, rank].
    """
    weighted_second_moments = accumulator["weighted_second_moments"]
    rank = accumulator["cross_moments"].shape[1]
    _, unpack_indices = _get_packing_indices(rank)
    prior_covariance = accumulator["second_moment_sum"][unpack_indices] / accumulator["segment_count"]
    ridge = (_RIDGE_FACTOR * prior_covariance).astype(np.float32)
    loadings = accumulator["cross_moments"].reshape(len(weighted_second_moments), -1, rank)
    for block, packed in zip(loadings, weighted_second_moments, strict=True):
        _, solution, status = lapack.sposv((packed[unpack_indices] + ridge).T, block.T, overwrite_a=True)
        _check_cholesky_status(status)
        block[:] = solution.T
    prior_factor = np.linalg.cholesky(prior_covariance).astype(np.float32)
    return np.asarray(loadings.reshape(-1, rank) @ prior_factor).reshape(loadings.shape)


def initialize_loadings(ubm: Ubm, rank: int, rng: np.random.Generator) -> Matrix:
    """Draw small random loadings: [gaussian_count, feature_dim, rank]."""
    return rng.standard_normal((*ubm.gmm.means.shape, rank), np.float32) * np.float32(0.02 / np.sqrt(rank))
