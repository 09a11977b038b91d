"""The linear SVM, its solvers, NAP, and the selection of rows and features."""

import numpy as np
import pytest
from sklearn.svm import LinearSVC

from lidrec.classifiers import linear_svm, nap
from lidrec.classifiers.blocks import compute_gram_matrix, compute_weighted_sums
from lidrec.classifiers.linear_svm import LinearSvm, compute_speaker_weights
from lidrec.classifiers.selection import select_balanced_rows, select_features
from lidrec.classifiers.svm_solvers import solve_one_versus_rest
from synthetic_vectors import make_axis_clusters


def solve_on_first_rows(vectors, labels, row_count, loss="squared_hinge", **options):
    gram = compute_gram_matrix(vectors)
    solution = solve_one_versus_rest(
        gram, labels, 3, np.arange(row_count), np.ones(row_count), loss=loss, **options
    )
    return solution, LinearSvm(compute_weighted_sums(vectors, solution.coefficients), solution.bias)


def test_squared_hinge_solver_matches_liblinear(caplog):
    vectors, labels, _ = make_axis_clusters(120)
    solution, svm = solve_on_first_rows(vectors, labels, 90, cost=2.0, seed=0)
    mean_squared_length = np.square(vectors[:90]).sum(axis=1).mean()
    reference = LinearSVC(
        C=2 / mean_squared_length, intercept_scaling=np.sqrt(0.1 * mean_squared_length), tol=1e-8
    )
    expected = reference.fit(vectors[:90], labels[:90]).decision_function(vectors)
    np.testing.assert_allclose(svm.decision_function(vectors), expected, atol=0.03)
    assert not solution.coefficients[90:].any()
    assert not caplog.records


def test_fit_from_shared_gram_matrix_equals_fit_on_the_rows():
    vectors, labels, folds = make_axis_clusters(120)
    vectors = (vectors + 2).astype(np.float32)
    rows = np.arange(20, 110)
    options = {"seed": 0, "cost": 2.0, "row_weights": np.linspace(0.2, 1, len(rows))}
    expected = LinearSvm.fit(vectors[rows], labels[rows], folds[rows], **options)
    actual = LinearSvm.fit_rows(vectors, compute_gram_matrix(vectors), rows, labels[rows], **options)
    np.testing.assert_allclose(
        actual.decision_function(vectors), expected.decision_function(vectors), atol=0.01
    )


def test_speaker_weights_limit_the_influence_of_one_speaker():
    # One speaker of class 0 has 100 rows at 1, and 8 others a row each at -1. Class 1 is at 0.
    vectors = np.repeat([[1.0], [-1.0], [0.0]], [100, 8, 8], axis=0).astype(np.float32)
    labels, speakers = np.repeat([0, 1], [108, 8]), np.r_[np.zeros(100), 1:17]
    row_weights = compute_speaker_weights(speakers)
    assert row_weights[:100].sum() == pytest.approx(10) and (row_weights[100:] == 1).all()
    unweighted, weighted = (
        LinearSvm.fit(vectors, labels, labels, seed=0, row_weights=weights).weights[0, 0]
        for weights in (None, row_weights)
    )
    assert 0 < weighted < unweighted / 2


def test_hinge_solver_gives_constant_score_to_absent_class():
    vectors, labels, _ = make_axis_clusters(30)
    _, svm = solve_on_first_rows(vectors, labels % 2, 30, loss="hinge", cost=1.0, seed=0)
    assert (svm.decision_function(vectors)[:, 2] == -1).all()


def test_coordinate_descent_reports_non_convergence(caplog):
    vectors, labels, _ = make_axis_clusters(120, dim=3, separation=0)
    solve_on_first_rows(vectors, labels, 120, cost=1e6, seed=0)
    assert [record.levelname for record in caplog.records] == ["WARNING"]
    assert "did not converge in 200 epochs" in caplog.text


def test_coordinate_order_depends_on_seed():
    vectors, labels, _ = make_axis_clusters(90)
    first, second = (
        solve_on_first_rows(vectors, labels, 90, cost=2.0, seed=seed)[1].weights for seed in (0, 1)
    )
    assert 0 < np.abs(first - second).max() < 0.01


def test_solver_rejects_labels_of_wrong_length():
    vectors, labels, _ = make_axis_clusters(30)
    with pytest.raises(ValueError, match=r"\(30, 30\), but there are 27 labels"):
        solve_on_first_rows(vectors, labels[:27], 27, cost=1.0, seed=0)


def test_blockwise_gram_matrix_matches_product():
    vectors = make_axis_clusters(2500, dim=4).vectors
    assert np.abs(compute_gram_matrix(vectors) - vectors @ vectors.T).max() < 1e-4


def test_max_row_count_bounds_gram_matrix(monkeypatch):
    sizes = []

    def compute_and_record_size(vectors):
        sizes.append(len(vectors))
        return compute_gram_matrix(vectors)

    monkeypatch.setattr(linear_svm, "compute_gram_matrix", compute_and_record_size)
    dataset = make_axis_clusters(3000, separation=4)
    svm = LinearSvm.fit(*dataset, seed=0, max_row_count=300)
    assert max(sizes) == 300
    assert (svm.decision_function(dataset.vectors).argmax(axis=1) == dataset.labels).mean() > 0.98


def test_selected_features_are_union_of_largest_weights():
    weights = np.array([[0.1, -5, 0, 3, 0], [4, -2, 0, 0, 1]])
    assert select_features(weights, 1).tolist() == [0, 1]
    assert select_features(weights, 2).tolist() == [0, 1, 3]


def test_balanced_selection_is_round_robin_by_priority():
    priorities, labels = np.array([9, 8, 7, 6, 1, 2.0]), np.array([0, 0, 0, 0, 1, 1])
    assert select_balanced_rows(priorities, labels, 2).tolist() == [0, 5]
    assert select_balanced_rows(priorities, labels, 5).tolist() == [0, 1, 2, 4, 5]


def test_nap_is_reproducible_and_depends_on_seed():
    vectors, labels, _ = make_axis_clusters(90, dim=40)
    gram = compute_gram_matrix(vectors)
    first, repeated, second = (
        nap.estimate_nuisance_subspace(gram, labels, np.arange(90), 3, seed) for seed in (0, 0, 1)
    )
    assert np.array_equal(first, repeated)
    assert not np.array_equal(first, second)


def test_nap_reports_non_convergence(monkeypatch, caplog):
    monkeypatch.setattr(nap, "_MAX_ITERATION_COUNT", 1)
    vectors, labels, _ = make_axis_clusters(300, dim=300)
    basis = nap.estimate_nuisance_subspace(compute_gram_matrix(vectors), labels, np.arange(300), 8, seed=0)
    assert basis.shape[1] < 8
    assert "NAP did not converge" in caplog.text
