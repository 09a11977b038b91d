#!/usr/bin/env python3
"""Time each user interface on a small and a large input, made from cv14's test clips in LIDREC_CORPORA.

Every run is a new process on one thread. A case first runs on a minimal input, which gives its fixed cost.
The time per unit excludes that cost, so it is equal at both sizes if the growth is linear.

Example:
  . ./path.sh; tests/bench/interfaces.py exp/model
"""

import argparse
import contextlib
import itertools
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import soundfile
from speech_sets import list_clips
from timing import CV14, ONE_THREAD, ROOT, write_lines

SAMPLE_RATE = 16000
LANGUAGES = CV14.split(",")
COLD_START_RUN_COUNT = 3

PYTHON_IDENTIFY = """
import sys, soundfile
from lidrec.recognizer import Recognizer
recognizer = Recognizer(sys.argv[1])
for path in sys.argv[2:]:
    recognizer.identify(soundfile.read(path))
"""
# Packets of 20 ms, as in RTP. The program asks for a decision after each, but reads to the end.
PYTHON_STREAM = """
import sys, soundfile
from lidrec.recognizer import Recognizer
stream = Recognizer(sys.argv[1], min_probability=0.95).create_stream()
samples, sample_rate = soundfile.read(sys.argv[2])
for start in range(0, len(samples), sample_rate // 50):
    stream.accept_waveform(samples[start : start + sample_rate // 50], sample_rate)
    stream.is_decided
stream.finish()
"""


class Usage(NamedTuple):
    seconds: float
    peak_megabytes: float


class Case(NamedTuple):
    build_command: Callable  # of the model and a size; it writes the input, and returns Python's arguments
    unit: str
    sizes: tuple[int, int, int]  # minimal, small and large


def measure_command(arguments):
    """A child's peak memory is at least its parent's, so this script does not import lidrec."""
    with tempfile.TemporaryFile() as log:
        command = [sys.executable, *arguments]
        process = subprocess.Popen(command, stdout=log, stderr=log, env=os.environ | ONE_THREAD)
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            log.seek(0)
            sys.exit(log.read().decode(errors="replace")[-2000:])
    return Usage(usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6)


@cache
def list_interleaved_clips():
    """Return the clips with the languages in turn, so that any prefix is balanced."""
    rounds = itertools.zip_longest(*(list_clips([language], "test") for language in LANGUAGES))
    return [*filter(None, clips) for clips in rounds]


def list_clip_paths(clip_count):
    return [clip.path for clip in list_interleaved_clips()[:clip_count]]


def write_recording(seconds):
    """Concatenate clips as recording/meeting.wav, write its turns to meeting.rttm, and return its path."""
    path = Path("recording", "meeting.wav")
    path.parent.mkdir()
    turns = []
    clips = itertools.cycle(list_interleaved_clips())
    with soundfile.SoundFile(path, "w", SAMPLE_RATE, 1) as file:
        while missing_count := seconds * SAMPLE_RATE - file.frames:
            clip = next(clips)
            samples = clip.read_samples(SAMPLE_RATE)[:missing_count].clip(-1, 1)
            times = f"{file.frames / SAMPLE_RATE:.2f} {len(samples) / SAMPLE_RATE:.2f}"
            turns.append(f"SPEAKER meeting 1 {times} <NA> <NA> {clip.language} <NA> <NA>")
            file.write(samples)
    write_lines("meeting.rttm", turns)
    return path


def build_batch_command(model, clip_count):
    write_lines("clips.txt", list_clip_paths(clip_count))
    return [ROOT / "steps" / "identify.py", model, "clips.txt", "--nj=1", "--output=languages.tsv"]


def build_recording_command(model, seconds, options=()):
    return [ROOT / "steps" / "identify.py", model, write_recording(seconds), *options]


def build_corpus_command(model, clip_count, script):
    for clip in list_interleaved_clips()[:clip_count]:
        speaker_dir = Path("corpus", clip.language, clip.speaker)
        speaker_dir.mkdir(parents=True, exist_ok=True)
        (speaker_dir / clip.path.name).symlink_to(clip.path)
    return [ROOT / "steps" / script, model, "--corpus-dir=corpus", "--nj=1", "output"]


