"""`--systems encoder` with whisper-tiny on 2 and 20 hours of synthetic calls."""

from scale import run_at_sizes


def run_benchmark(hours, work_dir):
    return run_at_sizes(work_dir, (2, 20), "--systems=encoder", "--encoder=openai/whisper-tiny")
