"""The training samples of one duration level, whose supervectors are computed on demand."""

import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from lidrec.classifiers.blocks import compute_gram_matrix, get_row_blocks
from lidrec.classifiers.linear_svm import LinearSvm, compute_speaker_weights
from lidrec.segmentation.segments import Segment
from lidrec.utils.arrays import Indices, Mask, Matrix, Vector
from lidrec.utils.threads import map_in_threads

_MAX_IN_MEMORY_BYTES = 2**30  # larger supervector matrices are memory-mapped from a scratch file
_ROWS_PER_TASK = 64

type SupervectorSource = Callable[[Segment, bool], Vector]  # (segment, is_dev) -> supervector


class SampleMatrices(NamedTuple):
    rows: Indices  # [row_count], sorted: the level's rows that the matrices hold
    vectors: Matrix  # [row_count, selected feature count]
    gram: Matrix  # [row_count, row_count]


def score_segments(
    svms: Sequence[LinearSvm],
    segments: Sequence[Segment],
    is_dev: Mask,
    rows: Indices,
    source: SupervectorSource,
) -> list[Matrix]:
    """Return each SVM's scores [len(rows), language_count], in one pass over the supervectors of `rows`."""

    def score_batch(batch_rows: Indices) -> list[Matrix]:
        vectors = np.array([source(segments[row], bool(is_dev[row])) for row in batch_rows])
        return [svm.decision_function(vectors) for svm in svms]

    batch_scores = map_in_threads(score_batch, np.array_split(rows, len(rows) // _ROWS_PER_TASK + 1))
    return [np.concatenate(scores) for scores in zip(*batch_scores, strict=True)]


class LevelSamples:
    """One row per segment in a target language: train's segments, then dev's. Every array is [row_count]."""

    def __init__(
        self,
        train: Sequence[Segment],
        dev: Sequence[Segment],
        languages: Sequence[str],
        speaker_by_chunk_id: Mapping[str, str],
        source: SupervectorSource,
        scratch_dir: Path,
    ) -> None:
        self.name = train[0].duration_level
        self.language_count = len(languages)
        self._source = source
        self._scratch_dir = scratch_dir
        self._cached_matrices: SampleMatrices | None = None  # with all features

        label_by_language = {language: label for label, language in enumerate(languages)}
        train = [segment for segment in train if segment.language in label_by_language]
        dev = [segment for segment in dev if segment.language in label_by_language]
        self.segments = [*train, *dev]
        self.is_dev = np.repeat([False, True], [len(train), len(dev)])
        self.labels = np.array([label_by_language[segment.language] for segment in self.segments])
        self.folds = np.array([segment.fold for segment in self.segments])
        self.copy_indices = np.array([segment.copy_index for segment in self.segments])
        self.supervector_dim = len(self.get_supervector(0))

        # A segment that joins several speakers counts for the speaker of its middle chunk.
        speakers = [speaker_by_chunk_id[s.chunk_ids[len(s.chunk_parts) // 2]] for s in self.segments]
        self.weights = compute_speaker_weights(speakers)

    def get_supervector(self, row: int) -> Vector:
        return self._source(self.segments[row], bool(self.is_dev[row]))

    def compute_scores(self, svm: LinearSvm, rows: Indices) -> Matrix:
        """Return [len(rows), language_count]."""
        return score_segments([svm], self.segments, self.is_dev, rows, self._source)[0]

    def _allocate_matrix(self, row_count: int, column_count: int) -> Matrix:
        byte_count = 4 * row_count * column_count
        if byte_count <= _MAX_IN_MEMORY_BYTES:
            return np.empty((row_count, column_count), np.float32)
        with tempfile.TemporaryFile(dir=self._scratch_dir) as file:
            file.truncate(byte_count)
            return np.asarray(np.memmap(file, np.float32, "r+", shape=(row_count, column_count)))

    def _stack_supervectors(self, rows: Indices, feature_indices: Indices | None) -> Matrix:
        column_count = self.supervector_dim if feature_indices is None else len(feature_indices)
        vectors = self._allocate_matrix(len(rows), column_count)
        cached = self._cached_matrices
        cached_by_row = {} if cached is None else dict(zip(cached.rows.tolist(), cached.vectors, strict=True))

        def fill_block(block: slice) -> None:
            for vector, row in zip(vectors[block], rows[block].tolist(), strict=True):
                supervector = cached_by_row[row] if row in cached_by_row else self.get_supervector(row)
                vector[:] = supervector if feature_indices is None else supervector[feature_indices]

        map_in_threads(fill_block, get_row_blocks(vectors, _ROWS_PER_TASK))
        return vectors

    def release_matrices(self) -> None:
        self._cached_matrices = None

    def build_matrices(
        self, rows: Indices, feature_indices: Indices | None, max_row_count: int
    ) -> SampleMatrices:
        """Return the supervectors and the Gram matrix of a superset of the sorted `rows`.

        Without feature selection, a level of up to `max_row_count` rows is built once and serves every fold.
        """
        if feature_indices is None:
            if self._cached_matrices is not None and np.isin(rows, self._cached_matrices.rows).all():
                return self._cached_matrices
            if len(self.segments) <= max_row_count:
                rows = np.arange(len(self.segments))
        vectors = self._stack_supervectors(rows, feature_indices)
        matrices = SampleMatrices(rows, vectors, compute_gram_matrix(vectors))
        if feature_indices is None:
            self._cached_matrices = matrices
        return matrices
