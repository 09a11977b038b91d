"""The size of the network and the length of its training, which follow the amount of speech."""

import math
from typing import NamedTuple

from lidrec.systems.xvector.config import XvectorConfig

MICROBATCH_SIZE = 32  # crops; the unit of work of a thread or a process, and of batch normalization

_NETWORK_FRAME_SHIFT_SECONDS = 0.03
_MIN_CHANNELS = 96
_MAX_CHANNELS = 512
_HOURS_AT_MIN_CHANNELS = 25
_CHANNELS_PER_MICROBATCH = 48
_MIN_EPOCH_COUNT = 8
_MAX_EPOCH_COUNT = 30
_MIN_CROP_HOURS = 60  # the total duration of all training crops


class NetworkPlan(NamedTuple):
    channels: int
    stride: int  # input frames per frame of the network
    crop_frame_count: int
    microbatch_count: int  # per step
    steps_per_epoch: int
    epoch_count: int

    @property
    def step_count(self) -> int:
        return self.steps_per_epoch * self.epoch_count


def _compute_default_channels(speech_hours: float) -> int:
    """Return a multiple of 32, such that the number of weights is about proportional to `speech_hours`."""
    channels = _MIN_CHANNELS * math.sqrt(speech_hours / _HOURS_AT_MIN_CHANNELS)
    return min(max(32 * round(channels / 32), _MIN_CHANNELS), _MAX_CHANNELS)


def create_plan(
    config: XvectorConfig, frame_shift_seconds: float, speech_hours: float, epoch_hours: float
) -> NetworkPlan:
    """Resolve the defaults of `config`. `epoch_hours` is `speech_hours` plus the augmented copies."""
    default_channels = _compute_default_channels(speech_hours)
    microbatch_count = default_channels // _CHANNELS_PER_MICROBATCH
    batch_seconds = microbatch_count * MICROBATCH_SIZE * config.crop_seconds
    default_epoch_count = min(max(round(_MIN_CROP_HOURS / epoch_hours), _MIN_EPOCH_COUNT), _MAX_EPOCH_COUNT)
    return NetworkPlan(
        channels=config.channels or default_channels,
        stride=max(round(_NETWORK_FRAME_SHIFT_SECONDS / frame_shift_seconds), 1),
        crop_frame_count=round(config.crop_seconds / frame_shift_seconds),
        microbatch_count=microbatch_count,
        steps_per_epoch=math.ceil(3600 * epoch_hours / batch_seconds),
        epoch_count=config.num_epochs or default_epoch_count,
    )
