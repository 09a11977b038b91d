"""Identify the language of recordings or of a stream.

MODEL is an exported model or, for use without training, a Whisper name or directory. AUDIO is a file, a
directory, a text file of paths, a wav.scp, or - for standard input. Each output line has the path, the
language and its probability, separated by tabs. Without speech, the language is -.

Examples:
  lidrec identify exp/model call.wav recordings/ --languages cs,pl,ru --top 2
  lidrec identify exp/model archive/ --nj 8 --output languages.tsv
  lidrec identify exp/model - --stream --raw-format mulaw --min-probability 0.95
"""

import argparse
import dataclasses
import math
from collections.abc import Sequence
from pathlib import Path

from lidrec.cli.argument_parser import CommandParser
lazy from lidrec.batch.recognition import BatchOptions
lazy from lidrec.cli.identify_batch import identify_batch
lazy from lidrec.cli.identify_stream import identify_stream

_BATCH_ONLY_OPTIONS = ("sides", "timeline", "rttm", "shares", "output", "output_data_dir", "nj", "cmd")


def _build_parser(program_name: str) -> CommandParser:
    parser = CommandParser(program_name, __doc__)
    parser.add_argument("model", metavar="MODEL")
    parser.add_argument("audio", metavar="AUDIO", nargs="*")

    add = parser.add_argument_group("decision").add_argument
    add("--system", help="one of the model's systems; default: the fusion")
    add("--languages", default="", metavar="A,B,…", help="the candidates; default: all")
    add("--priors", default="", metavar="A=P,…", help="prior probabilities; other candidates share the rest")
    add("--open-set", action="store_true", help="allow the result none-of-these")
    add("--min-probability", type=float, default=0.0, metavar="P", help="below it, the result is undecided")
    add("--max-seconds", type=float, default=math.inf, metavar="S", help="use at most this much speech")
    add("--sides", action="store_true", help="identify each channel of a call, as PATH:A and PATH:B")
    add("--timeline", action="store_true", help="a line for each interval in one language, with its times")
    add("--switch-cost", type=float, metavar="NATS", help="higher: fewer changes; default: the model's")

    output_group = parser.add_argument_group("output")
    add = output_group.add_argument
    add("--top", type=int, default=1, metavar="N", help="print the N most probable languages")
    add("--output", type=Path, metavar="FILE", help="write a row for every input to FILE; a rerun resumes")
    add("--output-data-dir", type=Path, metavar="DIR", help="write a Kaldi data directory with utt2lang")
    add = output_group.add_mutually_exclusive_group().add_argument
    add("--json", action="store_true", help="a line of JSON per input, with every language's probability")
    add("--rttm", action="store_true", help="the timeline as RTTM")
    add("--shares", action="store_true", help="each language's share of the speech, from the timeline")

    add = parser.add_argument_group("parallel jobs").add_argument
    add("--nj", type=int, default=0, metavar="N", help="the number of jobs; default: the available cores")
    add("--cmd", help="a job launcher, such as slurm.py")

    add = parser.add_argument_group("streaming").add_argument
    add("--stream", action="store_true", help="print a line of JSON for about each second of speech")
    add("--raw-format", choices=("s16le", "mulaw", "alaw"), help="the encoding of headerless mono audio")
    add("--sample-rate", type=int, metavar="HZ", help="the sample rate of headerless audio; default: 8000")
    return parser


def _validate_arguments(parser: CommandParser, arguments: argparse.Namespace) -> None:
    if arguments.top < 1 or arguments.nj < 0 or not (arguments.switch_cost or 0) >= 0:
        parser.error("--top must be at least 1, and --nj and --switch-cost at least 0")
    if arguments.switch_cost is not None and not (arguments.timeline or arguments.rttm or arguments.shares):
        parser.error("--switch-cost requires --timeline, --rttm or --shares")
    if arguments.stream:
        if len(arguments.audio) > 1:
            parser.error("--stream reads one AUDIO")
        for name in _BATCH_ONLY_OPTIONS:
            if getattr(arguments, name):
                parser.error(f"--{name.replace('_', '-')} cannot be combined with --stream")
    elif not arguments.audio:
        parser.error("the following arguments are required: AUDIO")
    elif arguments.raw_format:
        parser.error("--raw-format requires --stream")
    if arguments.sample_rate is not None and not arguments.raw_format:
        parser.error("--sample-rate requires --raw-format")
    if "-" in arguments.audio and (arguments.cmd or arguments.output_data_dir):
        parser.error("standard input cannot be combined with --cmd or --output-data-dir")


def main(words: Sequence[str], program_name: str) -> int:
    """Return the exit status, which is 1 if an input was unreadable."""
    parser = _build_parser(program_name)
    arguments = parser.parse_intermixed_args(words)
    _validate_arguments(parser, arguments)
    arguments.timeline |= arguments.rttm or arguments.shares
    options = BatchOptions(
        **{field.name: getattr(arguments, field.name) for field in dataclasses.fields(BatchOptions)}
    )
    if arguments.stream:
        identify_stream(options.create_recognizer(), arguments)
        return 0
    return identify_batch(options, arguments)
