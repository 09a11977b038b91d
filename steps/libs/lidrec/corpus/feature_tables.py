"""The feature files of a user's Kaldi data directory: scp tables, frame_shift and utt2num_frames."""

import math
import os
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

from lidrec.corpus.data_dir import UNKNOWN_DURATION, UNSTATED_DURATION_PLACEHOLDER, Utterance
from lidrec.corpus.rows import find_base_directory
from lidrec.errors import LidrecError
from lidrec.io.kaldi_table import ScpReader
from lidrec.io.text import read_key_value_file, read_text

_FRAME_SHIFT_FILE = "frame_shift"
_DEFAULT_FRAME_SHIFT_SECONDS = 0.01
_SAMPLED_KEY_COUNT = 20


def open_user_scp(path: Path) -> ScpReader:
    """Open an scp file whose relative paths start at an unknown directory, such as that of a Kaldi recipe."""
    reader = ScpReader(path)
    files = [*reader.list_files(key) for key in list(reader)[:: max(len(reader) // _SAMPLED_KEY_COUNT, 1)]]
    relative_files = [file for file in files if not os.path.isabs(file)]
    if base_directory := find_base_directory(relative_files, path.absolute().parent):
        reader.resolve_paths(base_directory)
    return reader


def read_frame_shift(data_dir: Path) -> float:
    """Return the seconds in `data_dir`/frame_shift or, if there is no such file, Kaldi's default."""
    path = data_dir / _FRAME_SHIFT_FILE
    if not path.is_file():
        return _DEFAULT_FRAME_SHIFT_SECONDS
    try:
        if 0 < (seconds := float(read_text(path))) < math.inf:
            return seconds
    except ValueError:
        pass
    raise LidrecError(f"{path}: expected the frame shift in seconds, such as 0.01. Correct the file.")


def read_common_frame_shift(directories: Sequence[Path]) -> float | None:
    """Return the frame shift of `directories` in seconds, or None if none of them states it."""
    if not any((directory / _FRAME_SHIFT_FILE).is_file() for directory in directories):
        return None
    first, *others = map(read_frame_shift, directories)
    for directory, seconds in zip(directories[1:], others, strict=True):
        if seconds != first:
            raise LidrecError(
                f"{directory}: its frame shift is {seconds:g} s, but that of {directories[0]} is "
                f"{first:g} s. Correct the file {_FRAME_SHIFT_FILE}, or keep them separate."
            )
    return first


def write_frame_shift(data_dir: Path, seconds: float | None) -> None:
    """State the frame shift of `data_dir`, unless `seconds` is None or it has that file already."""
    if seconds and not os.path.lexists(path := data_dir / _FRAME_SHIFT_FILE):
        path.write_text(f"{seconds}\n")


def _compute_feature_durations(data_dir: Path, keys: Collection[str]) -> dict[str, float]:
    """Return the seconds of each of `keys` that utt2num_frames or feats.scp in `data_dir` lists."""
    frame_counts = {}
    if keys and (path := data_dir / "utt2num_frames").is_file():
        frame_counts = {key: int(text) for key, text in read_key_value_file(path).items() if text.isdecimal()}
    if (uncounted_keys := set(keys) - frame_counts.keys()) and (path := data_dir / "feats.scp").is_file():
        reader = open_user_scp(path)
        frame_counts |= {key: len(reader.read_matrix(key)) for key in reader if key in uncounted_keys}
    frame_shift_seconds = read_frame_shift(data_dir)
    return {key: frame_counts[key] * frame_shift_seconds for key in keys if key in frame_counts}


def fill_feature_durations(utterances: list[Utterance], data_dir: Path) -> list[Utterance]:
    """Take the durations that no table states from the features, as there is no audio to measure."""
    keys = [utterance.id for utterance in utterances if utterance.duration == UNKNOWN_DURATION]
    durations = dict.fromkeys(keys, UNSTATED_DURATION_PLACEHOLDER) | _compute_feature_durations(
        data_dir, keys
    )
    return [
        replace(utterance, duration=durations.get(utterance.id, utterance.duration))
        for utterance in utterances
    ]
