"""Decoding of a live stream, such as a pipe, with little delay."""

import re
import wave
from collections.abc import Iterator
from io import BufferedReader
from types import SimpleNamespace
from typing import Any

import av

from lidrec.errors import LidrecError
from lidrec.io.audio_ffmpeg import ALLOWED_DEMUXERS, convert_frame
from lidrec.utils.arrays import Matrix

_PROBE_BYTES = 4096
_PCM_16_WAV_PATTERN = re.compile(rb"RIFF....WAVEfmt ....\x01\x00.{12}\x10\x00", re.DOTALL)


def _open_container(
    file: BufferedReader, raw_format: str | None, sample_rate: int
) -> av.container.InputContainer:
    channel_count = 1
    if not raw_format and not file.seekable() and _PCM_16_WAV_PATTERN.match(file.peek()):
        # FFmpeg would wait for 64 kB of such a stream, to rule out S/PDIF data.
        with wave.open(file) as header:
            raw_format, sample_rate, channel_count = "s16le", header.getframerate(), header.getnchannels()
    options = {"format_whitelist": raw_format or ALLOWED_DEMUXERS, "protocol_whitelist": "none"}
    if raw_format:
        options |= {"sample_rate": str(sample_rate), "ch_layout": f"{channel_count}C"}
    if file.seekable():
        return av.open(file, "r", raw_format, container_options=options)
    options |= {"probesize": str(_PROBE_BYTES), "analyzeduration": "1"}
    available_bytes: Any = SimpleNamespace(read=file.read1)  # `read` would wait for a full buffer
    return av.open(available_bytes, "r", raw_format, container_options=options)


def read_live_blocks(
    file: BufferedReader, name: str, raw_format: str | None, sample_rate: int, block_seconds: float
) -> Iterator[tuple[Matrix, int]]:
    """Yield (samples [sample_count, channel_count], their rate) whenever `block_seconds` have arrived.

    `file` holds any container or, with `raw_format`, headerless mono audio at `sample_rate`.
    """
    fifo = av.AudioFifo()
    try:
        with _open_container(file, raw_format, sample_rate) as container:
            if not container.streams.audio:
                raise LidrecError(f"{name}: has no audio stream.")
            for packet in container.demux(container.streams.audio[0]):
                try:
                    frames = packet.decode()
                except av.InvalidDataError:  # a corrupt packet must not end a live stream
                    continue
                for frame in frames:
                    frame.pts = None  # AudioFifo would reject a gap
                    fifo.write(frame)
                    while block := fifo.read(round(block_seconds * frame.sample_rate)):
                        yield convert_frame(block)
    except (av.FFmpegError, ValueError, EOFError, wave.Error) as error:
        advice = "Check --sample-rate." if raw_format else "For headerless audio, set --raw-format."
        raise LidrecError(f"{name}: cannot be decoded as a stream ({error}). {advice}") from None
    if block := fifo.read():
        yield convert_frame(block)
