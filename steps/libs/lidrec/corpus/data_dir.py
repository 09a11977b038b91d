"""Kaldi data directories as lists of utterances."""

import math
import os
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from lidrec.config.corpus import DataConfig
from lidrec.corpus.data_tables import CHANNELS, DataTables, parse_segment, read_validated_tables, write_tables
from lidrec.io.audio import AudioDecodeError, AudioSource, probe_audio

UNKNOWN_DURATION = -1.0
NO_FOLD = -1
ZERO_DURATION_PLACEHOLDER = 0.0001  # seconds; Kaldi rejects a duration of 0
UNSTATED_DURATION_PLACEHOLDER = 10.0001  # seconds; for an utterance with no audio and no table of durations

_SIDE_NAMES = {None: "mix", 0: "A", 1: "B"}
_TABLE_NAMES = (
    *("wav.scp", "segments", "reco2file_and_channel", "reco2channel", "reco2dur", "reco2format", "text"),
    *("utt2spk", "utt2cluster", "utt2lang", "utt2dur", "utt2fold", "utt2condition"),
    *("utt2gender", "spk2gender"),
)


@dataclass(frozen=True, slots=True)
class Utterance:
    """One utterance of a data directory. Times are in seconds."""

    id: str
    recording: str
    source: AudioSource
    start: float = 0.0
    end: float | None = None  # None: the end of the recording
    duration: float = 0.0  # 0: the audio cannot be read
    speaker: str = ""
    speaker_known: bool = True  # if not, `speaker` is the id of the utterance or its recording, as in Kaldi
    language: str = ""  # "": unlabeled
    gender: str = ""  # "m", "f" or ""
    text: str = ""
    fold: int = 0
    condition: str = ""  # NIST's nominal duration: "30", "10", "3" or ""
    call: str = ""  # shared by the sides of one call
    is_pseudo_speaker: bool = False  # `speaker` is a cluster from stage 0, and counts as known
    audio_format: str = ""  # the text of an AudioFormat; "" if it was not measured


def get_placeholder_speaker(utterance_id: str, recording: str) -> str:
    """Return the utt2spk value for an unknown speaker, which is a prefix of the id so that Kaldi can sort."""
    return recording if utterance_id.startswith(recording) else utterance_id


def _probe_remaining_duration(source: AudioSource, start: float) -> float:
    if source.is_placeholder:
        return UNSTATED_DURATION_PLACEHOLDER
    try:
        return max(probe_audio(source).duration - start, 0.0)
    except AudioDecodeError:
        return 0.0


def _build_sources(tables: DataTables) -> dict[str, tuple[AudioSource, str]]:
    """Return each recording's audio source and call."""
    call_sides = tables.get("reco2file_and_channel", {})
    side_overrides = tables.get("reco2channel", {})
    sources = {}
    for recording, entry in tables["wav.scp"].items():
        call, side = call_sides[recording].split() if recording in call_sides else ("", "mix")
        channel = CHANNELS[side_overrides.get(recording, side)]
        sources[recording] = AudioSource(os.path.expanduser(entry), channel), call
    return sources


def _compute_default_folds(
    speakers: dict[str, str], clusters: dict[str, str], folds: dict[str, str]
) -> dict[str, int]:
    """Return a fold per speaker and cluster, for utterances that `folds` lacks: its own, or else a hash."""
    if folds.keys() >= speakers.keys():
        return {}
    pairs = [*speakers.items(), *clusters.items()]
    known_folds = {name: int(folds[key]) for key, name in pairs if key in folds}
    fold_count = max(known_folds.values()) + 1 if known_folds else DataConfig().folds
    return {name: zlib.crc32(name.encode()) % fold_count for _, name in pairs} | known_folds


def build_utterances(tables: DataTables, probe_durations: bool = True) -> list[Utterance]:
    """Build the utterances of validated `tables`, sorted by id.

    A duration that no table states is probed from the audio, or is UNKNOWN_DURATION without
    `probe_durations`.
    """

    def get_table(name: str) -> dict[str, str]:
        return tables.get(name, {})

    sources = _build_sources(tables)
    segments, folds, clusters = get_table("segments"), get_table("utt2fold"), get_table("utt2cluster")
    durations, recording_durations = get_table("utt2dur"), get_table("reco2dur")
    genders, speaker_genders = get_table("utt2gender"), get_table("spk2gender")
    languages, texts = get_table("utt2lang"), get_table("text")
    conditions, formats = get_table("utt2condition"), get_table("reco2format")
    default_folds = _compute_default_folds(tables["utt2spk"], clusters, folds)
    utterances = []
    for key, listed_speaker in sorted(tables["utt2spk"].items()):
        recording, start, end, channel = parse_segment(segments[key]) if segments else (key, 0.0, None, None)
        source, call = sources[recording]
        if channel is not None:
            source = AudioSource(source.entry, channel)
            call = call or recording
        if key in durations:
            duration = float(durations[key])
        elif end is not None:
            duration = end - start
        elif recording in recording_durations:
            duration = max(float(recording_durations[recording]) - start, 0.0)
        else:
            duration = _probe_remaining_duration(source, start) if probe_durations else UNKNOWN_DURATION
        is_named_speaker = listed_speaker not in (key, recording)
        is_pseudo_speaker = not is_named_speaker and key in clusters
        speaker = clusters[key] if is_pseudo_speaker else listed_speaker
        gender = genders.get(key) or speaker_genders.get(listed_speaker, "")
        utterances.append(
            Utterance(
                id=key,
                recording=recording,
                source=source,
                start=start,
                end=end,
                duration=0.0 if duration == ZERO_DURATION_PLACEHOLDER else duration,
                speaker=speaker,
                speaker_known=is_named_speaker or is_pseudo_speaker,
                language=languages.get(key, ""),
                gender=gender[:1].lower(),
                text=texts.get(key, ""),
                fold=int(folds[key]) if key in folds else default_folds[speaker],
                condition=conditions.get(key, ""),
                call=call,
                is_pseudo_speaker=is_pseudo_speaker,
                audio_format=formats.get(recording, ""),
            )
        )
    return utterances


