"""The train and dev segments that back ends train on, as rows with labels, speakers and folds."""

import itertools
import json
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from lidrec.classifiers.selection import select_balanced_rows
from lidrec.model_selection.splitter import (
    HOLD_OUT_DEV,
    HOLD_OUT_NOTHING,
    HoldOut,
    SpeakerSplitter,
    iterate_folds,
)
from lidrec.segmentation.segments import Segment, SegmentDir
from lidrec.utils.arrays import Indices, Mask, Matrix, Vector
lazy from lidrec.io.kaldi_table import ScpReader

MAX_BACKEND_ROWS = 100_000  # bounds the memory of a back end on vectors of a few hundred dimensions

_HELD_OUT_FILE = "held_out.json"
_ROW_DTYPE = np.dtype(
    [
        ("position", np.int32),  # in its set's list of segments
        ("is_dev", bool),
        ("label", np.int32),
        ("speaker", np.int32),
        ("fold", np.int8),
        ("copy_index", np.int8),
        ("speech_duration", np.float64),
        ("is_listed", bool),  # in _HELD_OUT_FILE
    ]
)

type _SegmentLoader = Callable[[bool, Iterable[bool]], Iterable[Segment]]  # (is_dev, mask of positions)


def write_held_out_ids(train_segments_dir: Path, segment_ids: Iterable[str]) -> None:
    """Fix the held-out segments of lists that are a subset of the experiment's, to keep them the same."""
    (train_segments_dir / _HELD_OUT_FILE).write_text(json.dumps(list(segment_ids)) + "\n")


class Split(NamedTuple):
    training_rows: Indices
    scored_rows: Indices


def _build_rows(
    train: Iterable[Segment], dev: Iterable[Segment], languages: Sequence[str], listed_ids: Collection[str]
) -> NDArray[Any]:
    """Return a _ROW_DTYPE record for each segment with speech. Speakers are numbered in order of name."""
    label_by_language = {language: label for label, language in enumerate(languages)}
    index_by_speaker: dict[str, int] = {}
    records = (
        (
            position,
            is_dev,
            label_by_language.get(segment.language, -1),
            index_by_speaker.setdefault(segment.speaker, len(index_by_speaker)),
            segment.fold,
            segment.copy_index,
            segment.speech_duration,
            segment.id in listed_ids,
        )
        for is_dev, segments in ((False, train), (True, dev))
        for position, segment in enumerate(segments)
        if segment.chunk_parts
    )
    rows = np.fromiter(records, _ROW_DTYPE)
    speaker_ranks = np.argsort(np.argsort(np.array(list(index_by_speaker), object)))
    rows["speaker"] = speaker_ranks[rows["speaker"]]
    return rows


