"""The files of a Kaldi data directory as tables of text: reading, checking, filtering and writing."""

import math
from collections.abc import Callable, Collection, Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from lidrec.corpus.audio_format import AudioFormat
from lidrec.errors import LidrecError
from lidrec.io.audio import NO_AUDIO_PREFIX
from lidrec.io.text import read_key_value_file, write_key_value_file
from lidrec.utils.grouping import group_by

type DataTables = dict[str, dict[str, str]]  # file name -> key -> the rest of its line

MAX_RECORDING_SECONDS = 1e6  # over eleven days
CHANNELS = {"A": 0, "B": 1, "a": 0, "b": 1, "1": 0, "2": 1, "mix": None}
CONDITIONS = ("30", "10", "3")
# Tables that need no line for every key.
SPARSE_TABLES = ("utt2gender", "utt2condition", "utt2cluster", "reco2channel", "reco2format")

_KEY_TYPES = {
    "wav.scp": "reco",
    "segments": "utt",
    "text": "utt",
    "feats.scp": "utt",
    "vad.scp": "utt",
    "cmvn.scp": "spk",
}


class SegmentEntry(NamedTuple):
    """The value of a line of `segments`. Times are in seconds."""

    recording: str
    start: float
    end: float | None  # None: the end of the recording
    channel: int | None


def get_key_type(name: str) -> str:
    """Return what the keys of the file `name` are: "utt", "reco" or "spk"; or "" if it is not a table."""
    key_type, _, value_type = name.partition("2")
    if key_type in ("utt", "reco", "spk") and value_type.isidentifier():
        return key_type
    return _KEY_TYPES.get(name, "")


def format_examples(names: Iterable[str], max_count: int = 3) -> str:
    """Join the first `max_count` of `names` in sorted order, for a message."""
    sorted_names = sorted(names)
    ellipsis = ", …" if len(sorted_names) > max_count else ""
    return ", ".join(sorted_names[:max_count]) + ellipsis


def list_table_names(directory: Path) -> list[str]:
    if not directory.is_dir():
        raise LidrecError(f"{directory}: no such directory. Name a Kaldi data directory.")
    return sorted(path.name for path in directory.iterdir() if get_key_type(path.name) and path.is_file())


def _build_placeholder_entries(tables: DataTables) -> dict[str, str]:
    segments = tables.get("segments")
    recordings = (
        [value.split(None, 1)[0] for value in segments.values() if value] if segments else tables["utt2spk"]
    )
    return {recording: NO_AUDIO_PREFIX + recording for recording in recordings}


def read_tables(
    directory: Path, names: Collection[str] | None = None, *, allow_no_audio: bool = False
) -> DataTables:
    """Read all tables of `directory`, or those in `names`. spk2utt is read only if utt2spk is missing.

    With `allow_no_audio`, a missing wav.scp is replaced by placeholders.
    """
    present_names = list_table_names(directory)
    tables = {
        name: read_key_value_file(directory / name)
        for name in present_names
        if name != "spk2utt" and (names is None or name in names)
    }
    if "utt2spk" not in tables:
        if "spk2utt" in present_names:
            spk2utt = read_key_value_file(directory / "spk2utt")
            tables["utt2spk"] = {key: speaker for speaker, keys in spk2utt.items() for key in keys.split()}
        else:
            listing = tables.get("segments", tables.get("wav.scp", tables.get("utt2lang", {})))
            tables["utt2spk"] = {key: key for key in listing}
    if "wav.scp" not in tables and allow_no_audio:
        tables["wav.scp"] = _build_placeholder_entries(tables)
    if "wav.scp" not in tables and (names is not None or "feats.scp" not in tables):
        raise LidrecError(
            f"{directory}: there is no wav.scp. Name a Kaldi data directory that lists its audio. "
            "Without audio, run.sh needs --feats NAME=SCP or --embeddings NAME=SCP."
        )
    return tables


def invert_table(table: Mapping[str, str]) -> dict[str, list[str]]:
    """Return the sorted keys of each value, as spk2utt does for utt2spk."""
    return group_by(sorted(table), table.__getitem__)


def write_tables(directory: Path, tables: Iterable[tuple[str, dict[str, str]]]) -> None:
    """Write (file name, table) pairs in C order into `directory`, with spk2utt.

    Existing files are replaced.
    """
    directory.mkdir(parents=True, exist_ok=True)
    for name, table in tables:
        write_key_value_file(directory / name, table)
        if name == "utt2spk":
            spk2utt = {speaker: " ".join(keys) for speaker, keys in invert_table(table).items()}
            write_key_value_file(directory / "spk2utt", spk2utt)


def parse_segment(value: str) -> SegmentEntry:
    """Parse `recording start end [channel]` as extract-segments does.

    Raises ValueError if it is malformed.
    """
    recording, start_text, end_text, *channel = value.split()
    start, end = float(start_text), float(end_text)
    if not (0 <= start <= MAX_RECORDING_SECONDS and (end == -1 or start < end <= MAX_RECORDING_SECONDS)):
        raise ValueError(value)
    if channel not in ([], ["0"], ["1"], ["A"], ["B"]):
        raise ValueError(value)
    channel_index = int(channel[0] in "1B") if channel else None
    return SegmentEntry(recording, start, None if end == -1 else end, channel_index)


def _is_call_and_side(value: str) -> bool:
    _, side = value.split()
    return CHANNELS.get(side) is not None


