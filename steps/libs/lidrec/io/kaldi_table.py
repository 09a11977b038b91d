"""Kaldi's tables of matrices and vectors: archives (ark), and script files (scp) of locations in archives."""

import gzip
import os
import re
import sys
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Self, cast

from lidrec.errors import LidrecError
from lidrec.io.commands import list_command_files, open_command_output
from lidrec.io.kaldi_matrix import ArrayFormatError, read_array, write_array
from lidrec.io.text import parse_key_value_lines, read_key_value_file
from lidrec.jobs.staging import get_published_path
from lidrec.utils.arrays import Matrix, Vector

MAX_KEY_BYTES = 4096

_SPECIFIER_OPTIONS = {"ark", "scp", "b", "t", "o", "no", "s", "ns", "cs", "ncs", "p", "np", "bg"}
_LOCATION_PATTERN = re.compile(r"(.*?)(?::([0-9]{1,18}))?(?:\[([0-9:, ]*)\])?", re.DOTALL)
_RANGE_PATTERN = re.compile(r"(?:([0-9]{1,18}):([0-9]{1,18})|:?)")
_ROW_RANGE_TOLERANCE = 3  # Kaldi lets a range end this far past the last row, as times are rounded to frames


class ArkWriter:
    """Writes a binary archive and, on a successful exit, the scp file of the same name."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._published_path = str(get_published_path(path))
        self._file = path.open("wb")
        self._offset_by_key: dict[str, int] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, exception_type: object, *_: object) -> None:
        self._file.close()
        if exception_type is None:
            lines = [
                f"{key} {self._published_path}:{offset}\n" for key, offset in self._offset_by_key.items()
            ]
            self._path.with_suffix(".scp").write_text("".join(lines), encoding="utf-8")

    def _write_key(self, key: str) -> None:
        if key.split() != [key] or len(key.encode()) > MAX_KEY_BYTES or key in self._offset_by_key:
            raise LidrecError(
                f"{self._published_path}: cannot use the key {key[:80]!r}. Keys are single, distinct words."
            )
        self._file.write(key.encode() + b" ")
        self._offset_by_key[key] = self._file.tell()

    def write(self, key: str, array: Matrix, *, compress: bool = False) -> None:
        """Append a float32 or float64 matrix or vector. `compress` stores a matrix in 16 bits a value."""
        self._write_key(key)
        try:
            write_array(self._file, array, compress=compress)
        except ArrayFormatError as error:
            raise LidrecError(
                f"{self._published_path}, key {key}: {error}. Split the recording into segments."
            ) from None

    def write_raw(self, key: str, data: bytes) -> None:
        """Append any other object, serialized in Kaldi's format."""
        self._write_key(key)
        self._file.write(data)


@contextmanager
def open_input(rxfilename: str) -> Iterator[IO[bytes]]:
    """Open one of Kaldi's extended file names: a file (gzipped if it ends in .gz), `-`, or `command |`."""
    try:
        if rxfilename.endswith("|"):
            with open_command_output(rxfilename) as output:
                yield output
        elif rxfilename == "-":
            yield sys.stdin.buffer
        else:
            with gzip.open(rxfilename) if rxfilename.endswith(".gz") else open(rxfilename, "rb") as file:
                yield cast(IO[bytes], file)
    except gzip.BadGzipFile, zlib.error, EOFError:
        raise LidrecError(f"{rxfilename}: corrupt or truncated. Create it again.") from None
    except (FileNotFoundError, PermissionError, IsADirectoryError, NotADirectoryError) as error:
        if error.filename != rxfilename:
            raise
        raise LidrecError(f"{rxfilename}: {error.strerror}. Relative paths start at {Path.cwd()}.") from None


def _make_entry_error(table_name: str, key: str, cause: object) -> LidrecError:
    return LidrecError(
        f"{table_name}, key {key}: {cause}. Check that this is the right table, or create it again."
    )


def _read_archive_key(file: IO[bytes], table_name: str) -> str | None:
    """Read the next key, leaving `file` at its object. Returns None at the end of the archive."""
    key = bytearray()
    while len(key) <= MAX_KEY_BYTES and (byte := file.read(1)):
        if not byte.isspace():
            key += byte
        elif key:
            try:
                return key.decode("utf-8-sig")
            except UnicodeDecodeError:
                break
    if key:
        printable_key = repr(bytes(key[:20]))[2:-1]
        raise _make_entry_error(table_name, printable_key, "the archive is truncated or corrupt here")
    return None


def _parse_location(location: str) -> tuple[str, int, str | None]:
    """Split `file.ark:offset[ranges]` into its three parts."""
    match = _LOCATION_PATTERN.fullmatch(location)
    assert match is not None
    return match[1], int(match[2] or 0), match[3]


def _select_ranges(array: Matrix, ranges: str) -> Matrix:
    """Select the rows `a:b`, or the rows and columns `a:b,c:d`. Both ends are included."""
    slices = []
    for axis, text in enumerate(ranges.split(",")):
        match = _RANGE_PATTERN.fullmatch(text.strip())
        if match is None or axis >= array.ndim:
            raise ArrayFormatError(f"cannot read the range [{ranges}]")
        length = array.shape[axis]
        first, last = (int(match[1]), int(match[2])) if match[1] else (0, length - 1)
        tolerance = _ROW_RANGE_TOLERANCE if axis == 0 else 0
        if first >= length or not first <= last < length + tolerance:
            shape = " x ".join(map(str, array.shape))
            raise ArrayFormatError(f"the range [{ranges}] lies outside its {shape} values")
        slices.append(slice(first, last + 1))
    return array[tuple(slices)].copy()


