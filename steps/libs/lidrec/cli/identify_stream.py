"""`identify --stream`: a line of JSON for each update of the result."""

import argparse
import json
import sys

from lidrec.batch.output_formats import convert_result_to_json
from lidrec.inference.online import RecognitionStream
from lidrec.io.audio_live import read_live_blocks
from lidrec.recognizer import Recognizer

_DEFAULT_RAW_SAMPLE_RATE = 8000
_POLL_SECONDS = 0.25


def _print_update(stream: RecognitionStream, is_final: bool) -> None:
    update = convert_result_to_json(stream.get_result())
    print(json.dumps(update | {"time": round(stream.audio_seconds, 2), "final": is_final}), flush=True)


def identify_stream(recognizer: Recognizer, arguments: argparse.Namespace) -> None:
    """Print an update for each second of speech and, before any speech, for each second of audio."""
    (path,) = arguments.audio or ["-"]
    stream = recognizer.create_stream()
    sample_rate = _DEFAULT_RAW_SAMPLE_RATE if arguments.sample_rate is None else arguments.sample_rate
    next_speech_seconds = min(1, arguments.max_seconds)
    next_audio_seconds = 1
    with open(sys.stdin.fileno() if path == "-" else path, "rb") as file:
        for block, block_rate in read_live_blocks(
            file, path, arguments.raw_format, sample_rate, _POLL_SECONDS
        ):
            stream.accept_waveform(block, block_rate)
            speech_seconds = stream.speech_seconds
            if speech_seconds >= next_speech_seconds:
                is_final = stream.is_decided
                _print_update(stream, is_final)
                if is_final:
                    return
                next_speech_seconds = min(int(speech_seconds) + 1, arguments.max_seconds)
            elif not speech_seconds and stream.audio_seconds >= next_audio_seconds:
                _print_update(stream, is_final=False)
                next_audio_seconds = int(stream.audio_seconds) + 1
    stream.finish()
    _print_update(stream, is_final=True)
