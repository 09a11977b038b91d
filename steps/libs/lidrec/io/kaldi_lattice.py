"""Archives of Kaldi's compact lattices: binary or text, plain or gzipped.

After OpenFst's header, a binary lattice is a sequence of 32-bit words. A weight is the graph cost, the
acoustic cost, a frame count and one id per frame. Each state has its final weight, a 64-bit arc count and its
arcs. Each arc has its label twice, its weight and its target state.
"""

import io
import re
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np
from isal import igzip, isal_zlib

from lidrec.errors import LidrecError
from lidrec.utils.arrays import Indices, Matrix, Vector
from lidrec.utils.jit import compile_kernel

type BinaryFile = IO[bytes] | io.BufferedIOBase

MAX_STATE_COUNT = 2_000_000
MAX_ARC_COUNT = 20_000_000
MAX_LATTICE_BYTES = 1 << 30

_MAX_LINE_BYTES = 1 << 20
_MAX_KEY_BYTES = 4096
_READ_BLOCK_BYTES = 1 << 18
_FST_MAGIC_NUMBER = struct.pack("<i", 2125659606)
_FST_TYPE_HEADER = _FST_MAGIC_NUMBER + b"\6\0\0\0vector\x10\0\0\0compactlattice44"
_FST_HEADER_FIELDS = struct.Struct("<iiQqqq")  # version, flags, properties, start state, state and arc counts
_FST_VERSION = 2
_FST_PROPERTIES = 3  # expanded and mutable
_WORDS_PER_STATE = 5  # both without the ids of the frames
_WORDS_PER_ARC = 6
_KEY_PATTERN = re.compile(rb"\s*(\S+)[ \t\r\n]")
# Results of `_unpack_states`
_TRUNCATED = -1
_CORRUPT = -2
# Results of `_rank_states`
_UNREACHABLE = -1
_AFTER_CYCLE = -2


class Lattice(NamedTuple):
    """An acyclic acceptor that starts at state 0. Arcs are sorted by source and lead to higher states."""

    sources: Indices  # [arcs]
    targets: Indices  # [arcs]
    labels: Indices  # [arcs]; 0 is epsilon
    costs: Matrix  # [arcs, 2]: graph and acoustic cost, as negative logarithms
    frame_counts: Indices  # [arcs]
    final_costs: Matrix  # [states, 2]; infinite where a state is not final

    @classmethod
    def from_single_path(cls, labels: Indices, frame_counts: Indices) -> Lattice:
        """Build a linear lattice with zero costs."""
        states = np.arange(len(labels) + 1, dtype=np.int32)
        final_costs = np.full((len(states), 2), np.inf, np.float32)
        final_costs[-1] = 0
        costs = np.zeros((len(labels), 2), np.float32)
        return cls(
            states[:-1],
            states[1:],
            labels.astype(np.int32),
            costs,
            frame_counts.astype(np.int32),
            final_costs,
        )


@compile_kernel
def _pack_states(
    arc_offsets: Indices, arcs: Matrix, cost_bits: Matrix, final_cost_bits: Matrix, words: Vector
) -> None:
    """Fill the zeroed `words` from `arcs`, which has rows of (target, label, frame count)."""
    position = 0
    for state in range(len(final_cost_bits)):
        words[position] = final_cost_bits[state, 0]
        words[position + 1] = final_cost_bits[state, 1]
        words[position + 3] = arc_offsets[state + 1] - arc_offsets[state]
        position += _WORDS_PER_STATE
        for arc in range(arc_offsets[state], arc_offsets[state + 1]):
            label = arcs[arc, 1]
            frame_count = arcs[arc, 2]
            words[position] = label
            words[position + 1] = label
            words[position + 2] = cost_bits[arc, 0]
            words[position + 3] = cost_bits[arc, 1]
            words[position + 4] = frame_count
            for frame in range(frame_count):
                words[position + 5 + frame] = label
            words[position + 5 + frame_count] = arcs[arc, 0]
            position += _WORDS_PER_ARC + frame_count


