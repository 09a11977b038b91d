"""The two sides of a call as separate utterances."""

import dataclasses
from collections.abc import Sequence

from lidrec.corpus.audio_index import AudioIndex
from lidrec.corpus.data_tables import format_examples
from lidrec.corpus.findings import Findings
from lidrec.corpus.rows import Row
from lidrec.errors import LidrecError


def check_channels_exist(rows: Sequence[Row], audio: AudioIndex) -> None:
    """Raise LidrecError if a mono file is used for both sides of a call. It may stand for either one."""
    first_channels: dict[str, int] = {}
    for row in rows:
        uses_both = (
            row.channel is not None and first_channels.setdefault(row.path, row.channel) != row.channel
        )
        if uses_both and audio.channel_counts[audio.file_indices[row.path]] == 1:
            raise LidrecError(
                f"{row.path}: both channels are selected, but it has one. "
                "Give the two-channel file, or leave the channels out."
            )


def _select_side(row: Row, channel: int) -> Row:
    suffix = f"-{'AB'[channel]}"
    utterance_id = row.id and row.id + suffix
    recording = row.recording and row.recording + suffix
    return dataclasses.replace(row, channel=channel, gender="", id=utterance_id, recording=recording)


def split_calls(rows: Sequence[Row], audio: AudioIndex, findings: Findings) -> list[Row]:
    """Return `rows` with one row per side for each whole call that has no channel."""
    result = []
    split_count = 0
    mixed_paths = set()
    for row in rows:
        if row.path not in audio.call_entries or row.channel is not None or row.condition:
            result.append(row)
        elif row.start or row.end is not None or row.text:  # either talker may be meant
            mixed_paths.add(row.path)
            result.append(row)
        else:
            split_count += 1
            result += [_select_side(row, 0), _select_side(row, 1)]
    if split_count:
        findings.notes.append(f"{split_count} two-channel calls were split into their sides.")
    if mixed_paths:
        findings.add_caveat(
            "mixed_call_sides",
            f"{len(mixed_paths)} two-channel calls have segments or transcripts with no channel "
            f"({format_examples(mixed_paths)}), so both talkers are mixed. "
            "Give the channels, in reco2file_and_channel or a channel column.",
        )
    return result
