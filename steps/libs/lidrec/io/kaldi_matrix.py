"""One Kaldi matrix or vector, read from or written to an open file. The only module that imports kaldi-io.

kaldi-io handles the plain binary formats. It misreads the compressed and text formats, which are parsed here.
"""

import os
import struct
from types import ModuleType
from typing import IO

import numpy as np

from lidrec.utils.arrays import Matrix

MAX_ARRAY_BYTES = 2**31 - 1  # kaldi-io counts them in 32 bits

_BINARY_MARKER = b"\0B"
_READ_BLOCK_BYTES = 2**24  # bounds the memory that a corrupt header can allocate
_QUARTILE_CODES = np.array([0, 64, 192, 255], np.float32)  # of the 0th, 25th, 75th and 100th percentiles


class ArrayFormatError(Exception):
    """A matrix or vector is invalid. The caller adds its file and key."""


def _import_kaldi_io() -> ModuleType:
    """Import kaldi-io, which would otherwise modify PATH, and print a banner unless KALDI_ROOT exists."""
    saved_environment = {name: os.environ.get(name) for name in ("KALDI_ROOT", "PATH")}
    os.environ.update(KALDI_ROOT="/", PATH=saved_environment["PATH"] or os.defpath)
    try:
        import kaldi_io
    finally:
        for name, value in saved_environment.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value
    module: ModuleType = kaldi_io
    return module


_kaldi_io = _import_kaldi_io()


class _ExactReader:
    """Reads `prefix` and then `file`, and raises on a short read. Arrays over its buffers are writable."""

    def __init__(self, file: IO[bytes], prefix: bytes = b"") -> None:
        self._file = file
        self._prefix = prefix

    def read(self, size: int) -> bytearray:
        data = bytearray(self._prefix[:size])
        self._prefix = self._prefix[size:]
        while len(data) < size:
            if not (block := self._file.read(min(size - len(data), _READ_BLOCK_BYTES))):
                raise ArrayFormatError("the data is truncated")
            data += block
        return data


def _check_shape(shape: tuple[int, ...], item_size: int) -> None:
    byte_count = item_size
    for length in shape:
        byte_count *= max(length, 1)
    if min(shape) < 0 or byte_count > MAX_ARRAY_BYTES:
        raise ArrayFormatError(
            f"its header claims {' x '.join(map(str, shape))} values, and the limit is 2 GiB"
        )


def _read_compressed(reader: _ExactReader, token: bytes) -> Matrix:
    """Read a compressed matrix: 16 bits a value (CM2), 8 bits (CM3), or 8 between column quartiles (CM)."""
    min_value, value_range, row_count, column_count = struct.unpack("<ffii", reader.read(16))
    _check_shape((row_count, column_count), 4)
    if not row_count or not column_count:
        return np.empty((0, 0), np.float32)

    def read_codes(dtype: str, *shape: int) -> Matrix:
        return np.frombuffer(reader.read(np.dtype(dtype).itemsize * shape[0] * shape[1]), dtype).reshape(
            shape
        )

    def decode_linear(codes: Matrix) -> Matrix:
        return np.float32(min_value) + codes * np.float32(value_range / np.iinfo(codes.dtype).max)

    if token != b"CM ":
        return decode_linear(read_codes("<u2" if token == b"CM2" else "u1", row_count, column_count))
    quartiles = decode_linear(read_codes("<u2", column_count, 4))
    codes = read_codes("u1", column_count, row_count)
    slopes = np.diff(quartiles, axis=1) / np.diff(_QUARTILE_CODES)
    intervals = (codes > 64).astype(np.uint8) + (codes > 192)
    offsets = np.take_along_axis(slopes, intervals, 1) * (codes - _QUARTILE_CODES[intervals])
    return np.ascontiguousarray((np.take_along_axis(quartiles, intervals, 1) + offsets).T)


