"""Spoken language recognition.

Commands, each with --help:
  lidrec identify MODEL AUDIO...    identify the language of recordings or of a stream
  lidrec evaluate MODEL ... OUT     measure a model's error on labelled audio
  lidrec calibrate MODEL ... OUT    adapt a model's probabilities to labelled audio
  lidrec init DIR                   create a recipe directory for training

Example:
  lidrec identify openai/whisper-small call.wav
"""

import atexit
import gc
import importlib
import os
import sys
from collections.abc import Sequence

from lidrec.utils.error_reporting import exit_on_error, install_interrupt_handlers
from lidrec.utils.logging_setup import ConsoleHandler, configure_logging

_COMMANDS = ("identify", "evaluate", "calibrate", "init")
_GC_THRESHOLD = 100_000  # allocations between collections


def run_command(command: str, arguments: Sequence[str], program_name: str) -> None:
    """Run `main` of the module lidrec.cli.`command`, and exit with its status."""
    # Recordings are processed in parallel instead. NumPy reads this when the command imports it.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Most objects belong to numba's modules and never become garbage. Traversing them during the imports and
    # again at exit would take a fifth of the time for a short file.
    gc.set_threshold(_GC_THRESHOLD)
    atexit.register(gc.freeze)
    install_interrupt_handlers()
    configure_logging(ConsoleHandler(lambda line: print(line, file=sys.stderr)))
    with exit_on_error():
        sys.exit(importlib.import_module(f"{__name__}.{command}").main(arguments, program_name))


def main() -> None:
    command, *arguments = sys.argv[1:] or [""]
    if command in _COMMANDS:
        run_command(command, arguments, f"lidrec {command}")
    elif command in ("-h", "--help"):
        print(__doc__)
    else:
        sys.exit(f"Usage: lidrec {'|'.join(_COMMANDS)} ARGUMENT... See lidrec --help.")
