"""LDA, then one diagonal Gaussian per class (section 3.1 of the PPRLM paper; Suo et al., 2008)."""

from typing import Self

import numpy as np
lazy from sklearn.covariance import ledoit_wolf_shrinkage

from lidrec.classifiers.blocks import get_row_blocks
from lidrec.classifiers.preprocessing import compute_class_means
from lidrec.metrics import compute_class_weights
from lidrec.utils.arrays import Indices, Matrix, Vector, component

_MIN_SHRINKAGE = 1e-4  # keeps the covariance invertible at float32 precision
_ROWS_PER_SCATTER_BLOCK = 4096  # a block's product is in float32, and the sum of the blocks in float64
_VARIANCE_PRIOR_ROW_COUNT = 10  # the weight of the pooled variance in a class's own variance


def _solve_shrunk_covariance(residuals: Matrix, shrinkage: float, targets: Matrix) -> Matrix:
    """Return W^-1 targets, where W is residuals' residuals, shrunk toward a multiple of the identity.

    `residuals` is [row_count, dim]. The linear system has the smaller of these two sizes. scikit-learn's LDA
    solves the same one, but with a covariance per class and an SVD, which take minutes at 2,560 dimensions.
    """
    row_count, dim = residuals.shape
    ridge = shrinkage * np.einsum("nd,nd->", residuals, residuals, dtype=np.float64) / dim

    def solve_with_ridge(scatter: Matrix, right_side: Matrix) -> Matrix:
        scatter *= 1 - shrinkage
        scatter[np.diag_indices_from(scatter)] += ridge
        return np.linalg.solve(scatter, right_side)

    if row_count >= dim:
        scatter = np.zeros((dim, dim))
        for rows in get_row_blocks(residuals, _ROWS_PER_SCATTER_BLOCK):
            scatter += residuals[rows].T @ residuals[rows]
        return solve_with_ridge(scatter, targets)
    # The Woodbury identity. Its subtraction cancels, so it needs float64.
    residuals = residuals.astype(np.float64)
    coefficients = solve_with_ridge(residuals @ residuals.T, residuals @ targets)
    return np.asarray((targets - (1 - shrinkage) * (residuals.T @ coefficients)) / ridge)


def _compute_discriminants(
    vectors: Matrix, labels: Indices, means: Matrix, shrinkage: float | None
) -> Matrix:
    """Return W^-1 (means - their mean)' [vector_dim, class_count], for the shrunk within-class covariance W.

    The dimensions are standardized, so shrinking toward the identity is shrinking toward W's diagonal.
    """
    weights = compute_class_weights(labels)
    residuals = np.empty(vectors.shape, np.float32)  # weighted, so that W is residuals' residuals
    for rows in get_row_blocks(vectors):
        residuals[rows] = (vectors[rows] - means[labels[rows]]) * np.sqrt(weights[rows, None])
    variances = np.einsum("nd,nd->d", residuals, residuals, dtype=np.float64)
    # A dimension may be constant within every class, or over all rows. The latter is dropped.
    deviations = np.sqrt(np.maximum(variances, 1e-6 * means.var(axis=0)))
    columns = np.flatnonzero(deviations > 1e-12 * np.abs(means).max(axis=0))
    deviations = deviations[columns]
    if len(columns) < vectors.shape[1]:
        residuals = residuals[:, columns]
    residuals /= deviations.astype(np.float32)

    # These are the solution if there is no within-class variation to estimate.
    coefficients = ((means - means.mean(axis=0))[:, columns] / deviations).T
    if np.any(variances[columns] > 1e-6 * deviations**2):
        if shrinkage is None:
            shrinkage = ledoit_wolf_shrinkage(residuals * np.sqrt(len(labels)), assume_centered=True)
        shrinkage = float(np.clip(shrinkage, _MIN_SHRINKAGE, 1))
        coefficients = _solve_shrunk_covariance(residuals, shrinkage, coefficients)

    discriminants = np.zeros((vectors.shape[1], len(means)))
    discriminants[columns] = coefficients / deviations[:, None]
    return discriminants


@component
class GaussianBackend:
    center: Vector  # [vector_dim]
    projection: Matrix  # [vector_dim, rank], rank < class_count; whitens the within-class covariance
    means: Matrix  # [class_count, rank]
    variances: Matrix  # [class_count, rank]

    @classmethod
    def fit(
        cls,
        vectors: Matrix,
        labels: Indices,
        folds: Indices,
        *,
        seed: int,
        shrinkage: float | None = None,
        tied: bool = True,
    ) -> Self:
        """See `FitFunction`. The fit is deterministic, and uses neither `folds` nor `seed`.

        `shrinkage`, from 0 to 1, moves the within-class covariance toward its diagonal; None uses the
        Ledoit-Wolf estimate. If `tied` is false, each class has its own variances after LDA.
        """
        means = compute_class_means(vectors, labels)
        center = means.mean(axis=0)
        discriminants = _compute_discriminants(vectors, labels, means, shrinkage)
        # The LDA axes lie in the span of the discriminants, so a small eigenproblem finds them.
        eigenvalues, eigenvectors = np.linalg.eigh((means - center) @ discriminants)
        axes = np.flatnonzero(eigenvalues > 1e-10 * max(eigenvalues[-1], 1e-10))[::-1][: len(means) - 1]
        projection = discriminants @ (eigenvectors[:, axes] / np.sqrt(eigenvalues[axes]))
        projected_means = (means - center) @ projection
        if tied:
            return cls(center, projection, projected_means, np.ones_like(projected_means))

        projected = np.concatenate(
            [(vectors[rows] - center) @ projection for rows in get_row_blocks(vectors)]
        )
        class_variances = compute_class_means(np.square(projected - projected_means[labels]), labels)
        # LDA underestimates its training rows' variance, so only the ratio to the pooled one is used.
        ratios = (class_variances + 1e-6) / (class_variances.mean(axis=0) + 1e-6)
        row_counts = np.bincount(labels)[:, None]
        variances = (row_counts * ratios + _VARIANCE_PRIOR_ROW_COUNT) / (
            row_counts + _VARIANCE_PRIOR_ROW_COUNT
        )
        return cls(center, projection, projected_means, variances)

    def decision_function(self, vectors: Matrix) -> Matrix:
        """Compute log-likelihoods [row_count, class_count] (eq. 2), minus each row's mean."""
        precisions = 1 / self.variances
        constants = (np.square(self.means) * precisions + np.log(self.variances)).sum(axis=1)
        scores = np.empty((len(vectors), len(self.means)))
        for rows in get_row_blocks(vectors):
            projected = (vectors[rows] - self.center) @ self.projection
            quadratic_terms = np.square(projected) @ precisions.T
            scores[rows] = projected @ (self.means * precisions).T - (quadratic_terms + constants) / 2
        return scores - scores.mean(axis=1, keepdims=True)
