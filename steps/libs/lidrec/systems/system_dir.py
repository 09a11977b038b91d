"""A system directory: trained back ends, their held-out scores, and the paths of their other components."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

from lidrec.io.scores import write_scores
from lidrec.model_selection.cross_validation import FittedBackend
from lidrec.model_selection.training_set import TrainingSet
from lidrec.systems.reporting import ExperimentPoint, parse_experiment_field
from lidrec.systems.serialization import save_component


@dataclass(frozen=True)
class TrainedSystem:
    name: str
    fitted: FittedBackend
    frontend: Path | None = None  # None: the input was computed externally, so the system cannot be exported
    extractor: Path | None = None
    member: bool = False  # of the fusion and of the exported model
    raw: bool = False  # report the uncalibrated scores
    calibrated: bool = True  # report the calibrated scores; with both, the uncalibrated ones are NAME_raw
    normalise: bool = True  # apply LLR normalization to the uncalibrated scores
    description: str = ""  # a sentence for the report's definitions
    experiment: ExperimentPoint | None = None
    is_utterance_level: bool = False  # it scores whole utterances only
    is_dev_only: bool = False  # its held-out scores are those of `TrainingSet.hold_out_dev`


@dataclass(frozen=True)
class SystemRecord:
    """A `TrainedSystem` as systems.json lists it. Its back end is in the subdirectory `name`."""

    name: str
    frontend: str
    extractor: str
    member: bool
    raw: bool
    calibrated: bool
    normalise: bool
    description: str
    experiment: ExperimentPoint | None
    is_utterance_level: bool = False
    is_dev_only: bool = False


def write_systems(directory: Path, training_set: TrainingSet, systems: Sequence[TrainedSystem]) -> None:
    """Write systems.json, and each system's back end and held_out.tsv, to `directory`."""
    records = []
    for system in systems:
        fields = {name: value for name, value in vars(system).items() if name != "fitted"}
        fields.update(frontend=str(system.frontend or ""), extractor=str(system.extractor or ""))
        records.append(SystemRecord(**fields))
        save_component(system.fitted.scorer, directory / system.name)
        scores = system.fitted.held_out_scores
        is_scored = ~np.isnan(scores).any(axis=1)
        segment_ids = [
            training_set.segment_ids[row] for row in np.flatnonzero(training_set.held_out)[is_scored]
        ]
        write_scores(
            directory / system.name / "held_out.tsv", segment_ids, training_set.languages, scores[is_scored]
        )
    listing = {"languages": training_set.languages, "systems": [asdict(record) for record in records]}
    (directory / "systems.json").write_text(json.dumps(listing, indent=1) + "\n", encoding="utf-8")


def read_systems(directory: Path) -> tuple[list[str], list[SystemRecord]]:
    """Read the languages of the score columns, and the systems."""
    listing = json.loads((directory / "systems.json").read_bytes())
    return listing["languages"], [
        SystemRecord(**parse_experiment_field(fields)) for fields in listing["systems"]
    ]
