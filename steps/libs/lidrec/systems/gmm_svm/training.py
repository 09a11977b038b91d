"""One iteration of GMM-SVM: select samples and features with the previous level's SVMs, then train.

Section and equation numbers refer to the GMM-SVM paper.
"""

from typing import NamedTuple

import numpy as np

from lidrec.classifiers.blocks import compute_weighted_sums
from lidrec.classifiers.linear_svm import LinearSvm
from lidrec.classifiers.nap import estimate_nuisance_subspace
from lidrec.classifiers.selection import (
    compute_margin_violations,
    rank_within_groups,
    select_balanced_rows,
    select_features,
)
from lidrec.classifiers.svm_solvers import solve_one_versus_rest
from lidrec.systems.gmm_svm.config import SvmConfig
from lidrec.systems.gmm_svm.level_samples import LevelSamples
from lidrec.utils.arrays import Indices, Mask


class IterationResult(NamedTuple):
    level_name: str
    svm: LinearSvm
    sample_count: int  # after sample selection
    candidate_count: int  # before sample selection
    alpha_by_segment_id: dict[str, float]  # each support vector's largest alpha over the languages

    def describe_level(self) -> str:
        return f"{self.level_name} s" if self.level_name.isdigit() else "whole utterances"

    def describe_selection(self) -> str:
        samples = f"{self.sample_count:,} of {self.candidate_count:,} samples"
        return f"{self.describe_level()}: {samples}, {self.svm.weights.shape[1]:,} features"


def select_next_features(svm: LinearSvm, features_per_class: int) -> Indices | None:
    """Select features by |W| (section 4.2), as indices into the supervector. 0 keeps those of `svm`."""
    if features_per_class == 0 or features_per_class >= svm.weights.shape[1]:
        return svm.feature_indices
    selected = select_features(svm.weights, features_per_class)
    return selected if svm.feature_indices is None else svm.feature_indices[selected]


def select_samples(
    level: LevelSamples, is_candidate: Mask, previous: IterationResult | None, config: SvmConfig, seed: int
) -> Indices:
    """Return up to `config.budget` sorted rows of `level` to train on, balanced by language.

    The hardest samples are mostly noise from a few speakers, so the budget does not go to them alone.
    Scheme 1 samples at random. Scheme 2 takes one child per support vector, by descending alpha, before it
    takes a second child of any.
    """
    rows = np.flatnonzero(is_candidate)
    labels = level.labels[rows]
    # A row has the same random priority in every fold, so that the folds select mostly the same samples.
    priorities = np.random.default_rng(seed).random(len(is_candidate))[rows]
    if previous is None or config.scheme == 0:
        is_informative = np.ones(len(rows), bool)
        priorities -= level.copy_indices[rows].clip(0)  # originals and format copies before perturbed ones
    elif config.scheme == 1:
        is_informative = compute_margin_violations(level.compute_scores(previous.svm, rows), labels) > 0
    else:
        parent_ids = [level.segments[row].parent_id for row in rows]
        alphas = np.array([previous.alpha_by_segment_id.get(parent_id, 0.0) for parent_id in parent_ids])
        sibling_ranks = rank_within_groups(priorities, np.unique(parent_ids, return_inverse=True)[1])
        is_informative = alphas > 0
        priorities = alphas / (alphas.max() + 1) - sibling_ranks
    # A language with no informative sample keeps all of its samples, or the next SVMs would lack it.
    is_informative |= ~np.isin(labels, labels[is_informative])
    selected = select_balanced_rows(priorities[is_informative], labels[is_informative], config.budget)
    return rows[is_informative][selected]


def train_iteration(
    level: LevelSamples,
    is_candidate: Mask,
    previous: IterationResult | None,
    feature_indices: Indices | None,
    config: SvmConfig,
    seed: int,
) -> IterationResult:
    """Train one SVM per language on the samples that `previous` selects among `is_candidate` [row_count].

    `previous` is None on the first level. `feature_indices` is None for all features.
    """
    rows = select_samples(level, is_candidate, previous, config, seed)
    return train_on_rows(level, rows, int(is_candidate.sum()), feature_indices, config, seed)


def train_on_rows(
    level: LevelSamples,
    rows: Indices,
    candidate_count: int,
    feature_indices: Indices | None,
    config: SvmConfig,
    seed: int,
) -> IterationResult:
    """Train on `rows`, which `select_samples` selected among `candidate_count` rows."""
    matrices = level.build_matrices(rows, feature_indices, config.budget)
    gram = matrices.gram
    gram_rows = np.searchsorted(matrices.rows, rows)
    labels = level.labels[matrices.rows]
    if config.nap_rank:
        nuisance_basis = estimate_nuisance_subspace(gram, labels, gram_rows, config.nap_rank, seed)
        nuisance_coordinates = gram @ nuisance_basis
        gram = gram - nuisance_coordinates @ nuisance_coordinates.T
    solution = solve_one_versus_rest(
        gram,
        labels,
        level.language_count,
        gram_rows,
        level.weights[rows],
        cost=config.cost,
        loss=config.loss,
        seed=seed,
    )
    coefficients = solution.coefficients
    if config.nap_rank:  # projecting W once makes it unnecessary to project the test vectors
        coefficients = coefficients - nuisance_basis @ (nuisance_coordinates.T @ coefficients)
    weights = compute_weighted_sums(matrices.vectors, coefficients)  # eq. 6

    alphas = np.abs(solution.coefficients[gram_rows]).max(axis=1)
    return IterationResult(
        level_name=level.name,
        svm=LinearSvm(weights, solution.bias, feature_indices),
        sample_count=len(rows),
        candidate_count=candidate_count,
        alpha_by_segment_id={
            level.segments[row].id: float(alpha) for row, alpha in zip(rows, alphas, strict=True) if alpha > 0
        },
    )