@dataclass(frozen=True, eq=False)
class TrainingSet:
    """One row per segment with speech: train's segments, then dev's. Every array is [row_count].

    A row takes a few dozen bytes. `segments` and `segment_ids` take far more and are read on first use, so
    select the rows before using them.
    """

    _rows: NDArray[Any]  # of _ROW_DTYPE
    _load_segments: _SegmentLoader
    languages: list[str]  # the modeled languages, in the order of the score columns
    splitter: SpeakerSplitter
    held_out: Mask  # the rows whose held-out scores every system passes to calibration

    @classmethod
    def _from_loader(
        cls,
        load_segments: _SegmentLoader,
        languages: Sequence[str],
        splitter: SpeakerSplitter,
        held_out_ids: Collection[str] | None = None,
    ) -> Self:
        train, dev = (load_segments(is_dev, itertools.repeat(True)) for is_dev in (False, True))
        rows = _build_rows(train, dev, languages, held_out_ids or ())
        held_out = rows["is_listed"].copy()
        if held_out_ids is None:
            held_out = splitter.select_held_out_rows(
                rows["label"], rows["fold"], rows["is_dev"], rows["copy_index"], len(languages)
            )
        return cls(rows, load_segments, list(languages), splitter, held_out)

    @classmethod
    def from_segments(
        cls,
        train: Sequence[Segment],
        dev: Sequence[Segment],
        languages: Sequence[str],
        splitter: SpeakerSplitter,
    ) -> Self:
        return cls._from_loader(
            lambda is_dev, mask: itertools.compress(dev if is_dev else train, mask), languages, splitter
        )

    @classmethod
    def read(cls, train_segments_dir: Path, dev_segments_dir: Path) -> Self:
        """Read the rows. The splitter selects the held-out ones, unless `train_segments_dir` lists them."""
        train, dev = SegmentDir(train_segments_dir.absolute()), SegmentDir(dev_segments_dir.absolute())
        held_out_path = train_segments_dir / _HELD_OUT_FILE
        return cls._from_loader(
            lambda is_dev, mask: (dev if is_dev else train).iterate_segments(is_selected=mask),
            train.modeled_languages,
            SpeakerSplitter.read(train_segments_dir),
            set(json.loads(held_out_path.read_bytes())) if held_out_path.exists() else None,
        )

    @property
    def row_count(self) -> int:
        return len(self._rows)

    def iterate_segments(self) -> Iterator[Segment]:
        """Yield each row's segment, without keeping it."""
        for is_dev in (False, True):
            is_selected = np.bincount(self._rows["position"][self.is_dev == is_dev]) > 0
            yield from self._load_segments(is_dev, is_selected)

    @cached_property
    def segments(self) -> list[Segment]:
        return list(self.iterate_segments())

    @cached_property
    def segment_ids(self) -> list[str]:
        return [segment.id for segment in self.iterate_segments()]

    @property
    def is_dev(self) -> Mask:
        return self._rows["is_dev"]

    @cached_property
    def labels(self) -> Indices:
        """Indices into `languages`; -1 for any other language."""
        return self._rows["label"].astype(np.intp)

    @property
    def folds(self) -> Indices:
        return self._rows["fold"]

    @cached_property
    def speakers(self) -> Indices:
        """An integer per distinct speaker, from 0."""
        return np.unique(self._rows["speaker"], return_inverse=True)[1]

    @property
    def copy_indices(self) -> Indices:
        """0 for original audio, from 1 for its perturbed copies, and below 0 for its format copies."""
        return self._rows["copy_index"]

    @property
    def speech_durations(self) -> Vector:
        """In seconds."""
        return self._rows["speech_duration"]

    def get_training_rows(self, hold_out: HoldOut = HOLD_OUT_NOTHING) -> Indices:
        """Return the rows in `languages` that a model may train on; by default, the final model."""
        is_training = self.splitter.get_training_mask(self.folds, self.is_dev, hold_out)
        return np.flatnonzero(is_training & (self.labels >= 0))

    def get_splits(self) -> list[Split]:
        """Return splits that score each held-out row once, with a model that did not train on its speaker."""
        held_out_rows = np.flatnonzero(self.held_out)
        if not self.splitter.is_cross_validated:
            return [Split(self.get_training_rows(HOLD_OUT_DEV), held_out_rows)]
        return [
            Split(self.get_training_rows(fold), held_out_rows[in_fold])
            for fold, in_fold in iterate_folds(self.folds[held_out_rows])
        ]

    def configure_stacking(self, fits_on_train: bool) -> Self:
        """Return these rows for a back end whose input vectors are themselves held-out scores.

        It trains on dev and, if `fits_on_train`, on train, so it is always cross-validated.
        """
        splitter = replace(self.splitter, is_cross_validated=True, refit=True, fits_on_train=fits_on_train)
        return replace(self, splitter=splitter)

    def hold_out_dev(self) -> Self:
        """Return these rows for a system whose extractor was trained on the labels of train.

        No back end can give held-out scores of train then, so only dev's rows keep that status.
        """
        splitter = replace(self.splitter, is_cross_validated=False)
        return replace(self, splitter=splitter, held_out=self.held_out & self.is_dev)

    def select_rows(self, rows: Indices) -> Self:
        """Return the subset `rows`, which is in ascending order. Each row keeps its held-out status."""
        return replace(self, _rows=self._rows[rows], held_out=self.held_out[rows])

    def select_held_out_rows(self) -> Self:
        return self.select_rows(np.flatnonzero(self.held_out))

    def subsample_rows(self, max_row_count: int, seed: int) -> Self:
        """Keep the held-out rows, and `max_row_count` rows balanced by language, perturbed copies last."""
        candidates = np.flatnonzero(self.labels >= 0)
        priorities = np.random.default_rng(seed).random(len(candidates))
        priorities -= self.copy_indices[candidates].clip(0)
        sampled = candidates[select_balanced_rows(priorities, self.labels[candidates], max_row_count)]
        return self.select_rows(np.union1d(sampled, np.flatnonzero(self.held_out)))

    def read_vectors(
        self, train_vectors_dir: Path, dev_vectors_dir: Path, columns: Indices | slice = slice(None)
    ) -> Matrix:
        """Read `columns` of each row's entry in its set's vectors.scp: [row_count, column_count]."""
        readers = ScpReader(train_vectors_dir / "vectors.scp"), ScpReader(dev_vectors_dir / "vectors.scp")
        vectors = (
            readers[is_dev].read_vector(segment_id)[columns]
            for is_dev, segment_id in zip(self.is_dev.tolist(), self.segment_ids, strict=True)
        )
        first_vector = next(vectors)
        row_dtype = np.dtype((np.float32, len(first_vector)))
        return np.fromiter(itertools.chain([first_vector], vectors), row_dtype, self.row_count)
