"""The analyzed audio files of all corpora in a run."""

import itertools
import sys
from collections.abc import Callable, Collection
from contextlib import closing
from typing import NamedTuple

import numpy as np

from lidrec.corpus.analysis_cache import AnalysisCache
from lidrec.corpus.audio_analysis import AudioAnalysis, AudioSummary, analyze_audio
from lidrec.corpus.duplicates import find_duplicates
from lidrec.corpus.fingerprint import HASH_BYTE_COUNT
from lidrec.corpus.rows import Row
from lidrec.errors import LidrecError
from lidrec.io.audio import NO_AUDIO_PREFIX, AudioDecodeError, AudioSource
from lidrec.utils.files import generate_unique_id, get_file_stamp
from lidrec.utils.process_pool import stream_in_processes

type ProgressCallback = Callable[[int, int], None]  # takes the completed count and the total count

_ROWS_PER_BATCH = 20000  # bounds the memory of the lookups
_UNREADABLE = AudioSummary(duration=0.0, channel_count=0, is_call=False, audio_format="", content_hash=b"")


class _Lookup(NamedTuple):
    row: Row
    stamp: str
    cached_summary: AudioSummary | None


def _analyze_row(row: Row) -> AudioAnalysis | str:
    """Return the analysis of the row's audio, or the reason why it cannot be decoded."""
    try:
        return analyze_audio(row.path)
    except AudioDecodeError as error:
        return error.reason
    except LidrecError as error:
        raise LidrecError(f"Utterance {row.id}: {error}" if row.id else str(error)) from None


class AudioIndex:
    """The summary of each wav.scp entry, stored by column. An unreadable entry has a duration of 0.

    Attributes:
        file_indices: each entry's index in the other attributes.
        decode_errors: the reason for each unreadable entry.
    """

    def __init__(self, cache: AnalysisCache, report_progress: ProgressCallback) -> None:
        self.cache = cache
        self.file_indices: dict[str, int] = {}
        self.durations: list[float] = []
        self.channel_counts: list[int] = []
        self.audio_formats: list[str] = []
        self.call_entries: set[str] = set()
        self.decode_errors: dict[str, str] = {}
        self._hashes = bytearray()
        self._report_progress = report_progress

    def _look_up(self, row: Row) -> _Lookup:
        # A command that names no file may produce anything, so it gets a stamp that never matches.
        stamps = [get_file_stamp(path) for path in AudioSource(row.path).list_files()]
        stamp = " ".join(stamps) if any(stamps) else generate_unique_id()
        return _Lookup(row, stamp, self.cache.find_summary(row.path, stamp))

    def add_rows(self, rows: Collection[Row]) -> None:
        """Analyze the audio of `rows` on the job's cores, except what is indexed or cached."""
        self._add_placeholders(rows)
        new_rows = list({row.path: row for row in rows if row.path not in self.file_indices}.values())
        initial_count = len(self.durations)
        for batch in itertools.batched(new_rows, _ROWS_PER_BATCH, strict=False):
            lookups = list(map(self._look_up, batch))
            uncached_rows = [lookup.row for lookup in lookups if not lookup.cached_summary]
            with closing(stream_in_processes(_analyze_row, uncached_rows)) as results:
                for lookup in lookups:
                    summary = lookup.cached_summary or self._store_result(lookup, next(results))
                    self._append_summary(lookup.row.path, summary)
                    self._report_progress(len(self.durations) - initial_count, len(new_rows))

    def _store_result(self, lookup: _Lookup, result: AudioAnalysis | str) -> AudioSummary:
        if isinstance(result, str):
            self.decode_errors[lookup.row.path] = result
            return _UNREADABLE
        self.cache.store_analysis(lookup.row.path, lookup.stamp, result)
        return result.summary

    def _add_placeholders(self, rows: Collection[Row]) -> None:
        """Index the recordings that have no audio, each with the duration that its rows state."""
        durations: dict[str, float] = {}
        for row in rows:
            if row.path.startswith(NO_AUDIO_PREFIX):
                end = row.end or row.start + (row.seconds or 0.0)
                durations[row.path] = max(durations.get(row.path, 0.0), end)
        for entry, duration in durations.items():
            if entry not in self.file_indices:
                self._append_summary(entry, _UNREADABLE._replace(duration=duration))

    def _append_summary(self, entry: str, summary: AudioSummary) -> None:
        self.file_indices[entry] = len(self.durations)
        self.durations.append(summary.duration)
        self.channel_counts.append(summary.channel_count)
        self.audio_formats.append(sys.intern(summary.audio_format))
        self._hashes += summary.content_hash or bytes(HASH_BYTE_COUNT)
        if summary.is_call:
            self.call_entries.add(entry)

    def find_originals(self) -> dict[str, str]:
        """Map each entry that has copies, and each of its copies, to the first of them in the index."""
        entries = list(self.file_indices)
        hashes = np.frombuffer(self._hashes, np.uint8).reshape(-1, HASH_BYTE_COUNT)
        original_indices = find_duplicates(hashes, lambda index: self.cache.load_envelope(entries[index]))
        has_copies = np.bincount(original_indices)[original_indices] > 1
        return {entries[index]: entries[original_indices[index]] for index in np.flatnonzero(has_copies)}
