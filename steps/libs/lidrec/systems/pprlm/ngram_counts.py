"""Directories of n-gram counts: one counts.SHARD.npz per shard, with every chunk's counts."""

import functools
import itertools
import operator
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from lidrec.segmentation.segments import Segment, SegmentDir
from lidrec.systems.pprlm.extractor import ExpectedCounts, PhonotacticStatistics
from lidrec.utils.threads import stream_in_threads


def write_counts(
    directory: Path, shard: str, statistics_by_chunk: Mapping[str, PhonotacticStatistics]
) -> None:
    """Write the counts of all chunks and recognizers, concatenated in that order."""
    all_counts = [*statistics.counts for statistics in statistics_by_chunk.values()]
    keys = np.concatenate([np.zeros(0, np.int32), *(counts.keys for counts in all_counts)])
    arrays = {
        "chunks": np.array(list(statistics_by_chunk), str),
        "ends": np.cumsum([len(counts.keys) for counts in all_counts], dtype=np.int64),
        "key_deltas": np.diff(keys, prepend=np.int32(0)),  # mostly small, so they compress well
        "values": np.concatenate([np.zeros(0, np.float16), *(counts.values for counts in all_counts)]),
        "paths": np.array([counts.path_totals for counts in all_counts]),
    }
    # np.savez_compressed offers only deflate, which is slower.
    path = directory / f"counts.{shard}.npz"
    with zipfile.ZipFile(path, "w", zipfile.ZIP_ZSTANDARD, compresslevel=1) as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                np.save(file, array)


def read_counts(directory: Path, shard: str) -> dict[str, PhonotacticStatistics]:
    """Read one shard's statistics, by chunk id."""
    with np.load(directory / f"counts.{shard}.npz") as arrays:
        chunk_ids = arrays["chunks"].tolist()
        if not chunk_ids:
            return {}
        boundaries = arrays["ends"][:-1]
        keys = np.split(np.cumsum(arrays["key_deltas"], dtype=np.int32), boundaries)
        values = np.split(arrays["values"], boundaries)
        all_counts = list(map(ExpectedCounts, keys, values, arrays["paths"], strict=True))
    counts_by_chunk = itertools.batched(all_counts, len(all_counts) // len(chunk_ids), strict=True)
    return dict(zip(chunk_ids, map(PhonotacticStatistics, counts_by_chunk), strict=True))


def sum_chunk_statistics(
    statistics_by_chunk: Mapping[str, PhonotacticStatistics], segment: Segment
) -> PhonotacticStatistics:
    return functools.reduce(operator.add, (statistics_by_chunk[chunk_id] for chunk_id in segment.chunk_ids))


class CountedSet(NamedTuple):
    """A set's segments, and the directory of their chunks' counts."""

    segment_dir: SegmentDir
    counts_dir: Path

    def read_statistics(self, shard: str | None = None) -> Iterator[tuple[Segment, PhonotacticStatistics]]:
        """Yield the segments of `shard`, or of all shards, that have speech and were decoded."""
        names = list(self.segment_dir.shard_durations) if shard is None else [shard]
        shard_counts = stream_in_threads(functools.partial(read_counts, self.counts_dir), names)
        for name, statistics_by_chunk in zip(names, shard_counts, strict=True):
            for segment in self.segment_dir.read_segments(name):
                if segment.chunk_ids and segment.chunk_ids[0] in statistics_by_chunk:
                    yield segment, sum_chunk_statistics(statistics_by_chunk, segment)