def serialize_lattice(lattice: Lattice) -> bytes:
    """Serialize to the binary format. Where Kaldi has a transition id for each frame, this has the phone."""
    state_count = len(lattice.final_costs)
    arc_count = len(lattice.labels)
    word_count = _WORDS_PER_STATE * state_count + _WORDS_PER_ARC * arc_count + int(lattice.frame_counts.sum())
    words = np.zeros(word_count, np.int32)
    arc_offsets = np.searchsorted(lattice.sources, np.arange(state_count + 1))
    arcs = np.column_stack([lattice.targets, lattice.labels, lattice.frame_counts])
    _pack_states(arc_offsets, arcs, lattice.costs.view(np.int32), lattice.final_costs.view(np.int32), words)
    header_fields = _FST_HEADER_FIELDS.pack(_FST_VERSION, 0, _FST_PROPERTIES, 0, state_count, arc_count)
    return b"".join([_FST_TYPE_HEADER, header_fields, words.data])


def write_lattice(file: BinaryFile, key: str, lattice: Lattice) -> None:
    file.write(key.encode() + b" " + serialize_lattice(lattice))


def create_lattice_archive(path: Path) -> igzip.IGzipFile:
    """Open a gzipped archive for writing. It has no timestamp, so its bytes are reproducible.

    ISA-L compresses lattices several times as fast as zlib.
    """
    return igzip.IGzipFile(path, "wb", compresslevel=1, mtime=0)


@compile_kernel
def _unpack_states(words: Vector, final_cost_bits: Matrix, arcs: Matrix) -> tuple[int, int]:
    """Fill `final_cost_bits`, and `arcs` with rows of (source, target, label, frame count, two costs' bits).

    Returns the number of words read, or `_TRUNCATED` or `_CORRUPT`, and the number of arcs.
    """
    position = 0
    arc_count = 0
    for state in range(len(final_cost_bits)):
        if position + 3 > len(words):
            return _TRUNCATED, 0
        if words[position + 2] < 0:
            return _CORRUPT, 0
        final_cost_bits[state, 0] = words[position]
        final_cost_bits[state, 1] = words[position + 1]
        position += _WORDS_PER_STATE + words[position + 2]
        if position > len(words):
            return _TRUNCATED, 0
        state_arc_count = words[position - 2]
        if words[position - 1] != 0 or not 0 <= state_arc_count <= MAX_ARC_COUNT - arc_count:
            return _CORRUPT, 0
        for _ in range(state_arc_count):
            if position + _WORDS_PER_ARC > len(words):
                return _TRUNCATED, 0
            frame_count = words[position + 4]
            if frame_count < 0:
                return _CORRUPT, 0
            if position + _WORDS_PER_ARC + frame_count > len(words):
                return _TRUNCATED, 0
            arc = arcs[arc_count]
            arc[0] = state
            arc[1] = words[position + 5 + frame_count]
            arc[2] = words[position]
            arc[3] = frame_count
            arc[4] = words[position + 2]
            arc[5] = words[position + 3]
            position += _WORDS_PER_ARC + frame_count
            arc_count += 1
    return position, arc_count


@compile_kernel
def _rank_states(arc_offsets: Indices, targets: Indices, start_state: int) -> Indices:
    """Compute each state's topological index by Kahn's algorithm, or `_UNREACHABLE` or `_AFTER_CYCLE`."""
    state_count = len(arc_offsets) - 1
    ranks = np.full(state_count, _UNREACHABLE)
    in_degrees = np.zeros(state_count, np.int64)
    queue = np.full(state_count, start_state)
    # The first traversal counts the arcs into each reachable state, and the second removes them in order.
    for is_counting in (True, False):
        head = 0
        tail = 1 if in_degrees[start_state] == 0 else 0
        while head < tail:
            state = queue[head]
            ranks[state] = _AFTER_CYCLE if is_counting else head
            head += 1
            for arc in range(arc_offsets[state], arc_offsets[state + 1]):
                target = targets[arc]
                in_degrees[target] += 1 if is_counting else -1
                if target != start_state and in_degrees[target] == (1 if is_counting else 0):
                    queue[tail] = target
                    tail += 1
    return ranks


