"""What the pretrained networks share: their interface, their output, and how their weights are handled."""

import dataclasses
import re
import threading
from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol

from lidrec.utils.arrays import Matrix, Vector, component

SAMPLE_RATE = 16000
FRAME_SHIFT = 320  # samples

# Held while a network prepares its weights, so that concurrent first calls do not each make a copy.
LOADING_LOCK = threading.Lock()

_ENCODER_LAYER_PATTERN = re.compile(r"encoder\.layers\.(\d+)\.")


class EncoderStates(NamedTuple):
    """The hidden states for one window of audio.

    Each frame is standardized, because a few frames have states large enough to dominate any average.
    """

    layers: list[Matrix]  # [frame_count, state_dim] after each layer
    decoder_state: Vector | None  # Whisper's last hidden state at the step that predicts the language


@component
class EmulatedPadding:
    """The encoder frames that stand for Whisper's padding to 30 s, on which it was trained."""

    dense_frame_count: int  # the first frames of padding, which the audio affects most
    sampled_frame_count: int  # evenly spaced over the rest


class EncoderNetwork(Protocol):
    @property
    def layer_count(self) -> int: ...

    @property
    def decoder_layer_count(self) -> int: ...

    @property
    def state_dim(self) -> int: ...

    @property
    def source(self) -> str:
        """NAME@COMMIT on the Hugging Face hub, or an empty string for a local directory."""

    @property
    def position_embeddings(self) -> Matrix | None:
        """The absolute position embeddings [position_count, state_dim], if the network has any."""

    def truncate_layers(self, layer_count: int, /) -> EncoderNetwork:
        """Return the first `layer_count` encoder layers, without any decoder."""

    def prepare_for_fork(self) -> None:
        """Load the weights now if processes that are forked later can share them."""

    def compute_states(self, samples: Vector, /) -> EncoderStates:
        """Encode at most 30 s of float32 `samples` at SAMPLE_RATE. The first call loads the weights."""


def remove_later_layers(weights: Mapping[str, Matrix], layer_count: int) -> dict[str, Matrix]:
    """Return `weights` without those of the encoder layers after the first `layer_count`."""
    return {
        name: array
        for name, array in weights.items()
        if not (match := _ENCODER_LAYER_PATTERN.match(name)) or int(match[1]) < layer_count
    }


def get_stored_fields(network: Any) -> dict[str, Any]:
    """Return the state to pickle: the dataclass fields, without the weights prepared for a device."""
    return {field.name: getattr(network, field.name) for field in dataclasses.fields(network)}