def build_timeline_evaluation_command(model, seconds):
    options = f"--corpus-dir={write_recording(seconds).parent}", "--rttm=meeting.rttm", "--nj=1"
    return [ROOT / "steps" / "evaluate.py", model, *options, "output"]


def build_python_identify_command(model, clip_count):
    return ["-c", PYTHON_IDENTIFY, model, *list_clip_paths(clip_count)]


def build_python_stream_command(model, seconds):
    return ["-c", PYTHON_STREAM, model, write_recording(seconds)]


def build_scoring_command(model, segment_count, options=()):
    """The scores are random, with ten segments per speaker. They do not depend on `model`."""
    labels = np.arange(segment_count) // 10 % len(LANGUAGES)
    scores = np.random.default_rng(0).normal(size=(segment_count, len(LANGUAGES)))
    scores[np.arange(segment_count), labels] += 3
    key_rows = (f"s{index},{LANGUAGES[label]},speaker{index // 10}" for index, label in enumerate(labels))
    write_lines("key.csv", ["segment,language,speaker", *key_rows])
    score_rows = (f"s{index},{','.join(map(str, row.round(4)))}" for index, row in enumerate(scores))
    write_lines("scores.csv", [f"segment,{CV14}", *score_rows])
    inputs = "--key=key.csv", "--kind=loglik", "scores.csv"
    return [ROOT / "steps" / "score_tables.py", *options, *inputs, "output"]


CASES = {
    "batch": Case(build_batch_command, "clips", (1, 25, 100)),
    "recording": Case(build_recording_command, "s", (5, 160, 640)),
    "timeline": Case(partial(build_recording_command, options=["--timeline"]), "s", (5, 100, 400)),
    "stream": Case(partial(build_recording_command, options=["--stream"]), "s", (2, 20, 80)),
    "evaluate": Case(partial(build_corpus_command, script="evaluate.py"), "clips", (14, 28, 70)),
    "evaluate-rttm": Case(build_timeline_evaluation_command, "s", (5, 50, 200)),
    "calibrate": Case(partial(build_corpus_command, script="calibrate.py"), "clips", (14, 28, 70)),
    "python-identify": Case(build_python_identify_command, "clips", (1, 12, 48)),
    "python-stream": Case(build_python_stream_command, "s", (2, 10, 40)),
    "score-tables": Case(
        partial(build_scoring_command, options=["--scoring.plots=false"]), "segments", (280, 10_000, 40_000)
    ),
    "report-with-plots": Case(build_scoring_command, "segments", (280, 10_000, 40_000)),
}


def measure_run(build_command, model, size):
    with tempfile.TemporaryDirectory() as work_dir, contextlib.chdir(work_dir):
        return measure_command(build_command(model, size))


def print_row(name, size, usage, milliseconds_per_unit=""):
    cells = f"{name:18}{size:>15}{usage.seconds:13.2f}{usage.peak_megabytes:9.0f}{milliseconds_per_unit:>13}"
    print(cells.rstrip(), flush=True)


def print_case(name, model):
    build_command, unit, (minimal_size, *sizes) = CASES[name]
    fixed_usage = measure_run(build_command, model, minimal_size)
    print_row(name, f"{minimal_size} {unit}", fixed_usage)
    for size in sizes:
        usage = measure_run(build_command, model, size)
        seconds_per_unit = (usage.seconds - fixed_usage.seconds) / (size - minimal_size)
        print_row("", f"{size} {unit}", usage, f"{1000 * seconds_per_unit:.3f}")


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("model", help="a model of cv14's languages, or a Whisper name or directory")
    parser.add_argument("--cases", nargs="*", choices=CASES, default=list(CASES), help="default: all")
    arguments = parser.parse_args()
    model = os.path.abspath(arguments.model) if os.path.exists(arguments.model) else arguments.model

    print(f"{'case':18}{'size':>15}{'processor s':>13}{'peak MB':>9}{'ms per unit':>13}")
    measure_run(build_recording_command, model, 10)  # fills the caches of bytecode and compiled kernels
    usages = sorted(measure_run(build_recording_command, model, 10) for _ in range(COLD_START_RUN_COUNT))
    print_row("cold start", "10 s", usages[len(usages) // 2])
    for name in arguments.cases:
        print_case(name, model)


if __name__ == "__main__":
    main()
