"""The GMM acoustic model."""

import numpy as np
import pytest
from scipy import special, stats

from lidrec.errors import LidrecError
from lidrec.phone_recognition.acoustic_model import (
    GmmAcousticModel,
    compute_moments,
    expand_frames,
    split_gaussians,
)


@pytest.fixture
def model():
    rng = np.random.default_rng(0)
    pdf_offsets = np.array([0, 1, 5, 8])
    weights = np.concatenate([rng.dirichlet(np.ones(size)) for size in np.diff(pdf_offsets)])
    return GmmAcousticModel(pdf_offsets, weights, rng.normal(size=(8, 6)), rng.uniform(0.3, 2, (8, 6)))


def test_log_likelihoods_and_statistics_match_the_formulas(model):
    frames = np.random.default_rng(1).normal(0, 2, (300, 6))
    expanded_frames = expand_frames(frames)
    log_densities = stats.norm.logpdf(frames[:, None], model.means, np.sqrt(model.variances)).sum(axis=2)
    scores_by_pdf = np.split(np.log(model.weights) + log_densities, model.pdf_offsets[1:-1], axis=1)
    expected = np.column_stack([special.logsumexp(scores, axis=1) for scores in scores_by_pdf])
    np.testing.assert_allclose(model.compute_log_likelihoods(expanded_frames), expected, atol=1e-3)
    pdf_ids = np.array([2, 0])
    np.testing.assert_allclose(
        model.compute_log_likelihoods(expanded_frames, pdf_ids), expected[:, pdf_ids], atol=1e-3
    )

    sums = np.zeros((8, 13), np.float32)
    model.accumulate_statistics(expanded_frames, np.ones(300, np.int64), sums)
    np.testing.assert_allclose(
        sums[1:5], special.softmax(scores_by_pdf[1], axis=1).T @ expanded_frames, atol=0.2
    )
    assert not sums[[0, 5, 6, 7]].any()


@pytest.mark.parametrize(
    "dim, pdf_ids, stats_shape, argument",
    [
        (5, [0, 0], (8, 13), "expanded_frames"),
        (6, [0], (8, 13), "expanded_frames"),
        (6, [0, 3], (8, 13), "pdf_ids"),
        (6, [0, 0], (7, 13), "stats"),
    ],
)
def test_mismatched_dimensions_are_rejected(model, dim, pdf_ids, stats_shape, argument):
    with pytest.raises(LidrecError, match=f"^{argument} must"):
        model.accumulate_statistics(
            expand_frames(np.zeros((2, dim))), np.array(pdf_ids), np.zeros(stats_shape)
        )
    with pytest.raises(LidrecError, match=r"\[2, 13\], not \[2, 15\]"):
        model.compute_log_likelihoods(expand_frames(np.zeros((2, 7))))


def test_splitting_preserves_the_moments_per_fold():
    rng = np.random.default_rng(0)
    fold_stats = np.array(
        [[expand_frames(rng.normal(size=(n, 2))).sum(axis=0) for n in (500, 5, 300)] for _ in range(2)]
    )
    pdf_offsets, split_stats = split_gaussians(np.arange(4), fold_stats, 12, rng)
    assert list(pdf_offsets) == [0, 2, 3, 5]  # the second Gaussian has too few frames to split
    pdf_stats = np.add.reduceat(split_stats, pdf_offsets[:-1], axis=1)
    np.testing.assert_allclose(pdf_stats[..., :3], fold_stats[..., :3], atol=1e-3)
    means, variances = compute_moments(split_stats)
    np.testing.assert_allclose(
        variances, np.repeat(compute_moments(fold_stats)[1], [2, 1, 2], axis=1), atol=1e-4
    )
    assert (means[:, 0] != means[:, 1]).all()
