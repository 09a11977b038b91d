"""The recipe's score files: TSV with a row per segment and a column per language.

They are written by jobs that run per shard, so this module does not import pandas.
"""

import csv
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np

from lidrec.errors import LidrecError
from lidrec.io.spreadsheet_text import escape_cell, unescape_cell
from lidrec.utils.arrays import Matrix

SCORE_DECIMALS = 6


class ScoreMatrix(NamedTuple):
    segments: list[str]
    languages: list[str]
    values: Matrix  # [segments, languages]


def round_scores(scores: Matrix) -> Matrix:
    """Round `scores` to the values that `read_scores` returns after `write_scores`."""
    return np.round(np.asarray(scores, dtype=np.float64), SCORE_DECIMALS) + 0.0  # turns -0.0 into 0.0


def _format_cell(text: str) -> str:
    if text.startswith('"') or not text.isprintable():
        return '"' + escape_cell(text).replace('"', '""') + '"'
    return escape_cell(text)


def _check_finite(path: Path, scores: Matrix) -> None:
    if not np.isfinite(scores).all():
        raise LidrecError(f"{path}: some scores are not finite. Check the log of the step that made them.")


class ScoreWriter(Protocol):
    def __call__(self, scores: Matrix, *text_columns: Sequence[str]) -> None:
        """Append a row for each of `scores` [row_count, language_count], after its text cells."""


@contextmanager
def open_score_writer(
    path: Path, languages: Sequence[str], text_column_names: Sequence[str] = ("segment",)
) -> Iterator[ScoreWriter]:
    """Create a score file, whose rows may then be written in blocks."""
    score_format = f"\t%.{SCORE_DECIMALS}f" * len(languages) + "\n"

    def write_rows(scores: Matrix, *text_columns: Sequence[str]) -> None:
        _check_finite(path, scores)
        for row, *texts in zip(round_scores(scores), *text_columns, strict=True):
            file.write("\t".join(map(_format_cell, texts)) + score_format % tuple(row.tolist()))

    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", encoding="utf-8") as file:
        file.write("\t".join(map(_format_cell, [*text_column_names, *languages])) + "\n")
        yield write_rows


def write_scores(
    path: Path,
    segments: Sequence[str],
    languages: Sequence[str],
    scores: Matrix,
    true_languages: Sequence[str] | None = None,
) -> None:
    """Write `segments`, then `true_languages` if given, then `scores` [segments, languages]."""
    _check_finite(path, scores)  # before an existing file is replaced
    text_columns = {"segment": segments}
    if true_languages is not None:
        text_columns["language"] = true_languages
    with open_score_writer(path, languages, list(text_columns)) as write_rows:
        write_rows(scores, *text_columns.values())


def read_scores(path: Path) -> ScoreMatrix:
    """Read a file of `write_scores`, without its true languages."""
    try:
        header, *lines = path.read_text(encoding="utf-8-sig").removesuffix("\n").split("\n")
        columns = [unescape_cell(cell) for cell in next(csv.reader([header], delimiter="\t"))]
        if columns[:1] != ["segment"]:
            raise ValueError("the first column is not `segment`")
        score_columns = range(2 if columns[1:2] == ["language"] else 1, len(columns))
        languages = columns[score_columns.start :]
        if not lines:
            return ScoreMatrix([], languages, np.zeros((0, len(languages))))
        values = np.loadtxt(
            lines, delimiter="\t", quotechar='"', comments=None, usecols=score_columns, ndmin=2
        )
        segments = np.loadtxt(lines, object, delimiter="\t", quotechar='"', comments=None, usecols=0, ndmin=1)
    except OSError as error:
        raise LidrecError(f"{path}: {error.strerror}. Rerun the stage that writes it.") from None
    except ValueError as error:
        raise LidrecError(f"{path}: not a score table ({error}). Rerun the stage that writes it.") from None
    return ScoreMatrix([unescape_cell(segment) for segment in segments], languages, values)
