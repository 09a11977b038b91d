#!/usr/bin/env python3
"""Kaldi data directories with utt2lang: DIR/{train,dev,test}, or one data directory to be split.

Utterances, speakers and recordings keep their ids. The commands in wav.scp are run. The lists 30sec, 10sec
and 3sec of Kaldi's lre07 recipe give the nominal durations. With --feats or --embeddings, wav.scp may be
absent.

Example:
  ./run.sh --corpus kaldi --corpus-dir ~/kaldi/egs/lre07/v1/data
"""

import logging
import os
import re
import shlex
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from lidrec.corpus.data_dir import UNKNOWN_DURATION, Utterance, read_data_dir
from lidrec.corpus.data_tables import CONDITIONS, format_examples
from lidrec.corpus.feature_tables import fill_feature_durations
from lidrec.corpus.rows import (
    LanguageFilter,
    Row,
    find_base_directory,
    list_subdirectories,
    normalize_set_name,
    print_rows,
)
from lidrec.errors import LidrecError
from lidrec.io.audio import NO_AUDIO_PREFIX, AudioSource
from lidrec.io.text import read_key_value_file

logger = logging.getLogger(__name__)

_COMMAND_SAMPLE_SIZE = 5
_ARCHIVE_OFFSET_PATTERN = re.compile(r":\d+$")


def _create_entry_resolver(entries: list[str], data_dir: Path) -> Callable[[str], str]:
    """Create a function that makes a wav.scp entry independent of the working directory."""
    relative_files = [
        _ARCHIVE_OFFSET_PATTERN.sub("", entry) for entry in entries if entry[0] != "/" and entry[-1] != "|"
    ]
    file_base = find_base_directory(relative_files, data_dir) or data_dir
    commands = [entry for entry in entries if entry.endswith("|")][:_COMMAND_SAMPLE_SIZE]
    arguments = {argument.strip("'\"<|") for command in commands for argument in command.split()}
    relative_arguments = [
        text for text in sorted(arguments) if text[:1] != "/" and ("." in text or "/" in text)
    ]
    command_base = find_base_directory(relative_arguments, data_dir)

    def resolve_entry(entry: str) -> str:
        if entry.endswith("|"):
            return f"cd {shlex.quote(str(command_base))} && {entry}" if command_base else entry
        return entry if entry.startswith("/") else f"{file_base}/{entry}"

    return resolve_entry


def _is_data_dir(directory: Path) -> bool:
    return any((directory / name).exists() for name in ("wav.scp", "utt2spk", "feats.scp"))


def _find_data_dirs(corpus_dir: Path) -> dict[Path, str]:
    """Map each data directory to its set, and report those that belong to none."""
    if _is_data_dir(corpus_dir):
        return {corpus_dir: ""}
    set_names = {
        directory: normalize_set_name(directory.name) for directory in list_subdirectories(corpus_dir)
    }
    unused = [directory for directory, name in set_names.items() if not name and _is_data_dir(directory)]
    unused_names = format_examples([directory.name for directory in unused], 10)
    if not any(set_names.values()):
        advice = (
            f"Name one of its data directories: {unused_names}." if unused else "Name a Kaldi data directory."
        )
        raise LidrecError(f"{corpus_dir}: there is no wav.scp and no train/wav.scp. {advice}")
    if unused:
        logger.log(
            logging.INFO if "test" in set_names.values() else logging.WARNING,
            "%s: only train, dev and test are read, not %s. To score one as a test set, add "
            "--test-corpus kaldi --test-corpus-dir %s",
            *(corpus_dir, unused_names, shlex.quote(str(unused[0]))),
        )
    return {directory: name for directory, name in set_names.items() if name}


def _read_duration_lists(data_dir: Path) -> dict[str, str]:
    paths = {condition: data_dir / f"{condition}sec" for condition in CONDITIONS}
    return {
        utterance_id: condition
        for condition, path in paths.items()
        if path.is_file()
        for utterance_id in read_key_value_file(path)
    }


def _is_audio_deleted(data_dir: Path, entries: Iterable[str]) -> bool:
    """Return whether `data_dir` has features, and none of the files in its wav.scp `entries` exists."""
    return (data_dir / "feats.scp").exists() and not any(
        source.is_command or os.path.exists(source.locate_file()[0]) for source in map(AudioSource, entries)
    )


def _resolve_entries(utterances: list[Utterance], data_dir: Path) -> list[str] | None:
    """Return the wav.scp entry of each of `utterances`, or None if `data_dir` has no audio."""
    if not (data_dir / "wav.scp").exists():
        logger.info("%s has no wav.scp, so only --feats and --embeddings can be used.", data_dir)
        return None
    entries = [utterance.source.entry for utterance in utterances]
    entries = list(map(_create_entry_resolver(entries, data_dir), entries))
    if _is_audio_deleted(data_dir, entries):
        message = "%s: no file in wav.scp exists (such as %s), so only --feats and --embeddings can be used."
        logger.warning(message, data_dir, entries[0])
        return None
    return entries


def _report_feature_tables(data_dirs: Iterable[Path]) -> None:
    if paths := [path for directory in data_dirs if (path := directory / "feats.scp").exists()]:
        flags = " ".join(f"--feats {shlex.quote(f'kaldi={path}')}" for path in paths)
        logger.info("Systems train on feats.scp only if an option names it: %s", flags)


def rows(corpus_dir: Path, is_selected: LanguageFilter) -> Iterator[Row]:
    set_names = _find_data_dirs(corpus_dir)
    _report_feature_tables(set_names)
    for data_dir, set_name in set_names.items():
        utterances = read_data_dir(data_dir, probe_durations=False, allow_no_audio=True)
        if (entries := _resolve_entries(utterances, data_dir)) is None:
            entries = [NO_AUDIO_PREFIX + utterance.recording for utterance in utterances]
            utterances = fill_feature_durations(utterances, data_dir)
        conditions = _read_duration_lists(data_dir)
        for utterance, entry in zip(utterances, entries, strict=True):
            has_speaker = utterance.speaker_known and not utterance.is_pseudo_speaker
            yield Row(
                path=entry,
                language=utterance.language,
                speaker=utterance.speaker if has_speaker else "",
                set=set_name,
                gender=utterance.gender,
                text=utterance.text,
                channel=utterance.source.channel,
                start=utterance.start,
                end=utterance.end,
                call=utterance.call,
                seconds=None if utterance.duration == UNKNOWN_DURATION else utterance.duration,
                condition=utterance.condition or conditions.get(utterance.id, ""),
                id=utterance.id,
                recording=utterance.recording,
            )


if __name__ == "__main__":
    print_rows(rows, __doc__)
