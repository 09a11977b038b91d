"""An estimate of the disk space that a run needs, from the data directories of stage 0."""

import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from lidrec.config.recipe import RecipeConfig
from lidrec.errors import LidrecError
from lidrec.systems.registry import DiskUsage, select_system_specs
from lidrec.utils.console import format_size
from lidrec.utils.files import get_file_stamp, get_size_from_stamp, walk_files

_SEGMENT_LISTS = DiskUsage(
    "speech and segment lists", stage=1, megabytes_per_hour=1, kilobytes_per_segment=0.8
)
_MAX_CHUNK_SECONDS = 30  # a longer training utterance is cut to --segments.chunk-seconds
# Dev and test are also cut into segments of 30, 10 and 3 s. The figures were measured on Common Voice.
_CONDITION_COUNT = 3
_CONDITION_SEGMENTS_PER_HOUR = 900
_MEAN_CONDITION_SECONDS = 4
_SPEECH_FRACTION = 0.85


class SetSize(NamedTuple):
    durations: list[float]  # of each utterance, in seconds
    speaker_count: int
    language_count: int

    @property
    def hours(self) -> float:
        return sum(self.durations) / 3600


_EMPTY_SET = SetSize([], 0, 0)


class _Workload(NamedTuple):
    """The quantities that the rates of a DiskUsage apply to."""

    hours: float
    segment_count: float
    supervector_count: float


def _read_last_column(path: Path) -> Iterator[str]:
    if path.exists():
        with open(path, encoding="utf-8-sig", errors="replace") as lines:
            yield from (fields[-1] for fields in map(str.split, lines) if fields)


def read_set_size(set_dir: Path) -> SetSize:
    """Read the size of a data directory. Malformed lines are skipped, since stage 1 reports them."""
    texts = _read_last_column(set_dir / "utt2dur")
    return SetSize(
        durations=[float(text) for text in texts if text.replace(".", "", 1).isdecimal()],
        speaker_count=len(set(_read_last_column(set_dir / "utt2spk"))),
        language_count=len(set(_read_last_column(set_dir / "utt2lang"))),
    )


def read_set_sizes(data_dir: Path) -> dict[str, SetSize]:
    return {path.parent.name: read_set_size(path.parent) for path in data_dir.glob("*/utt2dur")}


def _estimate_training_workload(config: RecipeConfig, train: SetSize, usage: DiskUsage) -> _Workload:
    copy_count = config.get_augmented_copy_count(_SPEECH_FRACTION * train.hours)
    if usage.get_max_copy_count:
        copy_count = min(copy_count, usage.get_max_copy_count(config))
    version_count = 1 + copy_count
    mean_chunk_seconds = sum(config.segments.chunk_seconds) / len(config.segments.chunk_seconds)
    chunk_count = sum(
        1 if duration <= _MAX_CHUNK_SECONDS else duration / mean_chunk_seconds for duration in train.durations
    )
    # The longest duration level is the longest of which every language has enough segments.
    speech_seconds = _SPEECH_FRACTION * 3600 * train.hours
    max_level_seconds = speech_seconds / max(train.language_count, 1) / config.segments.min_per_language
    levels = config.segments.layers
    level_seconds = max((seconds for seconds in levels if seconds <= max_level_seconds), default=min(levels))
    level_speech_seconds = min(version_count * speech_seconds, 3600 * config.segments.max_level_hours)
    return _Workload(
        hours=version_count * train.hours,
        segment_count=version_count * chunk_count,
        supervector_count=level_speech_seconds / level_seconds,
    )


def _estimate_scoring_workload(config: RecipeConfig, size: SetSize) -> _Workload:
    max_condition_count = _CONDITION_COUNT * config.segments.max_per_speaker * size.speaker_count
    condition_count = min(_CONDITION_SEGMENTS_PER_HOUR * size.hours, max_condition_count)
    segment_count = len(size.durations) + condition_count
    hours = size.hours + condition_count * _MEAN_CONDITION_SECONDS / 3600
    min_seconds = config.supervector.min_seconds
    long_utterance_count = sum(_SPEECH_FRACTION * duration >= min_seconds for duration in size.durations)
    long_condition_count = min(condition_count, 3600 * size.hours / max(min_seconds, 1))
    return _Workload(hours, segment_count, long_utterance_count + long_condition_count)


def _estimate_scoring_workloads(config: RecipeConfig, size_by_set: dict[str, SetSize]) -> list[_Workload]:
    """Return the workload of dev, followed by those of the test sets."""
    # The telephone set is simulated from test.
    names = ["test" if name == "telephone" else name for name in ("dev", *config.get_test_set_names())]
    return [_estimate_scoring_workload(config, size_by_set.get(name, _EMPTY_SET)) for name in names]


def estimate_segment_counts(config: RecipeConfig, size_by_set: dict[str, SetSize]) -> list[float]:
    """Estimate the number of segments that stage 1 makes of train, of dev, and of each test set."""
    train = _estimate_training_workload(config, size_by_set.get("train", _EMPTY_SET), _SEGMENT_LISTS)
    return [workload.segment_count for workload in (train, *_estimate_scoring_workloads(config, size_by_set))]


def estimate_required_bytes(config: RecipeConfig, stop_stage: int, size_by_set: dict[str, SetSize]) -> float:
    """Estimate the total size of what stages 1 to `stop_stage` write for the systems in `config`."""
    train = size_by_set.get("train", _EMPTY_SET)
    scoring_workloads = _estimate_scoring_workloads(config, size_by_set)
    byte_count = 0.0
    for usage in {_SEGMENT_LISTS} | {*spec.disk_usage for spec in select_system_specs(config.systems)}:
        if usage.stage > stop_stage:
            continue
        training_workload = _estimate_training_workload(config, train, usage)
        total = _Workload(*map(sum, zip(training_workload, *scoring_workloads, strict=True)))
        hours = total.hours + size_by_set.get(usage.extra_set, _EMPTY_SET).hours
        megabytes = usage.fixed_megabytes + usage.megabytes_per_hour * hours
        kilobytes = usage.kilobytes_per_segment * total.segment_count
        kilobytes += usage.kilobytes_per_supervector * total.supervector_count
        scale = usage.get_scale(config, _SPEECH_FRACTION * train.hours) if usage.get_scale else 1
        byte_count += scale * (1e6 * megabytes + 1e3 * kilobytes)
    return byte_count


def check_disk_space(config: RecipeConfig, stop_stage: int, data_dir: Path) -> None:
    """Raise LidrecError if the estimate exceeds the free space plus the current size of exp/."""
    if not config.cluster.check_disk:
        return
    size_by_set = read_set_sizes(data_dir)
    required_bytes = estimate_required_bytes(config, stop_stage, size_by_set)
    free_bytes = shutil.disk_usage("exp").free
    if required_bytes <= free_bytes:
        return
    used_bytes = sum(get_size_from_stamp(get_file_stamp(path)) for path in walk_files("exp"))
    if required_bytes > free_bytes + used_bytes:
        hours = sum(size.hours for size in size_by_set.values())
        raise LidrecError(
            f"{os.path.abspath('exp')}: {hours:.1f} hours of audio need about {format_size(required_bytes)}, "
            f"and {format_size(free_bytes)} is free. Free some space, choose another --work-dir, "
            "or skip this check with --cluster.check-disk=false."
        )
