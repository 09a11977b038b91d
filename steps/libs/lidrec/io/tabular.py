"""Tables as DataFrames: the only reader of users' CSV, TSV and xlsx files, and the recipe's own TSV files.

Every cell is read as text, so that the languages `no`, `NA` and `nan` and the speaker `007` are unchanged.
A user's table is indexed by line number, for error messages.
"""

import itertools
import re
import unicodedata
import warnings
import zipfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from lidrec.errors import LidrecError
from lidrec.io.delimited_text import WHITESPACE, iterate_records, parse_records
from lidrec.io.spreadsheet_text import escape_cell, unescape_cell
from lidrec.io.text import iterate_lines

# For each column, the normalized header names that select it, in order of preference.
type ColumnAliases = Mapping[str, Sequence[str]]

_DELIMITERS = "\t;,|"
_HEADER_SEARCH_LINE_COUNT = 50
_ROWS_PER_CHUNK = 20_000
_UNITS = r"ms|msecs?|millis(?:econds?)?|s|secs?|seconds?|mins?|minutes?|h|hours?|samples?|frames?"
_UNIT_SUFFIX_PATTERN = re.compile(rf"(?:[\W_]in)?[\W_]+({_UNITS})\W*$")
_UNIT_CELL_PATTERN = re.compile(rf"(?i)({_UNITS}|-|)|[(\[].*[)\]]")
_TOTAL_CELL_PATTERN = re.compile(r"(?i)(grand |sub)?totals?:?( \d+)?")
# Excel's delimiter declaration, and a Markdown code fence.
_DIRECTIVE_PATTERN = re.compile(r'(?i)"?sep=.?"?[\s,;|]*|```\w*\s*')


def _split_header_cell(cell: str) -> tuple[str, str]:
    """Split `Start (ms)`, `start_ms` or `startMs` into its normalized name and its unit."""
    text = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", unicodedata.normalize("NFKC", cell[:100])).casefold()
    unit = ""
    if match := _UNIT_SUFFIX_PATTERN.search(text):
        text, unit = text[: match.start()], match[1]
    return re.sub(r"\(.*\)|\[.*\]|[\W_]", "", text), unit


def normalize_column_name(cell: str) -> str:
    """Reduce a header cell to lowercase letters and digits, without a unit or a remark in brackets."""
    return _split_header_cell(cell)[0]


def _clean_cells(cells: Iterable[str]) -> list[str]:
    return [unescape_cell(cell) if "'" in cell else cell for cell in map(str.strip, cells)]


def _find_total_rows(cells: pd.DataFrame) -> np.ndarray:
    return np.array(list(map(_TOTAL_CELL_PATTERN.fullmatch, cells[0].tolist())), bool)


@dataclass(frozen=True)
class TableHeader:
    """The header row of a user's table, and the dialect that it implies."""

    sheet_name: str  # empty for a text file
    line_number: int  # of the header's last line
    delimiter: str
    cells: list[str]  # as typed
    positions: dict[str, int]  # of the columns that were found by their aliases
    units: list[str]  # per cell, in lowercase; empty if none is stated

    def get_unit(self, column: str) -> str:
        return self.units[self.positions[column]] if column in self.positions else ""


def _match_aliases(cells: Sequence[str], aliases: ColumnAliases) -> dict[str, int]:
    names = [normalize_column_name(cell) for cell in cells]
    positions = {}
    for column, column_aliases in aliases.items():
        if matches := [names.index(alias) for alias in column_aliases if alias in names]:
            positions[column] = matches[0]
    return positions


def _read_workbook(path: Path) -> dict[str, list[str]]:
    """Convert each non-empty worksheet to TSV lines, one per row."""
    try:
        with warnings.catch_warnings(action="ignore"):  # openpyxl warns of styles that it does not support
            sheets = pd.read_excel(path, None, header=None, dtype=str, na_filter=False, engine="openpyxl")
    except (zipfile.BadZipFile, KeyError, ValueError, OSError, SyntaxError) as error:
        raise LidrecError(f"{path}: not a valid xlsx workbook ({error}). Save it as xlsx or CSV.") from None
    return {
        name: sheet.replace(r"[\r\n]+", " ", regex=True)
        .to_csv(sep="\t", header=False, index=False)
        .split("\n")
        for name, sheet in sheets.items()
        if not sheet.empty
    }