def _is_duration(value: str) -> bool:
    return math.isfinite(seconds := float(value)) and 0 <= seconds <= MAX_RECORDING_SECONDS


def _is_gender(value: str) -> bool:
    return value.lower() in ("m", "f", "male", "female")


def _is_single_word(value: str) -> bool:
    return len(value.split()) == 1


type ValueRule = tuple[Callable[[str], object], str]  # a check that may raise ValueError, and its description

_VALUE_RULES: dict[str, ValueRule] = {
    "wav.scp": (bool, "a path, or a command ending in |"),
    "segments": (
        parse_segment,
        f"a recording, a start and a later end, in seconds up to {MAX_RECORDING_SECONDS:.0f}",
    ),
    "utt2spk": (_is_single_word, "one speaker"),
    "utt2cluster": (_is_single_word, "one pseudo-speaker"),
    "utt2lang": (bool, "a language"),
    "utt2dur": (_is_duration, f"seconds, up to {MAX_RECORDING_SECONDS:.0f}"),
    "reco2dur": (_is_duration, f"seconds, up to {MAX_RECORDING_SECONDS:.0f}"),
    "utt2fold": (lambda value: 0 <= int(value) < 100, "a fold from 0 to 99"),
    "utt2condition": (CONDITIONS.__contains__, "30, 10 or 3"),
    "utt2gender": (_is_gender, "m or f"),
    "spk2gender": (_is_gender, "m or f"),
    "reco2file_and_channel": (_is_call_and_side, "a call and A or B"),
    "reco2channel": (CHANNELS.__contains__, "A, B or mix"),
    "reco2format": (AudioFormat.parse, "a codec, a sample rate and a bandwidth in Hz"),
}


def find_malformed_keys(
    name: str, table: Mapping[str, str], rules: Mapping[str, ValueRule] = _VALUE_RULES
) -> list[str]:
    """Return the keys of `table` whose values break the rule for the file `name`."""
    if name not in rules:
        return []
    is_valid, _ = rules[name]
    malformed_values = set()
    for value in set(table.values()):
        try:
            if not is_valid(value):
                malformed_values.add(value)
        except ValueError:
            malformed_values.add(value)
    return [key for key, value in table.items() if value in malformed_values] if malformed_values else []


def find_value_errors(tables: DataTables, rules: Mapping[str, ValueRule] = _VALUE_RULES) -> list[str]:
    """Return a message for each table with values that break `rules`."""
    errors = []
    for name, table in tables.items():
        if keys := find_malformed_keys(name, table, rules):
            lines = "that line" if len(keys) == 1 else f"the {len(keys)} such lines"
            errors.append(
                f"{name}: {keys[0]} is followed by {table[keys[0]][:60]!r}, not by {rules[name][1]}. "
                f"Correct {lines}."
            )
    return errors


def map_utterances_to_keys(tables: DataTables, utterance_ids: Iterable[str]) -> dict[str, dict[str, str]]:
    """For each key type, map each of `utterance_ids` to its key in the tables of that type."""
    identity = {key: key for key in utterance_ids}
    recordings = identity
    if (segments := tables.get("segments")) is not None:
        recordings = {key: value.split(None, 1)[0] for key in identity if (value := segments.get(key))}
    return {"utt": identity, "reco": recordings, "spk": {key: tables["utt2spk"][key] for key in identity}}


def filter_tables(tables: DataTables, utterance_ids: Iterable[str]) -> DataTables:
    """Return `tables` with only `utterance_ids`, their recordings and their speakers."""
    key_maps = map_utterances_to_keys(tables, utterance_ids)
    return {
        name: {key: table[key] for key in key_maps[get_key_type(name)].values() if key in table}
        for name, table in tables.items()
    }


def format_missing_keys_error(name: str, missing_keys: Collection[str]) -> str:
    return (
        f"{name}: no line for {len(missing_keys)} ids ({format_examples(missing_keys)}). "
        "Add them, or drop those utterances with utils/fix_data_dir.py."
    )


def find_table_errors(tables: DataTables) -> list[str]:
    """Return what makes `tables` unusable for the recipe, each as `FILE: cause. Remedy.`"""
    errors = find_value_errors(tables)
    if not (utterance_ids := tables["utt2spk"].keys()):
        errors.append("utt2spk: there are no utterances. Add some.")
    audio_table_name = "segments" if "segments" in tables else "wav.scp"
    if audio_table_name in tables:
        if missing_keys := utterance_ids - tables[audio_table_name].keys():
            errors.append(format_missing_keys_error(audio_table_name, missing_keys))
        if missing_keys := tables[audio_table_name].keys() - utterance_ids:
            errors.append(format_missing_keys_error("utt2spk", missing_keys))
    if "segments" in tables and "wav.scp" in tables:
        recordings = {value.split(None, 1)[0] for value in tables["segments"].values() if value}
        if missing_keys := recordings - tables["wav.scp"].keys():
            errors.append(format_missing_keys_error("wav.scp", missing_keys))
    return errors


def read_validated_tables(
    directory: Path, names: Collection[str] | None = None, *, allow_no_audio: bool = False
) -> DataTables:
    """Like `read_tables`, but raises LidrecError for the first of `find_table_errors`."""
    tables = read_tables(directory, names, allow_no_audio=allow_no_audio)
    if errors := find_table_errors(tables):
        raise LidrecError(f"{directory}/{errors[0]}")
    return tables
