#!/usr/bin/env python3
"""Split a data directory into DIR/splitN/1 to N, of about equal duration, without dividing a speaker.

Example:
  utils/split_data.py data/train 8
"""

import argparse
from pathlib import Path

from lidrec.corpus.data_dir_output import replace_data_dir
from lidrec.corpus.data_dir_tools import split_utterances
from lidrec.corpus.data_tables import filter_tables, read_validated_tables
from lidrec.corpus.feature_tables import read_common_frame_shift, write_frame_shift
from lidrec.utils.error_reporting import exit_on_error
from lidrec.utils.help_text import format_description


def main() -> None:
    parser = argparse.ArgumentParser(
        description=format_description(__doc__), formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "--per-utt", action="store_true", help="allow dividing speakers; writes DIR/splitNutt"
    )
    parser.add_argument("data_dir", type=Path)
    parser.add_argument("part_count", type=int)
    arguments = parser.parse_args()
    tables = read_validated_tables(arguments.data_dir)
    suffix = "utt" if arguments.per_utt else ""
    split_directory = arguments.data_dir / f"split{arguments.part_count}{suffix}"
    parts = split_utterances(tables, arguments.part_count, arguments.per_utt)
    frame_shift_seconds = read_common_frame_shift([arguments.data_dir])
    for number, utterance_ids in enumerate(parts, 1):
        part_directory = split_directory / str(number)
        backup_directory = replace_data_dir(part_directory, filter_tables(tables, utterance_ids))
        write_frame_shift(part_directory, frame_shift_seconds)
        if backup_directory:
            print(f"The old files are in {backup_directory}.")
    print(f"{split_directory}: {len(parts)} parts.")


if __name__ == "__main__":
    with exit_on_error():
        main()
