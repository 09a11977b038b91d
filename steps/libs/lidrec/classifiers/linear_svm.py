"""One-versus-rest linear SVMs in primal form. Equation numbers refer to the GMM-SVM paper."""

import numpy as np
from numpy.typing import ArrayLike

from lidrec.classifiers.blocks import compute_gram_matrix, compute_weighted_sums
from lidrec.classifiers.selection import compute_margin_violations, select_balanced_rows
from lidrec.classifiers.svm_solvers import DualSolution, solve_one_versus_rest
from lidrec.utils.arrays import Indices, Matrix, Vector, component


def compute_speaker_weights(speakers: ArrayLike) -> Vector:
    """Return row weights that give a speaker with n rows the total weight sqrt(n)."""
    _, speaker_indices, row_counts = np.unique(speakers, return_inverse=True, return_counts=True)
    return np.asarray(row_counts[speaker_indices] ** -0.5)


def _solve_centered(
    gram: Matrix, labels: Indices, class_count: int, row_weights: Vector, cost: float, seed: int
) -> DualSolution:
    rows = np.arange(len(labels))
    return solve_one_versus_rest(
        gram, labels, class_count, rows, row_weights, cost=cost, loss="squared_hinge", seed=seed
    )


@component
class LinearSvm:
    weights: Matrix  # [class_count, selected feature count]
    bias: Vector  # [class_count]
    feature_indices: Indices | None = None  # the selected features; None: all

    @classmethod
    def fit(
        cls,
        vectors: Matrix,
        labels: Indices,
        folds: Indices,
        *,
        seed: int,
        cost: float = 0.5,
        max_row_count: int = 8000,
        row_weights: Vector | None = None,
    ) -> LinearSvm:
        """Fit with the squared hinge loss; see `FitFunction`. `folds` is not used.

        `cost` is C for vectors whose mean squared length is 1. `max_row_count` bounds the Gram matrix: with
        more rows, a first model on a random sample selects the hardest rows as half of a second sample.
        `row_weights` are relative within a class; by default they are equal.
        """
        class_count = int(labels.max()) + 1
        relative_weights = np.ones(len(labels)) if row_weights is None else row_weights
        center = vectors.mean(axis=0, dtype=np.float32)

        def fit_sample(priorities: Vector) -> LinearSvm:
            rows = select_balanced_rows(priorities, labels, max_row_count)
            centered = np.asarray(vectors[rows], np.float32)
            centered -= center
            gram = compute_gram_matrix(centered)
            solution = _solve_centered(gram, labels[rows], class_count, relative_weights[rows], cost, seed)
            weights = compute_weighted_sums(centered, solution.coefficients)  # eq. 6
            return cls(weights, solution.bias - weights @ center)

        priorities = np.random.default_rng(seed).random(len(labels))
        svm = fit_sample(priorities)
        if len(labels) <= max_row_count:
            return svm
        violations = compute_margin_violations(svm.decision_function(vectors), labels)
        priorities = 1 - priorities  # prefers the rows that the first sample lacked
        priorities[select_balanced_rows(violations, labels, max_row_count // 2)] = 2
        return fit_sample(priorities)

    @classmethod
    def fit_rows(
        cls,
        vectors: Matrix,
        gram: Matrix,
        rows: Indices,
        labels: Indices,
        *,
        seed: int,
        cost: float,
        row_weights: Vector,
    ) -> LinearSvm:
        """Give the result of `fit` on `vectors[rows]` and their `labels`, from the Gram matrix of `vectors`.

        The folds of a cross-validation can share `gram`, whose computation takes most of the time of `fit`.
        """
        centered_gram = gram[np.ix_(rows, rows)]
        center_products = centered_gram.mean(axis=1)  # of each row with the mean of the rows
        centered_gram -= center_products - center_products.mean()
        centered_gram -= center_products[:, None]
        solution = _solve_centered(centered_gram, labels, int(labels.max()) + 1, row_weights, cost, seed)
        coefficients = np.zeros((len(vectors), len(solution.bias)), np.float32)
        coefficients[rows] = solution.coefficients - solution.coefficients.mean(axis=0)
        bias = solution.bias - center_products @ coefficients[rows]
        return cls(compute_weighted_sums(vectors, coefficients), bias)

    def decision_function(self, vectors: Matrix) -> Matrix:
        """Map `vectors` [row_count, vector_dim] to decision values [row_count, class_count]."""
        selected = vectors if self.feature_indices is None else vectors[:, self.feature_indices]
        return np.asarray(selected @ self.weights.T + self.bias)  # eq. 5
