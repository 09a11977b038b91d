"""Training the back ends of PPRLM's score vectors, and the n-gram SVM."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from lidrec.classifiers.blocks import compute_gram_matrix
from lidrec.classifiers.gaussian import GaussianBackend
from lidrec.classifiers.linear_svm import LinearSvm, compute_speaker_weights
from lidrec.classifiers.mlp import Mlp
from lidrec.classifiers.pairwise_svm import PairwiseSvm
from lidrec.classifiers.protocols import FitFunction
from lidrec.classifiers.scorer import ColumnSubsetBackend, DurationScorer
from lidrec.classifiers.selection import select_features
from lidrec.model_selection.cross_validation import FittedBackend, fit_backend
from lidrec.model_selection.training_set import TrainingSet
from lidrec.systems.pprlm.config import PprlmConfig
from lidrec.systems.pprlm.extractor import PprlmExtractor, ScoreSumBackend
from lidrec.systems.pprlm.ngram_counts import CountedSet
from lidrec.systems.pprlm.score_layout import ScoreVectorLayout
from lidrec.utils.arrays import Indices, Matrix


def _restrict_to_columns(fitted: FittedBackend, columns: Indices) -> FittedBackend:
    """Make a back end that was fitted on `columns` accept the extractor's full vectors."""
    (backend,) = fitted.scorer.backends
    return fitted._replace(scorer=DurationScorer((ColumnSubsetBackend(columns, backend),)))


def fit_score_backend(
    vectors: Matrix,
    training_set: TrainingSet,
    layout: ScoreVectorLayout,
    *,
    recognizer_indices: Sequence[int],
    use_groups: bool,
    backend_name: str,
    seed: int,
) -> FittedBackend:
    """Fit a back end on the scores of some recognizers.

    Args:
        vectors: [row_count, score vector dim], each from n-gram models that did not train on its speaker.
        use_groups: use the scores of the speaker groups' models, not those of the languages' own.
        backend_name: a choice of --pprlm.backend, or "raw" for the sum of the unnormalized log-likelihoods.
    """
    score_columns = layout.get_score_columns(recognizer_indices, use_groups)
    target_indices = [layout.languages.index(language) for language in training_set.languages]
    is_dev_small = training_set.splitter.is_cross_validated
    stacking_set = training_set.configure_stacking(fits_on_train=is_dev_small or backend_name == "net")
    if backend_name == "auto":
        label_counts = [len(set(stacking_set.labels[rows])) for rows, _ in stacking_set.get_splits()]
        if min(label_counts, default=0) < len(target_indices):  # too few speakers to cross-validate
            backend_name = "sum"

    if backend_name in ("raw", "sum"):
        mean_columns = layout.get_mean_columns(recognizer_indices if backend_name == "raw" else [])
        repeated_mean_columns = np.tile(mean_columns, (len(target_indices), 1))
        backend = ScoreSumBackend(np.hstack([score_columns[target_indices], repeated_mean_columns]))
        held_out_scores = backend.decision_function(vectors[training_set.held_out])
        return FittedBackend(DurationScorer((backend,)), held_out_scores, backend_name)

    sum_backend = ScoreSumBackend(np.arange(score_columns.size).reshape(score_columns.shape)[target_indices])
    fit_by_name: dict[str, FitFunction] = {
        "sum": lambda *_, seed: sum_backend,
        "gaussian": functools.partial(GaussianBackend.fit, tied=False),
        "net": Mlp.fit,
        "pairwise_svm": PairwiseSvm.fit,
    }
    if backend_name != "auto":
        names = [backend_name]
    elif is_dev_small:
        names = ["sum", "gaussian"]
    else:
        names = ["sum", "gaussian", "pairwise_svm"]
    columns = np.concatenate([score_columns.ravel(), layout.get_acoustic_columns(recognizer_indices)])
    fitted = fit_backend({name: fit_by_name[name] for name in names}, vectors[:, columns], stacking_set, seed)
    return _restrict_to_columns(fitted, columns)


def _compute_tfllr_vectors(
    train: CountedSet, dev: CountedSet, training_set: TrainingSet, extractor: PprlmExtractor
) -> Matrix:
    """Returns [row_count, feature_count], for the rows of `training_set`."""
    keys = zip(training_set.is_dev.tolist(), training_set.segment_ids, strict=True)
    row_by_key = {key: row for row, key in enumerate(keys)}
    feature_count = sum(len(vectorizer.svm_ngram_indices) for vectorizer in extractor.vectorizers)
    vectors = np.empty((len(row_by_key), feature_count), np.float32)
    for is_dev, counted_set in ((False, train), (True, dev)):
        for segment, statistics in counted_set.read_statistics():
            if (row := row_by_key.get((is_dev, segment.id))) is not None:
                vectors[row] = extractor.compute_tfllr(statistics)
    return vectors


@dataclass(frozen=True)
class _RowScorer:
    """Applies `svm` to rows of `vectors`. Its input [row_count, 1] holds their indices."""

    svm: LinearSvm
    vectors: Matrix

    def decision_function(self, row_indices: Indices) -> Matrix:
        return self.svm.decision_function(self.vectors[row_indices[:, 0]])


def fit_ngram_svm(
    train: CountedSet,
    dev: CountedSet,
    training_set: TrainingSet,
    extractor: PprlmExtractor,
    config: PprlmConfig,
    *,
    first_column: int,
    max_row_count: int,
    seed: int,
) -> FittedBackend:
    """Fit the linear SVM on the TF-LLR features, which start at `first_column` of the extractor's vector.

    The features are computed here, for the held-out rows and `max_row_count` others, and never stored.
    """
    training_set = training_set.subsample_rows(max_row_count, seed)
    vectors = _compute_tfllr_vectors(train, dev, training_set, extractor)
    shared_gram = compute_gram_matrix(vectors) if len(vectors) <= max_row_count else None

    def fit_svm(row_indices: Indices, labels: Indices, folds: Indices, *, seed: int) -> _RowScorer:
        rows = row_indices[:, 0]
        cost, weights = config.svm_cost, compute_speaker_weights(training_set.speakers[rows])
        fit = functools.partial(LinearSvm.fit, cost=cost, max_row_count=max_row_count, row_weights=weights)
        if shared_gram is None:
            svm = fit(vectors[rows], labels, folds, seed=seed)
        else:
            svm = LinearSvm.fit_rows(
                vectors, shared_gram, rows, labels, seed=seed, cost=cost, row_weights=weights
            )
        if config.svm_keep:
            feature_indices = select_features(svm.weights, config.svm_keep)
            svm = fit(vectors[np.ix_(rows, feature_indices)], labels, folds, seed=seed)
            svm = replace(svm, feature_indices=feature_indices)
        return _RowScorer(svm, vectors)

    fitted = fit_backend({"linear_svm": fit_svm}, np.arange(len(vectors))[:, None], training_set, seed)
    (row_scorer,) = fitted.scorer.backends
    assert isinstance(row_scorer, _RowScorer)
    fitted = fitted._replace(scorer=DurationScorer((row_scorer.svm,)))
    return _restrict_to_columns(fitted, first_column + np.arange(vectors.shape[1]))