class TableFile:
    """A user's table: delimited text in any common dialect, or an xlsx workbook."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._worksheets = _read_workbook(path) if zipfile.is_zipfile(path) else None

    def iterate_lines(self, sheet_name: str = "") -> Iterator[tuple[int, str]]:
        """Yield the numbered lines that are not blank. Of a workbook, the default is the first worksheet."""
        lines: Iterable[str] = iterate_lines(self.path)
        if self._worksheets is not None:
            lines = self._worksheets[sheet_name] if sheet_name else next(iter(self._worksheets.values()), [])
        for line_number, line in enumerate(lines, 1):
            if line.strip() and not _DIRECTIVE_PATTERN.fullmatch(line):
                yield line_number, line

    def find_header(self, aliases: ColumnAliases, required: Sequence[str]) -> TableHeader | None:
        """Find the row near the top that has the `required` columns and the most other ones of `aliases`."""
        headers = [
            header
            for sheet_name in self._worksheets or [""]
            if (header := self._find_sheet_header(sheet_name, aliases, required))
        ]
        if len(headers) > 1:
            raise LidrecError(
                f"{self.path}: the worksheets {headers[0].sheet_name} and {headers[1].sheet_name} both have "
                f"a column {required[0]}. Merge them, or save one as a separate file."
            )
        return headers[0] if headers else None

    def require_header(self, aliases: ColumnAliases, required: Sequence[str]) -> TableHeader:
        """Return the result of `find_header`, or raise LidrecError if there is none."""
        if header := self.find_header(aliases, required):
            return header
        raise LidrecError(
            f"{self.path}: no header row has a column called {' and '.join(required)}. Add one to the table."
        )

    def _find_sheet_header(
        self, sheet_name: str, aliases: ColumnAliases, required: Sequence[str]
    ) -> TableHeader | None:
        top_lines = list(itertools.islice(self.iterate_lines(sheet_name), _HEADER_SEARCH_LINE_COUNT))
        candidates = [
            replace(header, sheet_name=sheet_name)
            for delimiter in (*_DELIMITERS, WHITESPACE)
            if delimiter == "\t" or any(delimiter in line for _, line in top_lines)
            for header in _iterate_header_candidates(top_lines, delimiter, aliases, required)
        ]
        return max(candidates, key=_rank_header, default=None)

    def iterate_chunks(
        self, header: TableHeader, *, keep_other_columns: bool = False
    ) -> Iterator[pd.DataFrame]:
        """Yield the rows below `header` in chunks, without blank rows, totals and repeats of the header.

        The columns are those of `header.positions` and, with `keep_other_columns`, every other column that
        has a name, under that name.
        """
        positions = self._select_columns(header, keep_other_columns)
        column_count = len(header.cells)
        unused_positions = set(range(1, column_count)) - set(positions.values())
        lines = itertools.dropwhile(
            lambda line: line[0] <= header.line_number, self.iterate_lines(header.sheet_name)
        )
        records = iterate_records(lines, header.delimiter, column_count)
        for batch in itertools.batched(records, _ROWS_PER_CHUNK, strict=False):
            cells = parse_records(batch, header.delimiter, column_count, unused_positions)
            self._check_row_lengths(cells, header)
            values = np.array(
                [_clean_cells(cells[position].tolist()) for position in positions.values()], object
            ).T
            is_blank = (values == "").all(axis=1)
            is_header = (values == [header.cells[position] for position in positions.values()]).all(axis=1)
            is_data = ~(is_blank | is_header | _find_total_rows(cells))
            yield pd.DataFrame(values[is_data], cells.index[is_data], list(positions), dtype=str)

    def read_rows(self, header: TableHeader, *, keep_other_columns: bool = False) -> pd.DataFrame:
        """Read all chunks of `iterate_chunks` into one DataFrame."""
        if chunks := list(self.iterate_chunks(header, keep_other_columns=keep_other_columns)):
            return pd.concat(chunks)
        return pd.DataFrame(columns=list(self._select_columns(header, keep_other_columns)), dtype=str)

    def _select_columns(self, header: TableHeader, keep_other_columns: bool) -> dict[str, int]:
        positions = dict(header.positions)
        names = [_split_header_cell(cell) for cell in header.cells]
        matched_names = {names[position] for position in header.positions.values()}
        for position, cell in enumerate(header.cells):
            if not cell or position in header.positions.values():
                continue
            if names[position] in matched_names or (keep_other_columns and cell in positions):
                raise LidrecError(
                    f"{self.path}, line {header.line_number}: two columns are called {cell}. Rename one."
                )
            if keep_other_columns:
                positions[cell] = position
        return positions

    def _check_row_lengths(self, cells: pd.DataFrame, header: TableHeader) -> None:
        is_excess = cells.loc[:, len(header.cells) :].map(str.strip) != ""
        if is_excess.any(axis=None):
            line_number = is_excess.any(axis=1).idxmax()
            cell_count = is_excess.columns[is_excess.loc[line_number]][-1] + 1
            raise LidrecError(
                f"{self.path}, line {line_number}: {cell_count} cells under a header of {len(header.cells)}. "
                f"Quote any value that contains {header.delimiter!r}."
            )

    def read_without_header(
        self, delimiters: str = _DELIMITERS, *, has_comments: bool = False
    ) -> pd.DataFrame:
        """Read every row that is neither blank nor a total, with columns numbered from 0.

        Each line is split at the most widely used of `delimiters` that it contains, or else at whitespace.
        With `has_comments`, a `#` at the start of a word begins a comment.
        """
        lines = list(self.iterate_lines())
        if has_comments:
            lines = [(line_number, re.sub(r'(^"?|\s)#.*', "", line)) for line_number, line in lines]
        parts = []
        by_usage = sorted(delimiters, key=lambda delimiter: -sum(delimiter in line for _, line in lines))
        for delimiter in (*by_usage, WHITESPACE):
            matching_lines = [line for line in lines if delimiter == WHITESPACE or delimiter in line[1]]
            lines = [line for line in lines if delimiter not in line[1]]
            parts.append(parse_records(list(iterate_records(matching_lines, delimiter)), delimiter))
        raw_cells = pd.concat(parts).sort_index().fillna("")
        cells = pd.DataFrame(
            {column: _clean_cells(raw_cells[column]) for column in raw_cells}, raw_cells.index, dtype=str
        )
        return cells[(cells != "").any(axis=1) & ~_find_total_rows(cells)]


def _iterate_header_candidates(
    lines: Sequence[tuple[int, str]], delimiter: str, aliases: ColumnAliases, required: Sequence[str]
) -> Iterator[TableHeader]:
    if delimiter == WHITESPACE:  # in `# segment en de`, the comment sign is not a column
        lines = [(line_number, re.sub(r"^#\s+", "#", line)) for line_number, line in lines]
    records = list(iterate_records(lines, delimiter))
    rows = [_clean_cells(row) for row in parse_records(records, delimiter).to_numpy()]
    for index, (line_number, text) in enumerate(records):
        cells = rows[index][: text.count(delimiter) + 1]
        positions = _match_aliases(cells, aliases)
        if not positions.keys() >= set(required):
            continue
        next_row = rows[index + 1] if index + 1 < len(rows) else []
        units = [_split_header_cell(cell)[1] for cell in cells]
        is_unit_row = any(next_row) and all(map(_UNIT_CELL_PATTERN.fullmatch, next_row))
        if is_unit_row and not next_row[positions[required[0]]].isalnum():
            line_number = records[index + 1][0]
            unit_cells = [cell.casefold().strip("([-])") for cell in next_row]
            units = [unit or unit_cell for unit, unit_cell in zip(units, unit_cells, strict=False)]
        yield TableHeader("", line_number, delimiter, cells, positions, units)


def _rank_header(header: TableHeader) -> tuple[bool, int, int, int]:
    """Rank by evidence. Splitting at whitespace is the last resort, as a title may contain column names."""
    cell_count = sum(map(bool, header.cells))
    is_delimited = header.delimiter != WHITESPACE and cell_count > 1
    return is_delimited, len(set(header.positions.values())), cell_count, -header.line_number


def read_table(path: Path, aliases: ColumnAliases, required: Sequence[str]) -> pd.DataFrame:
    """Read the columns of `aliases` from a user's table. A missing column that is not `required` is empty."""
    table = TableFile(path)
    return table.read_rows(table.require_header(aliases, required)).reindex(
        columns=list(aliases), fill_value=""
    )


def read_tsv(path: Path) -> pd.DataFrame:
    """Read a TSV file that the recipe wrote, as text, undoing the escaping for spreadsheets."""
    try:
        table = pd.read_csv(path, sep="\t", dtype=str, na_filter=False)
    except OSError as error:
        raise LidrecError(f"{path}: {error.strerror}. Rerun the stage that writes it.") from None
    except ValueError as error:
        raise LidrecError(f"{path}: not a TSV file ({error}). Rerun the stage that writes it.") from None
    return table.map(unescape_cell).rename(columns=unescape_cell)


def write_table(path: Path, table: pd.DataFrame, float_format: str | None = None) -> None:
    """Write `table` as TSV without its index. Text is escaped for spreadsheets; NaN is an empty cell."""

    def escape_text(value: object) -> object:
        return escape_cell(value) if isinstance(value, str) else value

    escaped = table.rename(columns=escape_text)
    for position, dtype in enumerate(table.dtypes):
        if not pd.api.types.is_numeric_dtype(dtype):
            escaped.isetitem(position, table.iloc[:, position].map(escape_text))
    escaped.to_csv(
        path, sep="\t", index=False, float_format=float_format, lineterminator="\n", errors="backslashreplace"
    )
