"""Matching utterance embeddings with the recipe's segments."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from lidrec.model_selection.training_set import TrainingSet
from lidrec.segmentation.segments import SegmentDir


def read_utterance_training_set(train_segments_dir: Path, dev_segments_dir: Path) -> TrainingSet:
    """Return the training set with one row per utterance: its first segment.

    Only segments that are whole utterances are held out. A long training utterance is cut into chunks, and
    its embedding has more evidence than the other systems have for one chunk, so fusion would overweight it.
    """
    is_uncut_by_id = {
        segments[0].id: len(segments) == 1
        for path in (train_segments_dir, dev_segments_dir)
        for _, segments in SegmentDir(path).iterate_utterance_segments()
    }
    training_set = TrainingSet.read(train_segments_dir, dev_segments_dir)
    is_uncut_by_row = {
        row: is_uncut_by_id[segment.id]
        for row, segment in enumerate(training_set.iterate_segments())
        if segment.id in is_uncut_by_id
    }
    training_set = training_set.select_rows(np.array(list(is_uncut_by_row), np.intp))
    return replace(training_set, held_out=training_set.held_out & list(is_uncut_by_row.values()))