@contextmanager
def _open_location(scp_name: str, key: str, location: str) -> Iterator[IO[bytes]]:
    rxfilename, offset, _ = _parse_location(location)
    if not rxfilename or "\0" in rxfilename:
        raise _make_entry_error(scp_name, key, "it names no file")
    with open_input(rxfilename) as file:
        if offset:
            try:
                file.seek(offset)
            except OSError:
                raise _make_entry_error(scp_name, key, f"{rxfilename} has no offset {offset}") from None
        yield file


def _read_location(scp_name: str, key: str, location: str, dimension_count: int) -> Matrix:
    rxfilename, _, ranges = _parse_location(location)
    with _open_location(scp_name, key, location) as file:
        try:
            array = read_array(file, dimension_count)
            return array if ranges is None else _select_ranges(array, ranges)
        except ArrayFormatError as error:
            raise _make_entry_error(f"{rxfilename} (listed in {scp_name})", key, error) from None


class ScpReader(Mapping[str, str]):
    """Thread-safe random access through an scp file. As a mapping, it gives each key's location."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._location_by_key = read_key_value_file(Path(path))

    def __getitem__(self, key: str) -> str:
        return self._location_by_key[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._location_by_key)

    def __len__(self) -> int:
        return len(self._location_by_key)

    def _get_location(self, key: str) -> str:
        if key not in self._location_by_key:
            raise _make_entry_error(str(self.path), key, "no such key")
        return self._location_by_key[key]

    def list_files(self, key: str) -> list[str]:
        """Return the file of the key's entry, even if it is missing, or the existing files in its command."""
        rxfilename, _, _ = _parse_location(self._get_location(key))
        return list_command_files(rxfilename) if rxfilename.endswith("|") else [rxfilename]

    def resolve_paths(self, base_directory: Path) -> None:
        """Start the relative paths of all entries at `base_directory`. Commands are left as they are."""
        self._location_by_key = {
            key: location if location.endswith("|") else os.path.join(base_directory, location)
            for key, location in self._location_by_key.items()
        }

    def read_matrix(self, key: str) -> Matrix:
        return _read_location(str(self.path), key, self._get_location(key), 2)

    def read_vector(self, key: str) -> Vector:
        return _read_location(str(self.path), key, self._get_location(key), 1)

    @contextmanager
    def open_entry(self, key: str) -> Iterator[IO[bytes]]:
        """Open the archive at the start of the key's object."""
        with _open_location(str(self.path), key, self._get_location(key)) as file:
            yield file


def parse_specifier(rspecifier: str | Path) -> tuple[str, str]:
    """Return the table type (`ark` or `scp`) and its rxfilename. A plain path's extension gives its type."""
    text = str(rspecifier)
    prefix, colon, rxfilename = text.partition(":")
    options = set(prefix.split(","))
    table_types = options & {"ark", "scp"}
    if isinstance(rspecifier, Path) or not colon or not table_types:
        return "scp" if text.endswith((".scp", ".scp.gz")) else "ark", text.strip()
    if not options <= _SPECIFIER_OPTIONS or len(table_types) > 1 or not rxfilename.strip():
        raise LidrecError(f"{rspecifier}: not a table to read. Write ark:FILE or scp:FILE.")
    return table_types.pop(), rxfilename.strip()


def _iterate_archive(rxfilename: str, dimension_count: int) -> Iterator[tuple[str, Matrix]]:
    with open_input(rxfilename) as file:
        while (key := _read_archive_key(file, rxfilename)) is not None:
            try:
                array = read_array(file, dimension_count)
            except ArrayFormatError as error:
                raise _make_entry_error(rxfilename, key, error) from None
            yield key, array


def _iterate_scp(rxfilename: str, dimension_count: int) -> Iterator[tuple[str, Matrix]]:
    with open_input(rxfilename) as file:
        try:
            text = file.read().decode("utf-8-sig")
        except UnicodeDecodeError:
            raise LidrecError(
                f"{rxfilename}: not UTF-8 text. If it is an archive, write ark:{rxfilename}."
            ) from None
    for key, location in parse_key_value_lines(text):
        yield key, _read_location(rxfilename, key, location, dimension_count)


def _iterate_table(rspecifier: str | Path, dimension_count: int) -> Iterator[tuple[str, Matrix]]:
    table_type, rxfilename = parse_specifier(rspecifier)
    iterate_entries = _iterate_archive if table_type == "ark" else _iterate_scp
    return iterate_entries(rxfilename, dimension_count)


def read_matrices(rspecifier: str | Path) -> Iterator[tuple[str, Matrix]]:
    """Yield (key, matrix) in the table's order.

    A corrupt entry is an error, even under Kaldi's `p` option.
    """
    return _iterate_table(rspecifier, 2)


def read_vectors(rspecifier: str | Path) -> Iterator[tuple[str, Vector]]:
    """Yield (key, vector) in the table's order."""
    return _iterate_table(rspecifier, 1)
