"""Scoring of language timelines against a reference, by time and without a collar."""

import itertools
from collections import Counter
from collections.abc import Iterable, Sequence

import pandas as pd

from lidrec.io.rttm import RttmTurn
from lidrec.utils.grouping import group_by

TOTAL_ROW = "all"
_TIME_COLUMNS = ["correct", "confusion", "missed", "false_alarm"]


def _measure_recording(reference: Sequence[RttmTurn], hypothesis: Sequence[RttmTurn]) -> dict[str, float]:
    """Return the seconds in each of _TIME_COLUMNS.

    Where reference turns overlap, any of their labels is correct.
    """
    active_labels: tuple[Counter[str], Counter[str]] = Counter(), Counter()
    events = sorted(
        (time, source_index, turn.label, change)
        for source_index, turns in enumerate((reference, hypothesis))
        for turn in turns
        for time, change in ((turn.start, 1), (turn.end, -1))
    )
    seconds = dict.fromkeys(_TIME_COLUMNS, 0.0)
    for (time, source_index, label, change), (next_time, *_) in itertools.pairwise(events):
        active_labels[source_index][label] += change
        expected, actual = (+labels for labels in active_labels)
        if expected and actual:
            seconds["correct" if expected & actual else "confusion"] += next_time - time
        elif expected or actual:
            seconds["missed" if expected else "false_alarm"] += next_time - time
    return seconds


def _group_turns(turns: Iterable[RttmTurn]) -> dict[tuple[str, int], list[RttmTurn]]:
    return group_by(turns, lambda turn: (turn.recording, turn.channel))


def score_timelines(reference: Iterable[RttmTurn], hypothesis: Iterable[RttmTurn]) -> pd.DataFrame:
    """Return a row for each recording and channel of `reference`, and one for all of them.

    The times are in seconds. `accuracy` is the correct percentage of the time that both label. `lder`, the
    language diarization error rate, is confusion, missed and false-alarm time as a percentage of the
    reference.
    """
    hypothesis_by_recording = _group_turns(hypothesis)
    rows = [
        {"recording": key[0], "channel": str(key[1])}
        | _measure_recording(turns, hypothesis_by_recording.get(key, []))
        for key, turns in _group_turns(reference).items()
    ]
    table = pd.DataFrame(rows)
    table.loc[len(table)] = {"recording": TOTAL_ROW, "channel": "", **table[_TIME_COLUMNS].sum()}
    labeled_seconds = table["correct"] + table["confusion"]
    error_seconds = table["confusion"] + table["missed"] + table["false_alarm"]
    table["accuracy"] = 100 * table["correct"] / labeled_seconds
    table["lder"] = 100 * error_seconds / (labeled_seconds + table["missed"])
    return table