def _sort_topologically(
    arcs: Matrix, costs: Matrix, final_costs: Matrix, start_state: int
) -> tuple[Matrix, Matrix, Matrix]:
    """Renumber the states in topological order, and remove those that are unreachable."""
    arc_order = np.argsort(arcs[:, 0], kind="stable")
    arc_offsets = np.searchsorted(arcs[arc_order, 0], np.arange(len(final_costs) + 1))
    ranks = _rank_states(arc_offsets, arcs[arc_order, 1], start_state)
    if (ranks == _AFTER_CYCLE).any():
        raise ValueError("it has a cycle")
    arcs = np.column_stack([ranks[arcs[:, :2]], arcs[:, 2:]])
    arc_order = np.argsort(arcs[:, 0], kind="stable")[np.count_nonzero(arcs[:, 0] == _UNREACHABLE) :]
    state_order = np.argsort(ranks)[np.count_nonzero(ranks == _UNREACHABLE) :]
    return arcs[arc_order], costs[arc_order], final_costs[state_order]


def _build_lattice(arcs: Matrix, costs: Matrix, final_costs: Matrix, start_state: int) -> Lattice:
    """Validate and sort `arcs`, which has rows of (source, target, label, frame count) in any order."""
    state_count = len(final_costs)
    if state_count == 0 or start_state < 0:
        return Lattice.from_single_path(np.zeros(0, np.int32), np.zeros(0, np.int32))
    if start_state >= state_count or (arcs < 0).any() or (arcs[:, 1] >= state_count).any():
        raise ValueError("a label is negative, or an arc leads to a state that does not exist")
    if not ((costs > -np.inf).all() and (final_costs > -np.inf).all()):
        raise ValueError("a cost is NaN or minus infinity")
    if start_state != 0 or (arcs[:, 0] >= arcs[:, 1]).any() or (np.diff(arcs[:, 0]) < 0).any():
        arcs, costs, final_costs = _sort_topologically(arcs, costs, final_costs, start_state)
    sources, targets, labels, frame_counts = np.ascontiguousarray(arcs.T, np.int32)
    return Lattice(sources, targets, labels, np.ascontiguousarray(costs), frame_counts, final_costs)


class _LookaheadReader:
    """A file with a look-ahead `buffer` of any length."""

    def __init__(self, file: BinaryFile) -> None:
        self._file = file
        self.buffer = bytearray()

    def fill_buffer(self, size: int) -> bool:
        """Buffer at least `size` bytes, and return whether the file had that many."""
        while len(self.buffer) < size and (block := self._file.read(_READ_BLOCK_BYTES)):
            self.buffer += block
        return len(self.buffer) >= size

    def read(self, size: int) -> bytes:
        self.fill_buffer(size)
        data = bytes(self.buffer[:size])
        del self.buffer[:size]
        return data

    def read_line(self) -> bytes:
        self.fill_buffer(_MAX_LINE_BYTES)
        length = self.buffer.find(b"\n", 0, _MAX_LINE_BYTES) + 1
        if not length and len(self.buffer) >= _MAX_LINE_BYTES:
            raise ValueError(f"a line is longer than {_MAX_LINE_BYTES} bytes")
        return self.read(length or len(self.buffer))