def _read_binary(file: IO[bytes]) -> Matrix:
    reader = _ExactReader(file)
    token = bytes(reader.read(3))
    if token == b"CM " or (token in (b"CM2", b"CM3") and reader.read(1) == b" "):
        with np.errstate(all="ignore"):  # a header may hold infinities
            return _read_compressed(reader, token)
    if token not in (b"FM ", b"DM ", b"FV ", b"DV "):
        raise ArrayFormatError("it is not a matrix or vector of real numbers")
    is_matrix = token.endswith(b"M ")
    dtype = np.dtype(np.float32 if token.startswith(b"F") else np.float64)
    header = bytes(reader.read(10 if is_matrix else 5))
    fields = struct.unpack("<bibi" if is_matrix else "<bi", header)
    integer_sizes = fields[::2]
    shape = fields[1::2]
    if set(integer_sizes) != {4}:
        raise ArrayFormatError("its header is corrupt")
    _check_shape(shape, dtype.itemsize)
    if 0 in shape:
        return np.empty(shape, dtype)
    read_function = _kaldi_io.read_mat if is_matrix else _kaldi_io.read_vec_flt
    return np.asarray(read_function(_ExactReader(file, _BINARY_MARKER + token + header)))


def _read_text(file: IO[bytes], prefix: bytes, dimension_count: int) -> Matrix:
    lines = [prefix if prefix.endswith(b"\n") else prefix + file.readline(MAX_ARRAY_BYTES)]
    if not lines[0].lstrip().startswith(b"["):
        raise ArrayFormatError("it is not a matrix or vector" if lines[0] else "the data is truncated")
    while b"]" not in lines[-1]:
        if not (line := file.readline(MAX_ARRAY_BYTES)):
            raise ArrayFormatError("the data is truncated")
        lines.append(line)
    body, _, trailing_text = b"".join(lines).lstrip()[1:].partition(b"]")
    rows = [fields for line in body.replace(b";", b"\n").split(b"\n") if (fields := line.split())]
    try:
        with np.errstate(over="ignore"):
            values = np.array([[float(field) for field in row] for row in rows], np.float32)
    except ValueError:
        raise ArrayFormatError("its rows differ in length or are not numeric") from None
    if trailing_text.strip():
        raise ArrayFormatError("text follows its closing bracket")
    if not rows:
        return values.reshape((0,) * dimension_count)
    # Kaldi writes a vector on one line, and starts a matrix on the next.
    return values[0] if len(lines) == 1 and len(rows) == 1 else values


def read_array(file: IO[bytes], dimension_count: int) -> Matrix:
    """Read the vector (`dimension_count` 1) or matrix (2) at the position of `file`, in any format."""
    prefix = file.readline(len(_BINARY_MARKER))
    array = _read_binary(file) if prefix == _BINARY_MARKER else _read_text(file, prefix, dimension_count)
    if array.ndim != dimension_count:
        type_names = {1: "a vector", 2: "a matrix"}
        raise ArrayFormatError(
            f"it is {type_names[array.ndim]}, where {type_names[dimension_count]} is needed"
        )
    return array


def _write_compressed(file: IO[bytes], matrix: Matrix) -> None:
    """Write Kaldi's CM2 format: 16-bit codes, evenly spaced from the minimum to the maximum."""
    min_value = np.float32(matrix.min())
    value_range = np.float32(matrix.max() - min_value or 1)
    codes = np.rint((matrix - min_value) * (np.iinfo(np.uint16).max / value_range)).astype("<u2")
    file.write(_BINARY_MARKER + b"CM2 " + struct.pack("<ffii", min_value, value_range, *matrix.shape))
    file.write(codes.tobytes())


def write_array(file: IO[bytes], array: Matrix, *, compress: bool = False) -> None:
    """Write a float32 or float64 vector or matrix in binary. `compress` gives a matrix 16 bits a value."""
    if array.nbytes > MAX_ARRAY_BYTES:
        raise ArrayFormatError(f"it has {array.nbytes} bytes, and the limit is 2 GiB")
    if array.ndim == 1:
        _kaldi_io.write_vec_flt(file, array)
    elif compress and array.size:
        _write_compressed(file, array)
    else:
        _kaldi_io.write_mat(file, array)
