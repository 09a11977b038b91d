#!/usr/bin/env python3
"""Time our steps beside Kaldi's programs and Whisper's detection, with a quality check beside each ratio.

Kaldi must be on PATH, and LIDREC_CORPORA must name the speech (docs/results.md). It takes two hours.

Example:
  . ./path.sh; tests/bench/run.py --hours 10 /tmp/bench acoustic chain
"""

import argparse
import importlib
from pathlib import Path

BENCHMARKS = (
    "acoustic",
    "phones",
    "chain",
    "encoder",
    "scale",
    "encoder_scale",
    "selection",
    "voxlingua_shape",
    "xvector",
)

if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--hours", type=float, default=10, help="of speech, for acoustic and phones")
    parser.add_argument("work_dir", type=lambda name: Path(name).resolve())
    parser.add_argument(
        "benchmarks", nargs="*", default=BENCHMARKS, help=f"among {', '.join(BENCHMARKS)}; default: all"
    )
    arguments = parser.parse_args()
    for name in arguments.benchmarks:
        for row in importlib.import_module(name).run_benchmark(arguments.hours, arguments.work_dir / name):
            print(row, flush=True)