def _parse_binary_lattice(reader: _LookaheadReader) -> Lattice:
    if reader.read(len(_FST_TYPE_HEADER)) != _FST_TYPE_HEADER:
        raise ValueError("it is not a compact lattice of 32-bit floats")
    if not reader.fill_buffer(_FST_HEADER_FIELDS.size):
        raise ValueError("it is truncated")
    _, flags, _, start_state, state_count, _ = _FST_HEADER_FIELDS.unpack(reader.read(_FST_HEADER_FIELDS.size))
    if flags or not 0 <= state_count <= MAX_STATE_COUNT:
        raise ValueError(
            f"its header claims symbol tables, or {state_count} states (the limit is {MAX_STATE_COUNT})"
        )
    final_cost_bits = np.empty((state_count, 2), np.int32)
    # A lattice does not state its size in bytes, so the window grows until it parses.
    window_size = _READ_BLOCK_BYTES
    while window_size <= MAX_LATTICE_BYTES:
        has_more_data = reader.fill_buffer(window_size)
        words = np.frombuffer(reader.buffer[: min(window_size, len(reader.buffer)) // 4 * 4], np.int32)
        arcs = np.empty((len(words) // _WORDS_PER_ARC, 6), np.int32)
        word_count, arc_count = _unpack_states(words, final_cost_bits, arcs)
        if word_count >= 0:
            del reader.buffer[: 4 * word_count]
            costs = arcs[:arc_count, 4:].view(np.float32)
            return _build_lattice(arcs[:arc_count, :4], costs, final_cost_bits.view(np.float32), start_state)
        if word_count == _CORRUPT:
            raise ValueError(f"it is corrupt or has over {MAX_ARC_COUNT} arcs")
        if not has_more_data:
            raise ValueError("it is truncated")
        window_size *= 4
    raise ValueError(f"it is larger than {MAX_LATTICE_BYTES} bytes")


def _parse_text_lattice(reader: _LookaheadReader) -> Lattice:
    arcs: list[tuple[int, ...]] = []
    costs: list[tuple[float, float]] = []
    final_cost_by_state: dict[int, tuple[float, float]] = {}
    state_by_name: dict[int, int] = {}  # numbered in order of appearance, so the start state is 0
    while fields := reader.read_line().split():
        weight = fields.pop() if len(fields) % 2 == 0 else b"0,0"
        graph_cost, acoustic_cost, *frame_ids = weight.split(b",", 2)
        if len(fields) not in (1, 3):
            raise ValueError("a line is neither `from to label graph,acoustic,ids` nor a final state")
        states = [state_by_name.setdefault(int(field), len(state_by_name)) for field in fields[:2]]
        cost = float(graph_cost), float(acoustic_cost)
        if len(fields) == 1:
            final_cost_by_state[states[0]] = cost
        else:
            frame_count = frame_ids[0].count(b"_") + 1 if any(frame_ids) else 0
            arcs.append((*states, int(fields[2]), frame_count))
            costs.append(cost)
        if len(state_by_name) > MAX_STATE_COUNT or len(arcs) > MAX_ARC_COUNT:
            raise ValueError(f"it has over {MAX_STATE_COUNT} states or {MAX_ARC_COUNT} arcs")
    final_costs = np.full((len(state_by_name), 2), np.inf, np.float32)
    with np.errstate(over="ignore"):
        final_costs[list(final_cost_by_state)] = np.reshape(list(final_cost_by_state.values()), (-1, 2))
        arc_costs = np.array(costs, np.float32).reshape(-1, 2)
    return _build_lattice(np.array(arcs, np.int32).reshape(-1, 4), arc_costs, final_costs, 0)


def _make_lattice_error(name: str, key: str, error: Exception) -> LidrecError:
    cause = f"lattice {key[:80]!r}: {error}" if key else "this is not an archive of lattices"
    return LidrecError(f"{name}: {cause}. Write it again, as Kaldi's lattice-copy does.")


def parse_lattices(file: BinaryFile, name: str) -> Iterator[tuple[str, Lattice]]:
    """Yield the keys and lattices of an open archive. Error messages call it `name`."""
    reader = _LookaheadReader(file)
    key = ""
    try:
        while reader.fill_buffer(_READ_BLOCK_BYTES) or reader.buffer.strip():
            if not (match := _KEY_PATTERN.match(reader.buffer[:_MAX_KEY_BYTES])):
                raise ValueError("no key follows it")
            key = match[1].decode("utf-8-sig")
            del reader.buffer[: match.end(1)]
            if reader.buffer.startswith(_FST_MAGIC_NUMBER, 1):
                del reader.buffer[:1]
                yield key, _parse_binary_lattice(reader)
            elif reader.read_line().strip():
                raise ValueError("it is not a lattice")
            else:
                yield key, _parse_text_lattice(reader)
    except (ValueError, OverflowError, OSError, EOFError, isal_zlib.error) as error:  # type: ignore[misc]  # a faulty stub
        raise _make_lattice_error(name, key, error) from None


def parse_lattice(file: IO[bytes], name: str, key: str) -> Lattice:
    """Parse the binary lattice at the position of `file`. `name` and `key` are for error messages."""
    try:
        return _parse_binary_lattice(_LookaheadReader(file))
    except ValueError as error:
        raise _make_lattice_error(name, key, error) from None


def read_lattices(path: Path) -> Iterator[tuple[str, Lattice]]:
    """Yield the keys and lattices of an archive, which is gzipped if `path` ends in .gz."""
    with igzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
        yield from parse_lattices(file, str(path))
