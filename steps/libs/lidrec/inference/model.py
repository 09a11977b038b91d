"""What inference needs from a model, whether it was exported or is a pretrained Whisper."""

import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Protocol

from lidrec.calibration.calibrated_system import CalibratedSystem
from lidrec.errors import LidrecError
from lidrec.features.vad import Vad
from lidrec.inference.model_bundle import Member, export_model
lazy from lidrec.systems.embedding.whisper_languages import ZERO_SHOT_SYSTEM

# Whisper was trained on uncut audio, and errs more on a VAD's output. A trained model expects that output.
_ZERO_SHOT_CONTEXT_SECONDS = 1.0


class Model(Protocol):
    languages: list[str]  # the score columns
    target_languages: list[str]  # the default candidates
    model_id: str  # differs between models that give different scores
    systems: dict[str, CalibratedSystem]

    @property
    def default_system(self) -> str: ...

    @property
    def vad(self) -> Vad: ...

    def load_member(self, name: str) -> Member: ...


def is_zero_shot(model: Model) -> bool:
    """Return whether `model` is a pretrained Whisper, or one that `calibrate` has adapted."""
    return list(model.systems) == [ZERO_SHOT_SYSTEM]


def get_context_seconds(model: Model) -> float:
    """Return how much of the pause on either side of speech belongs to the input of `model`."""
    return _ZERO_SHOT_CONTEXT_SECONDS if is_zero_shot(model) else 0.0


def select_system(model: Model, name: str | None) -> str:
    """Return `name`, or by default the model's main system. Raises LidrecError if the model lacks it."""
    if name and name not in model.systems:
        raise LidrecError(f"The model has no system {name!r}. It has: {', '.join(model.systems)}.")
    return name or model.default_system


def save_model(output_dir: Path, model: Model, systems: Mapping[str, CalibratedSystem]) -> None:
    """Export `model` with `systems` in place of its own. `output_dir` appears complete or not at all."""
    members = {
        name: model.load_member(name)._asdict() for system in systems.values() for name in system.members
    }
    parent_dir = output_dir.absolute().parent
    parent_dir.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".lidrec-", dir=parent_dir) as scratch_name:
        staging_dir = Path(scratch_name, "model")
        export_model(staging_dir, model.languages, model.target_languages, model.vad, dict(systems), members)
        staging_dir.replace(output_dir)
