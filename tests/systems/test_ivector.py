"""The total variability model."""

import numpy as np
import pytest

from lidrec.errors import LidrecError
from lidrec.gmm.statistics import BaumWelchStats
from lidrec.systems.ivector.total_variability import (
    IvectorExtractor,
    estimate_initial_loadings,
    estimate_loadings,
    initialize_loadings,
)
from synthetic_gmms import make_random_gmm, make_ubm

RNG = np.random.default_rng(3)
UBM = make_ubm(make_random_gmm(RNG, 8, 4))
TRUE_LOADINGS = RNG.normal(0, 0.3, (8, 4, 3)).astype(np.float32)


def sample_statistics(rng):
    occupancies = rng.uniform(2, 40, (8, 1))
    offsets = TRUE_LOADINGS @ rng.normal(size=3) + rng.normal(size=(8, 4)) / np.sqrt(occupancies)
    first_order = occupancies * (UBM.gmm.means + np.sqrt(UBM.gmm.variances) * offsets)
    return BaumWelchStats(occupancies[:, 0].astype("f4"), first_order.astype("f4"), feature_dim=4)


def test_em_recovers_true_subspace():
    rng = np.random.default_rng(0)
    batch = [sample_statistics(rng) for _ in range(400)]
    loadings = initialize_loadings(UBM, 3, rng)
    for _ in range(8):
        accumulator = {}
        IvectorExtractor(UBM, loadings, 1.0).accumulate_expectations(batch, accumulator)
        loadings = estimate_loadings(accumulator)
    actual, expected = (
        matrix.reshape(-1, 3) @ matrix.reshape(-1, 3).T for matrix in (loadings, TRUE_LOADINGS)
    )
    assert np.linalg.norm(actual - expected) < 0.2 * np.linalg.norm(expected)


def test_initial_iteration_equals_em_from_small_loadings():
    rng = np.random.default_rng(0)
    batch = [sample_statistics(rng) for _ in range(50)]
    extractor = IvectorExtractor(UBM, initialize_loadings(UBM, 3, rng) / 100, 1.0)
    exact_accumulator, initial_accumulator = {}, {}
    extractor.accumulate_expectations(batch, exact_accumulator)
    extractor.accumulate_initial_expectations(batch, initial_accumulator)
    expected = estimate_loadings(exact_accumulator)
    actual = estimate_initial_loadings(initial_accumulator)
    np.testing.assert_allclose(actual, expected, atol=1e-3 * np.abs(expected).max())


def test_ivector_is_normalized_posterior_mean():
    stats = sample_statistics(np.random.default_rng(1))
    occupancies, first_order = 0.5 * stats.occupancies, 0.5 * stats.moment_sums
    precision = np.eye(3) + np.einsum("c,cdr,cds->rs", occupancies, TRUE_LOADINGS, TRUE_LOADINGS)
    whitened = (first_order - occupancies[:, None] * UBM.gmm.means) / np.sqrt(UBM.gmm.variances)
    mean = np.linalg.solve(precision, np.einsum("cd,cdr->r", whitened, TRUE_LOADINGS))
    ivector = IvectorExtractor(UBM, TRUE_LOADINGS, frame_weight=0.5).extract_vector(stats)
    np.testing.assert_allclose(ivector, mean / np.linalg.norm(mean), atol=1e-4)


def test_statistics_of_wrong_dimension_are_rejected():
    stats = BaumWelchStats.create_zeros(8, 2, has_second_order=True)
    with pytest.raises(LidrecError, match=r"\(8, 2\), but the UBM has \(8, 4\)"):
        IvectorExtractor(UBM, TRUE_LOADINGS, 1.0).extract_vector(stats)


def test_failed_factorization_is_reported():
    stats = BaumWelchStats(np.full(8, -100, "f4"), np.zeros((8, 4), "f4"), feature_dim=4)
    with pytest.raises(LidrecError, match="diverged"):
        IvectorExtractor(UBM, TRUE_LOADINGS, 1.0).accumulate_expectations([stats], {})