def read_data_dir(
    path: Path, probe_durations: bool = True, *, allow_no_audio: bool = False
) -> list[Utterance]:
    """Read and validate the data directory `path`. Its lines may be in any order.

    With `allow_no_audio`, it needs no wav.scp: the utterances' sources are then placeholders.
    """
    tables = read_validated_tables(path, _TABLE_NAMES, allow_no_audio=allow_no_audio)
    return build_utterances(tables, probe_durations)


def format_seconds(seconds: float) -> str:
    return f"{seconds:.5f}".rstrip("0").rstrip(".")


def format_segment(utterance: Utterance) -> str:
    """Return the value of `utterance` in `segments`, with an explicit end as Kaldi's scripts require."""
    rounded_duration = max(math.ceil(utterance.duration * 1e5) / 1e5, ZERO_DURATION_PLACEHOLDER)
    end = utterance.end or utterance.start + rounded_duration
    return f"{utterance.recording} {format_seconds(utterance.start)} {format_seconds(end)}"


def generate_recording_tables(utterances: Sequence[Utterance]) -> Iterator[tuple[str, dict[str, str]]]:
    """Yield wav.scp and, if any recording is one side of a call, the tables that select the sides."""
    if not any(utterance.source.is_placeholder for utterance in utterances):
        yield "wav.scp", {utterance.recording: utterance.source.entry for utterance in utterances}
    if not any(utterance.call or utterance.source.channel is not None for utterance in utterances):
        return
    recordings = {utterance.recording: utterance for utterance in utterances}
    call_sides = {
        key: f"{utterance.call or key} {_SIDE_NAMES[utterance.source.channel or 0]}"
        for key, utterance in recordings.items()
    }
    yield "reco2file_and_channel", call_sides
    # Kaldi requires A or B for every recording there, so a second table marks the mixed ones.
    if any(utterance.source.channel is None for utterance in recordings.values()):
        yield "reco2channel", {key: _SIDE_NAMES[item.source.channel] for key, item in recordings.items()}


def _generate_speaker_tables(utterances: Sequence[Utterance]) -> Iterator[tuple[str, dict[str, str]]]:
    speakers = {
        item.id: get_placeholder_speaker(item.id, item.recording) if item.is_pseudo_speaker else item.speaker
        for item in utterances
    }
    yield "utt2spk", speakers
    yield "utt2cluster", {item.id: item.speaker for item in utterances if item.is_pseudo_speaker}
    speaker_gender_pairs = {(speakers[item.id], item.gender) for item in utterances}
    speaker_genders = dict(speaker_gender_pairs)
    if len(speaker_genders) == len(speaker_gender_pairs) and all(speaker_genders.values()):
        yield "spk2gender", speaker_genders
    else:  # Kaldi rejects an incomplete spk2gender
        yield "utt2gender", {item.id: item.gender for item in utterances if item.gender}


def _generate_tables(utterances: Sequence[Utterance]) -> Iterator[tuple[str, dict[str, str]]]:
    """Yield one table at a time, to limit the memory that a large set needs."""
    yield from generate_recording_tables(utterances)
    yield from _generate_speaker_tables(utterances)
    if any(item.id != item.recording or item.start or item.end is not None for item in utterances):
        yield "segments", {item.id: format_segment(item) for item in utterances}
    if any(item.text for item in utterances):
        yield "text", {item.id: item.text for item in utterances}
    yield (
        "utt2dur",
        {item.id: format_seconds(max(item.duration, ZERO_DURATION_PLACEHOLDER)) for item in utterances},
    )
    yield "utt2lang", {item.id: item.language for item in utterances if item.language}
    yield "utt2fold", {item.id: str(item.fold) for item in utterances if item.fold != NO_FOLD}
    yield "utt2condition", {item.id: item.condition for item in utterances if item.condition}
    yield "reco2format", {item.recording: item.audio_format for item in utterances if item.audio_format}


def write_data_dir(path: Path, utterances: Sequence[Utterance]) -> None:
    """Write `utterances` as a data directory in `path`, which should be new. Empty tables are omitted."""
    write_tables(path, ((name, table) for name, table in _generate_tables(utterances) if table))
