"""The command line that score_tables.py, compare_systems.py and export_nist.py share."""

import argparse
import io
import signal
import sys
from collections.abc import Callable
from pathlib import Path

from lidrec.config.options import apply_options, list_options
from lidrec.config.recipe import RecipeConfig
from lidrec.errors import LidrecError
from lidrec.evaluation.inputs import EvaluationSet, build_llr_tables, complete_key
from lidrec.evaluation.score_kinds import SCORE_KINDS
from lidrec.evaluation.score_matching import MatchedScores, match_scores
from lidrec.utils.error_reporting import exit_on_error
from lidrec.utils.help_text import format_description


def create_parser(description: str | None, setting_names: list[str]) -> argparse.ArgumentParser:
    """Create a parser with the options for reading score tables, and the recipe's `setting_names`."""
    parser = argparse.ArgumentParser(
        description=format_description(description), formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "--key",
        type=Path,
        help="the true labels: a table with segment and language, a utt2lang or a data directory "
        "(default: the score table's own `language` column)",
    )
    parser.add_argument(
        "--kind", choices=SCORE_KINDS, default="auto", help="what the scores are (default: auto)"
    )
    parser.add_argument(
        "--columns",
        default="",
        metavar="en,de,...",
        help="the languages: the columns of a table without a header, or those to use of any other",
    )
    add_recipe_options(parser, setting_names)
    return parser


def add_recipe_options(parser: argparse.ArgumentParser, setting_names: list[str]) -> None:
    """Add the recipe's options or groups of `setting_names`, which `build_config` reads."""
    for name, option in list_options(RecipeConfig(), setting_names).items():
        parser.add_argument(
            f"--{name}", dest=name, metavar="".join(option.texts[:1]) or "VALUE", help=option.help
        )


def build_config(arguments: argparse.Namespace) -> RecipeConfig:
    """Apply the recipe's options among `arguments` to the default configuration."""
    options = list_options(RecipeConfig())
    values = {
        name: [text] for name, text in vars(arguments).items() if name in options and isinstance(text, str)
    }
    return apply_options(RecipeConfig(), values)


def list_input_paths(score_paths: list[Path], arguments: argparse.Namespace) -> list[Path]:
    return [*score_paths, arguments.key] if arguments.key else score_paths


def read_matched_scores(
    score_paths: list[Path], arguments: argparse.Namespace, *, requires_labels: bool
) -> MatchedScores:
    """Join the score tables to the key, and print how each was read to standard error."""
    columns = [name.strip() for name in arguments.columns.split(",") if name.strip()]
    matched = match_scores(score_paths, arguments.key, arguments.kind, columns)
    if requires_labels and (matched.key["language"] == "").all():
        raise LidrecError(f"{score_paths[0]}: it has no true labels in `language`. Give a key with --key.")
    for note in matched.notes:
        print(note, file=sys.stderr)
    return matched


def read_evaluation_set(score_paths: list[Path], arguments: argparse.Namespace) -> EvaluationSet:
    """Read labeled scores as the set `test`, with an LLR table for each of `score_paths`."""
    matched = read_matched_scores(score_paths, arguments, requires_labels=True)
    segment_ids = matched.key["segment"]
    return EvaluationSet(
        "test",
        complete_key(matched.key),
        matched.languages,
        build_llr_tables(matched.llrs, segment_ids, matched.languages),
        build_llr_tables(matched.open_set_llrs, segment_ids, matched.languages),
    )


def run_tool(main: Callable[[], None]) -> None:
    """Run `main`, reporting any error in the user's input as one line."""
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # `| head` is not an error
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # the terminal may not support a label's characters
    with exit_on_error():
        main()
