"""A recording to identify: its speech spans, and its samples chunk by chunk, in bounded memory."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import soxr

from lidrec.features.vad import SAMPLE_RATE, Vad
from lidrec.inference.pause_context import compute_extended_edges, extend_spans
from lidrec.inference.spooled_audio import SpooledAudio
from lidrec.io.audio import AudioReader, AudioSource, is_two_sided_call
from lidrec.io.audio_samples import downmix_channels, has_two_talkers, scale_to_unit_range
from lidrec.segmentation.chunk_audio import extract_sample_ranges, get_sample_range, slice_blocks
from lidrec.segmentation.chunking import find_speech_spans
from lidrec.segmentation.segments import Span
from lidrec.utils.arrays import Matrix, Vector

_MAX_CACHED_SAMPLE_COUNT = 600 * SAMPLE_RATE  # longer audio is decoded a second time
_TWO_SIDED_CALL_NOTE = "each channel has its own talker; use --sides to identify them separately"


class AudioFile(AudioSource):
    """Only a wav.scp may name a command: a file whose name ends in | is still a file."""

    @property
    def is_command(self) -> bool:
        return False


class Excerpt(NamedTuple):
    """A line of a `segments` file. The times are in seconds."""

    source: AudioSource
    start: float = 0.0
    end: float | None = None
    spool: SpooledAudio | None = None  # shared by the excerpts of one recording


@dataclass(frozen=True)
class CallSide:
    """One side of a call in memory."""

    samples: Matrix  # float32 [sample_count, 2]: this side, then the far side
    sample_rate: int


Audio = (
    str | os.PathLike[str] | AudioSource | Excerpt | CallSide | tuple[Matrix, int]
)  # see validate_waveform


class Recording:
    """Decodes `audio` and runs `vad` on it.

    `speech` holds the spans in seconds after `start`. `problem` describes a defect that did not prevent
    decoding. `call_sides` is empty unless `audio` is a downmixed call with one talker on each channel.
    """

    def __init__(self, audio: Audio, vad: Vad) -> None:
        self.start = 0.0
        self.problem = ""
        self.call_sides: list[Audio] = []
        self._source: AudioSource | None = None
        self._blocks_by_rate: dict[int, list[Matrix]] = {}
        self._spool: SpooledAudio | None = None
        match audio:
            case Excerpt(source, start, end, SpooledAudio() as spool) if start or end is not None:
                self._source, self._spool, self.start = source, spool, start
                self.problem = spool.get_warning(source, SAMPLE_RATE)
                blocks = spool.read_blocks(source, SAMPLE_RATE, *get_sample_range(start, end, SAMPLE_RATE))
            case Excerpt():
                blocks = self._decode_excerpt(audio)
            case AudioSource():
                blocks = self._decode_excerpt(Excerpt(audio))
            case CallSide():
                self._blocks_by_rate[audio.sample_rate] = [audio.samples]
                blocks = iter(self._get_blocks(SAMPLE_RATE))
            case (samples, sample_rate):
                self._store_samples(scale_to_unit_range(samples), sample_rate)
                blocks = iter(self._get_blocks(SAMPLE_RATE))
            case _:
                blocks = self._decode_excerpt(Excerpt(AudioFile(os.fspath(audio))))
        is_speech = vad.detect_speech(blocks)
        self._frame_count = len(is_speech)
        self.speech = find_speech_spans("", is_speech)
        if self.call_sides:
            self.problem = "; ".join(filter(None, [self.problem, _TWO_SIDED_CALL_NOTE]))

    def _store_samples(self, samples: Matrix, sample_rate: int) -> None:
        self._blocks_by_rate[sample_rate] = [downmix_channels(samples)]
        if has_two_talkers([(samples, sample_rate)]):
            self.call_sides = [CallSide(samples, sample_rate), CallSide(samples[:, ::-1], sample_rate)]

    def _decode_excerpt(self, excerpt: Excerpt) -> Iterator[Matrix]:
        """Yield the excerpt's blocks at the VAD's rate, and cache what was decoded if it is short."""
        source, self.start, end, _ = excerpt
        self._source = source
        reader = AudioReader(source, SAMPLE_RATE)
        cached_blocks: list[Matrix] = []

        def read_blocks() -> Iterator[Matrix]:
            sample_count = 0
            for block in reader:
                sample_count += len(block)
                cached_blocks.append(block)
                if sample_count > _MAX_CACHED_SAMPLE_COUNT:
                    cached_blocks.clear()
                yield block

        yield from next(slice_blocks(read_blocks(), [get_sample_range(self.start, end, SAMPLE_RATE)]))
        self.problem = reader.warning
        if cached_blocks:
            self._blocks_by_rate[SAMPLE_RATE] = cached_blocks
        is_full_downmix = source.channel is None and not self.start and end is None
        is_stereo = reader.info is not None and reader.info.channel_count == 2
        if is_full_downmix and is_stereo and reader.is_repeatable and is_two_sided_call(source):
            self.call_sides = [Excerpt(replace(source, channel=channel)) for channel in (0, 1)]

    def _get_blocks(self, sample_rate: int) -> Iterable[Matrix]:
        if sample_rate not in self._blocks_by_rate:
            if self._source is not None:
                return AudioReader(self._source, sample_rate)
            original_rate, (samples,) = next(iter(self._blocks_by_rate.items()))
            self._blocks_by_rate[sample_rate] = [soxr.resample(samples, original_rate, sample_rate)]
        return self._blocks_by_rate[sample_rate]

    def _read_spans(self, spans: Sequence[Span], sample_rate: int) -> Iterator[Vector]:
        ranges = [get_sample_range(start, end, sample_rate, self.start) for _, start, end in spans]
        if self._spool is None or self._source is None:
            return extract_sample_ranges(self._get_blocks(sample_rate), ranges)
        offset = ranges[0][0]
        blocks = self._spool.read_blocks(self._source, sample_rate, offset, ranges[-1][1])
        return extract_sample_ranges(blocks, [(start - offset, end - offset) for start, end in ranges])

    def read_chunks(
        self, chunks: Sequence[Sequence[Span]], sample_rates: Iterable[int], context_seconds: float = 0.0
    ) -> Iterator[dict[int, Vector]]:
        """Yield each chunk's samples at each of `sample_rates`. The chunks' spans are in temporal order.

        The samples include up to `context_seconds` of the pause on either side of speech.
        """
        edges = compute_extended_edges(self.speech, self._frame_count, context_seconds)
        spans = [*extend_spans(chunk, edges) for chunk in chunks]
        span_samples = {rate: self._read_spans(spans, rate) for rate in sample_rates}
        for chunk in chunks:
            yield {
                rate: np.concatenate([next(samples) for _ in chunk]) for rate, samples in span_samples.items()
            }
