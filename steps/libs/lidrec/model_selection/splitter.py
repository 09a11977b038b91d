"""The fold logic of every system: which segments are held out, and which ones a model may then train on.

Stage 0 assigns each speaker of train and dev to one fold, so a fold never shares a speaker with another.
"""

import json
import statistics
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Final, Literal, Self

import numpy as np

from lidrec.classifiers.selection import select_balanced_rows
from lidrec.config.validation import ValidationConfig
from lidrec.segmentation.segments import REVERBERANT_COPY_INDEX, Segment
from lidrec.utils.arrays import Indices, Mask

HOLD_OUT_DEV: Final = "dev"
HOLD_OUT_NOTHING: Final = "nothing"  # the final fit
type HoldOut = int | Literal["dev", "nothing"]  # an int is a fold

_FILE_NAME = "validation.json"
_MAX_HELD_OUT_TRAINING_ROWS_PER_LANGUAGE = 300  # calibration needs no more
_MAX_HELD_OUT_ROWS_PER_SET = 10000  # bounds the time and memory of model selection and fusion


@dataclass(frozen=True)
class SpeakerSplitter:
    """The validation scheme of an experiment. Stage 1 stores it with the training segments."""

    is_cross_validated: bool  # true: each fold is held out in turn; false: dev is held out
    refit: bool  # whether dev segments that are not held out are training data
    seed: int
    fits_on_train: bool = True  # false: train segments are never training data

    @classmethod
    def from_dev_segments(
        cls, dev_segments: Iterable[Segment], languages: Sequence[str], config: ValidationConfig, seed: int
    ) -> Self:
        """Use cross-validation if the median language has fewer than `config.enough_dev` dev speakers."""
        speakers_by_language: dict[str, set[str]] = {language: set() for language in languages}
        for segment in dev_segments:
            if segment.chunk_parts and segment.language in speakers_by_language:
                speakers_by_language[segment.language].add(segment.speaker)
        median_speaker_count = statistics.median(map(len, speakers_by_language.values()))
        return cls(median_speaker_count < config.enough_dev, config.refit, seed)

    @classmethod
    def read(cls, train_segments_dir: Path) -> Self:
        return cls(**json.loads((train_segments_dir / _FILE_NAME).read_bytes()))

    def write(self, train_segments_dir: Path) -> None:
        (train_segments_dir / _FILE_NAME).write_text(json.dumps(asdict(self)) + "\n", encoding="utf-8")

    def get_hold_out(self, fold: int) -> HoldOut:
        """Return what must be held out of the model that scores the held-out segments of `fold`."""
        return fold if self.is_cross_validated else HOLD_OUT_DEV

    def get_training_mask(self, folds: Indices, is_dev: Mask, hold_out: HoldOut) -> Mask:
        """Mark the rows that a model may train on. A row is any unit of data from a single fold and set."""
        may_use_dev = self.refit and hold_out != HOLD_OUT_DEV
        mask = np.where(is_dev, may_use_dev, self.fits_on_train)
        if not isinstance(hold_out, str):
            mask &= folds != hold_out
        return mask

    def select_held_out_rows(
        self, labels: Indices, folds: Indices, is_dev: Mask, copy_indices: Indices, language_count: int
    ) -> Mask:
        """Mark the rows that get held-out scores: a sample of dev and, with cross-validation, one of train.

        Train's has originals, format copies and reverberant copies: calibration on clean speech alone is
        overconfident in other conditions. A negative label marks a row that is not in a modeled language.
        """
        held_out = np.zeros(len(labels), bool)

        def hold_out_sample(is_candidate: Mask, max_row_count: int) -> None:
            candidates = np.flatnonzero(is_candidate & (labels >= 0))
            priorities = np.random.default_rng(self.seed).random(len(candidates))
            held_out[candidates[select_balanced_rows(priorities, labels[candidates], max_row_count)]] = True

        hold_out_sample(is_dev, _MAX_HELD_OUT_ROWS_PER_SET)
        if not self.is_cross_validated:
            return held_out
        hold_out_sample(
            ~is_dev & (copy_indices <= REVERBERANT_COPY_INDEX),
            min(_MAX_HELD_OUT_TRAINING_ROWS_PER_LANGUAGE * language_count, _MAX_HELD_OUT_ROWS_PER_SET),
        )
        # A language cannot be scored in a fold that has all of its training data.
        is_training = self.get_training_mask(folds, is_dev, HOLD_OUT_NOTHING)
        for label in range(language_count):
            training_folds = np.unique(folds[is_training & (labels == label)])
            if len(training_folds) == 1:
                held_out &= (labels != label) | (folds != training_folds[0])
        return held_out


def iterate_folds(folds: Indices) -> Iterator[tuple[int, Mask]]:
    """Yield each fold that occurs in `folds`, in ascending order, with the mask of its rows."""
    for fold in np.unique(folds).tolist():
        yield fold, folds == fold


def assign_inner_folds(labels: Indices, folds: Indices) -> Indices:
    """Return the folds, numbered from 0, on which a classifier chooses its own hyperparameters.

    They are the speaker folds, except that a language within a single fold is divided among all of them:
    it could otherwise never be both trained on and validated. No held-out score comes from these folds.
    """
    inner_folds = np.unique(folds, return_inverse=True)[1]
    fold_count = max(int(inner_folds.max()) + 1, 2)
    for label in np.unique(labels):
        rows = np.flatnonzero(labels == label)
        if np.ptp(inner_folds[rows]) == 0:
            inner_folds[rows] = np.arange(len(rows)) * fold_count // len(rows)
    return inner_folds
