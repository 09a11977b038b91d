"""Combining, splitting and converting data directories, with every table that they hold."""

import itertools
import shlex
from collections.abc import Sequence
from pathlib import Path

from lidrec.corpus.data_dir import build_utterances, format_segment
from lidrec.corpus.data_tables import SPARSE_TABLES, DataTables, invert_table, read_validated_tables
from lidrec.errors import LidrecError

_ESSENTIAL_TABLES = ("wav.scp", "utt2lang", "segments")
# Adding the center channel lets a mono file stand for either side.
_FFMPEG_CHANNEL_OPTIONS = {None: "-ac 1", 0: "-af 'pan=mono|c0=FL+FC'", 1: "-af 'pan=mono|c0=FR+FC'"}


def _add_default_tables(tables: DataTables, required_names: set[str]) -> None:
    """Add those of `required_names` that follow from the other tables."""
    missing_names = required_names - tables.keys() if "wav.scp" in tables else set()
    if "segments" in missing_names:
        tables["segments"] = {item.id: format_segment(item) for item in build_utterances(tables)}
    if "reco2file_and_channel" in missing_names:
        tables["reco2file_and_channel"] = {key: f"{key} A" for key in tables["wav.scp"]}
        tables["reco2channel"] = dict.fromkeys(tables["wav.scp"], "mix")
    if "spk2gender" in tables and "utt2gender" in required_names:
        genders = tables.pop("spk2gender")
        speakers = tables["utt2spk"]
        tables["utt2gender"] = {key: genders[name] for key, name in speakers.items() if name in genders}


def combine_data_dirs(directories: Sequence[Path]) -> tuple[DataTables, list[str]]:
    """Return the union of `directories`, and the names of the tables omitted because some lack them."""
    inputs = {directory: read_validated_tables(directory) for directory in directories}
    required_names = {*tables for tables in inputs.values()}
    for tables in inputs.values():
        _add_default_tables(tables, required_names)
    combined: DataTables = {}
    omitted_names = []
    for name in sorted({*tables for tables in inputs.values()}):
        incomplete_directories = [directory for directory, tables in inputs.items() if name not in tables]
        if incomplete_directories and name in _ESSENTIAL_TABLES:
            raise LidrecError(
                f"{incomplete_directories[0]}: there is no {name}, which the others have. Add it."
            )
        if incomplete_directories and name not in SPARSE_TABLES:
            omitted_names.append(name)
            continue
        combined[name] = {}
        for directory, tables in inputs.items():
            for key, value in tables.get(name, {}).items():
                if combined[name].setdefault(key, value) != value:
                    raise LidrecError(
                        f"{directory / name}: {key} has another value in an earlier directory. Rename one."
                    )
    return combined, omitted_names


def split_utterances(tables: DataTables, part_count: int, per_utterance: bool) -> list[list[str]]:
    """Divide the utterance ids into consecutive parts, of about equal duration if there is an utt2dur.

    A speaker stays in one part, unless `per_utterance` is set.
    """
    if per_utterance:
        groups = [[key] for key in sorted(tables["utt2spk"])]
    else:
        groups = [keys for _, keys in sorted(invert_table(tables["utt2spk"]).items())]
    if not 1 <= part_count <= len(groups):
        unit, advice = ("utterances", "") if per_utterance else ("speakers", ", or add --per-utt")
        raise LidrecError(
            f"Cannot make {part_count} parts of {len(groups)} {unit}. Ask for 1 to {len(groups)}{advice}."
        )
    durations = tables.get("utt2dur", {})
    sizes = [sum(float(durations.get(key, 1)) for key in group) for group in groups]
    cumulative_sizes = list(itertools.accumulate(sizes))
    parts: list[list[str]] = [[]]
    for index, group in enumerate(groups):
        midpoint = cumulative_sizes[index] - sizes[index] / 2
        is_part_full = midpoint > cumulative_sizes[-1] * len(parts) / part_count
        is_needed_by_later_part = len(groups) - index == part_count - len(parts)
        if parts[-1] and len(parts) < part_count and (is_part_full or is_needed_by_later_part):
            parts.append([])
        parts[-1] += group
    return parts


def convert_to_wav_commands(tables: DataTables, sample_rate: int) -> DataTables:
    """Return `tables` with each recording as a command that writes mono 16-bit WAV, which Kaldi can read."""
    if "wav.scp" not in tables:
        raise LidrecError("There is no wav.scp to convert. Name a data directory that lists its audio.")
    commands: dict[str, str] = {}
    for utterance in build_utterances(tables, probe_durations=False):
        source = utterance.source
        if source.is_command:
            decoder = f"{source.entry} ffmpeg -nostdin -v error -i -"
        elif (location := source.locate_file())[1] is not None:
            decoder = f"tail -c +{location[1] + 1} {shlex.quote(location[0])} | ffmpeg -nostdin -v error -i -"
        else:
            decoder = f"ffmpeg -nostdin -v error -i {shlex.quote(f'file:{source.entry}')}"
        channel_options = _FFMPEG_CHANNEL_OPTIONS[source.channel]
        command = f"{decoder} {channel_options} -ar {sample_rate} -c:a pcm_s16le -f wav - |"
        if commands.setdefault(utterance.recording, command) != command:
            raise LidrecError(
                f"segments: {utterance.recording} is used on both channels. Run utils/fix_data_dir.py first."
            )
    converted = tables | {"wav.scp": commands}
    if "segments" in tables:  # each command has selected its channel, so a fifth field no longer applies
        converted["segments"] = {
            key: " ".join(value.split()[:3]) for key, value in tables["segments"].items()
        }
    return converted
