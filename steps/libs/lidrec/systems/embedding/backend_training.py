"""Training back ends on column subsets of pooled vectors, which hold every layer and may take 300 kB each."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from lidrec.classifiers.gaussian import GaussianBackend
from lidrec.classifiers.protocols import FitFunction
from lidrec.classifiers.scorer import ColumnSubsetBackend, DurationScorer
from lidrec.model_selection.cross_validation import FittedBackend, fit_backend
from lidrec.model_selection.training_set import TrainingSet
from lidrec.utils.arrays import Indices, Matrix

_LDA_SHRINKAGE = 0.6
_MAX_TRAINING_ROWS = 15000


def read_training_set(train_segments_dir: Path, dev_segments_dir: Path, seed: int) -> TrainingSet:
    """Return the held-out rows, and a sample of the other rows whose vectors fit in memory."""
    return TrainingSet.read(train_segments_dir, dev_segments_dir).subsample_rows(_MAX_TRAINING_ROWS, seed)


def fit_lda(vectors: Matrix, labels: Indices, folds: Indices, /, *, seed: int) -> GaussianBackend:
    """Fit LDA, and score by the directions of the class means alone.

    With few speakers and many dimensions, a mean's length mostly reflects its estimation error.
    """
    backend = GaussianBackend.fit(vectors, labels, folds, seed=seed, shrinkage=_LDA_SHRINKAGE)
    lengths = np.linalg.norm(backend.means, axis=1, keepdims=True)
    return replace(backend, means=backend.means / np.maximum(lengths, 1e-9))


def _fit_lda_on_columns(
    columns: Indices, vectors: Matrix, labels: Indices, folds: Indices, /, *, seed: int
) -> ColumnSubsetBackend:
    return ColumnSubsetBackend(columns, fit_lda(vectors[:, columns], labels, folds, seed=seed))


@dataclass(frozen=True)
class PooledBackendTrainer:
    training_set: TrainingSet
    train_vectors_dir: Path
    dev_vectors_dir: Path
    seed: int

    def _read_columns(self, rows: TrainingSet, columns: Indices) -> Matrix:
        return rows.read_vectors(self.train_vectors_dir, self.dev_vectors_dir, columns)

    def _fit_candidates(self, columns: Indices, candidates: Mapping[str, FitFunction]) -> FittedBackend:
        """Select and fit one of `candidates`, whose input is `columns` of the vectors."""
        vectors = self._read_columns(self.training_set, columns)
        fitted = fit_backend(candidates, vectors, self.training_set, self.seed)
        (classifier,) = fitted.scorer.backends
        return fitted._replace(scorer=DurationScorer((ColumnSubsetBackend(columns, classifier),)))

    def select_and_fit_lda(self, candidate_columns: Mapping[str, Indices]) -> FittedBackend:
        """Fit a Gaussian back end on the best of the named column subsets. The first is the default."""
        columns = np.unique(np.concatenate(list(candidate_columns.values())))
        candidates: dict[str, FitFunction] = {
            name: partial(_fit_lda_on_columns, np.searchsorted(columns, subset))
            for name, subset in candidate_columns.items()
        }
        return self._fit_candidates(columns, candidates)

    def score_held_out_rows(self, classifier: ColumnSubsetBackend) -> FittedBackend:
        """Return a `classifier` that needs no training, with its held-out scores."""
        vectors = self._read_columns(self.training_set.select_held_out_rows(), classifier.column_indices)
        return FittedBackend(DurationScorer((classifier,)), classifier.backend.decision_function(vectors))
