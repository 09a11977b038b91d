#!/usr/bin/env python3
"""Copy part of a data directory to a new one: by default, COUNT evenly spaced utterances.

Example:
  utils/subset_data_dir.py --per-lang data/train 200 data/train_small
  utils/subset_data_dir.py --spk-list speakers.txt data/train data/train_subset
"""

import argparse
import random
from pathlib import Path

from lidrec.corpus.data_dir import Utterance, build_utterances, read_data_dir
from lidrec.corpus.data_dir_output import create_data_dir
from lidrec.corpus.data_tables import DataTables, filter_tables, invert_table, read_validated_tables
from lidrec.corpus.feature_tables import fill_feature_durations
from lidrec.errors import LidrecError
from lidrec.io.text import parse_key_value_lines, read_text
from lidrec.utils.error_reporting import exit_on_error
from lidrec.utils.help_text import format_description

_MODE_DESCRIPTIONS = {
    "first": "the first COUNT",
    "last": "the last COUNT",
    "shortest": "the shortest COUNT",
    "speakers": "whole speakers, drawn at random until there are COUNT utterances",
    "per-spk": "up to COUNT of each speaker",
    "per-lang": "up to COUNT of each language",
}


def select_evenly_spaced(keys: list[str], count: int) -> list[str]:
    if count >= len(keys):
        return keys
    return [keys[(2 * index + 1) * len(keys) // (2 * count)] for index in range(count)]


def measure_utterances(data_dir: Path, tables: DataTables) -> list[Utterance]:
    """Return the utterances with their durations, which without a wav.scp come from the features."""
    if "wav.scp" in tables:
        return build_utterances(tables)
    utterances = read_data_dir(data_dir, probe_durations=False, allow_no_audio=True)
    return fill_feature_durations(utterances, data_dir)


def select_by_count(data_dir: Path, tables: DataTables, count: int, mode: str | None) -> list[str]:
    """Select utterance ids by `mode`, which is a key of _MODE_DESCRIPTIONS or None."""
    keys = sorted(tables["utt2spk"])
    if mode in ("per-spk", "per-lang"):
        table = tables["utt2spk" if mode == "per-spk" else "utt2lang"]
        groups = invert_table({key: table[key] for key in keys if key in table})
        return [*select_evenly_spaced(group, count) for group in groups.values()]
    if count > len(keys):
        raise LidrecError(f"COUNT is {count}, but there are only {len(keys)} utterances. Lower it.")
    match mode:
        case "first":
            return keys[:count]
        case "last":
            return keys[-count:]
        case "shortest":
            by_duration = sorted(
                measure_utterances(data_dir, tables), key=lambda utterance: utterance.duration
            )
            return [utterance.id for utterance in by_duration[:count]]
        case "speakers":
            speaker_groups = list(invert_table(tables["utt2spk"]).values())
            random.Random(0).shuffle(speaker_groups)
            selected_keys: list[str] = []
            while len(selected_keys) < count:
                selected_keys += speaker_groups.pop()
            return selected_keys
    return select_evenly_spaced(keys, count)


def read_keys(path: Path) -> set[str]:
    return {key for key, _ in parse_key_value_lines(read_text(path))}


def select_utterances(tables: DataTables, arguments: argparse.Namespace) -> list[str]:
    speakers = tables["utt2spk"]
    if "utt2lang" not in tables and (arguments.languages or arguments.mode == "per-lang"):
        raise LidrecError(f"{arguments.data_dir}: there is no utt2lang. Add it.")
    if arguments.utt_list:
        return sorted(speakers.keys() & read_keys(arguments.utt_list))
    if arguments.spk_list:
        listed_speakers = read_keys(arguments.spk_list)
        return [key for key, speaker in speakers.items() if speaker in listed_speakers]
    if arguments.languages:
        languages = arguments.languages.split(",")
        return [key for key in speakers if tables["utt2lang"].get(key) in languages]
    return select_by_count(arguments.data_dir, tables, arguments.count, arguments.mode)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=format_description(__doc__), formatter_class=argparse.RawDescriptionHelpFormatter
    )
    modes = parser.add_mutually_exclusive_group()
    for mode, description in _MODE_DESCRIPTIONS.items():
        modes.add_argument(f"--{mode}", dest="mode", action="store_const", const=mode, help=description)
    modes.add_argument(
        "--utt-list", type=Path, help="the utterances in the first column of this file; no COUNT"
    )
    modes.add_argument(
        "--spk-list", type=Path, help="the speakers in the first column of this file; no COUNT"
    )
    modes.add_argument("--languages", help="these languages, separated by commas; no COUNT")
    parser.add_argument("data_dir", type=Path)
    parser.add_argument("count", type=int, nargs="?")
    parser.add_argument("out_dir", type=Path)
    arguments = parser.parse_args()
    needs_count = not (arguments.utt_list or arguments.spk_list or arguments.languages)
    has_count = arguments.count is not None
    if needs_count != has_count or (has_count and arguments.count < 1):
        parser.error("give either a COUNT above 0, or one of --utt-list, --spk-list and --languages")
    tables = read_validated_tables(arguments.data_dir)
    utterance_ids = select_utterances(tables, arguments)
    create_data_dir(arguments.out_dir, filter_tables(tables, utterance_ids), [arguments.data_dir])
    total_count = len(tables["utt2spk"])
    print(f"{arguments.out_dir}: {len(utterance_ids)} of {total_count} utterances.")


if __name__ == "__main__":
    with exit_on_error():
        main()
