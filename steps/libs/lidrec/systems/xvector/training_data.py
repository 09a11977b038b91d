"""The chunks that the network is trained and validated on. Their frames stay in the ark files."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from lidrec.classifiers.selection import select_evenly_spaced_rows
from lidrec.model_selection.splitter import HOLD_OUT_DEV
from lidrec.model_selection.training_set import TrainingSet
from lidrec.systems.feature_dir import FeatureDir
from lidrec.utils.arrays import Indices, Matrix, Vector

_MAX_VALIDATION_SEGMENTS_PER_LANGUAGE = 40


@dataclass(frozen=True, eq=False)
class LabeledChunks:
    """An index into `features`. The list and the arrays have one entry per chunk."""

    features: FeatureDir
    chunk_ids: list[str]
    labels: Indices
    speech_durations: Vector  # seconds

    @classmethod
    def from_rows(cls, features: FeatureDir, training_set: TrainingSet, rows: Indices) -> Self:
        """List the first chunk of each of `rows`. A train segment has no other."""
        chunk_ids = [training_set.segments[row].chunk_ids[0] for row in rows]
        return cls(features, chunk_ids, training_set.labels[rows], training_set.speech_durations[rows])

    def read_frames(self, index: int) -> Matrix:
        return self.features.read_frames(self.chunk_ids[index])


@dataclass(frozen=True)
class NetworkData:
    train: LabeledChunks  # with the augmented copies
    validation: LabeledChunks  # a sample of dev; it is only logged, and selects nothing
    language_count: int
    speech_hours: float  # of train, without the copies

    @classmethod
    def read(
        cls,
        train_segments_dir: Path,
        dev_segments_dir: Path,
        train_features: FeatureDir,
        dev_features: FeatureDir,
    ) -> Self:
        training_set = TrainingSet.read(train_segments_dir, dev_segments_dir).hold_out_dev()
        training_rows = training_set.get_training_rows(HOLD_OUT_DEV)
        original_rows = training_rows[training_set.copy_indices[training_rows] == 0]
        dev_rows = np.flatnonzero(training_set.held_out)
        sampled = select_evenly_spaced_rows(
            training_set.labels[dev_rows], _MAX_VALIDATION_SEGMENTS_PER_LANGUAGE
        )
        return cls(
            train=LabeledChunks.from_rows(train_features, training_set, training_rows),
            validation=LabeledChunks.from_rows(dev_features, training_set, dev_rows[sampled]),
            language_count=len(training_set.languages),
            speech_hours=float(training_set.speech_durations[original_rows].sum()) / 3600,
        )
