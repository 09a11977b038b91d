#!/usr/bin/env python3
"""Calibrate every system and fuse the members, on their held-out scores.

Example:
  steps/train_fusion.py exp/segments/{train,dev} exp/systems/{gmm_svm,ivector,pprlm} exp/fusion
"""

import itertools
import logging
import shutil
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from lidrec.calibration.calibrated_system import FUSION, CalibratedSystem
from lidrec.calibration.fusion import FusionTrainer
from lidrec.errors import LidrecError
from lidrec.io.scores import read_scores, write_scores
from lidrec.jobs.step import Job, run
from lidrec.model_selection.training_set import TrainingSet
from lidrec.systems.registry import SYSTEM_NAMES
from lidrec.systems.reporting import (
    DIAGNOSTIC_TABLE_PATTERN,
    ReportedSystem,
    write_diagnostic_table,
    write_reported_systems,
)
from lidrec.systems.serialization import save_component
from lidrec.systems.system_dir import SystemRecord, read_systems
from lidrec.utils.threads import map_in_threads

SETTINGS = ["target_languages"]

logger = logging.getLogger(__name__)


def fit_systems(
    trainer: FusionTrainer, members: Sequence[str], encoder_members: Sequence[str]
) -> dict[str, CalibratedSystem]:
    """Fit each member alone, the fusion of the encoder's members, and the fusion of all."""
    systems = dict(
        zip(members, map_in_threads(trainer.fit_system, ([name] for name in members)), strict=True)
    )
    if encoder_group := [name for name in members if name in encoder_members]:
        systems["encoder"] = trainer.fit_system(encoder_group)
    if len(members) > 1:
        systems[FUSION] = trainer.fit_system(members)
    return systems


def partition_systems(
    trainer: FusionTrainer,
    systems: Mapping[str, CalibratedSystem],
    members: Sequence[str],
    utterance_level_names: Sequence[str],
) -> tuple[dict[str, CalibratedSystem], dict[str, CalibratedSystem]]:
    """Return the systems that score every segment, and those that need a whole utterance.

    The fusion is in both if it has both kinds of `members`: for cut segments, it omits the second kind.
    """
    if not utterance_level_names:
        return dict(systems), {}
    utterance_systems = {name: systems[name] for name in (*utterance_level_names, FUSION) if name in systems}
    segment_systems = {name: system for name, system in systems.items() if name not in utterance_systems}
    if segment_members := [name for name in members if name not in utterance_level_names]:
        segment_systems[FUSION] = trainer.fit_system(segment_members)
    return segment_systems, utterance_systems


def check_unique_names(names: Iterable[str]) -> None:
    if repeated_names := [name for name, count in Counter(names).items() if count > 1]:
        raise LidrecError(
            f"Two systems are named {repeated_names[0]}. Choose another name in --embeddings or --feats."
        )


def get_raw_name(record: SystemRecord) -> str:
    """Return the name under which the uncalibrated scores of `record` are reported."""
    return f"{record.name}_raw" if record.member or record.calibrated else record.name


def list_reported_systems(
    records: Sequence[SystemRecord], calibrated_systems: Mapping[str, CalibratedSystem], primary_name: str
) -> list[ReportedSystem]:
    """List the systems of `records`, calibrated and raw, followed by the fusions."""
    systems = []
    for record in records:
        system = ReportedSystem(record.name, record.description, experiment=record.experiment)
        if record.name in calibrated_systems:
            systems.append(system)
        if record.raw:
            systems.append(replace(system, name=get_raw_name(record), is_calibrated=False))
    record_names = {record.name for record in records}
    for name, fusion in calibrated_systems.items():
        if name not in record_names:
            description = f"The scores of {', '.join(fusion.members)}, fused by logistic regression."
            systems.append(ReportedSystem(name, description))
    external_names = [record.name for record in records if record.member and not record.frontend]
    headline_names = {*SYSTEM_NAMES, *external_names, FUSION}
    return [
        replace(system, is_primary=system.name == primary_name, is_headline=system.name in headline_names)
        for system in systems
    ]


def write_contribution_tables(output_dir: Path, trainer: FusionTrainer, members: Sequence[str]) -> None:
    """Write what each member adds. The dev-only members get their own table, since their segments differ."""
    base_members, dev_only_members = trainer.partition_members(members)
    if len(base_members) > 1:
        title = "Each system alone and the fusion without it, on held-out train and dev segments"
        write_diagnostic_table(output_dir, "fusion", title, trainer.compute_contributions(base_members))
    if dev_only_members:
        title = "Each network alone and the fusion without it, on dev segments, cross-validated by speaker"
        write_diagnostic_table(output_dir, "fusion_dev", title, trainer.compute_dev_contributions(members))


def main(
    job: Job, train_segments_dir: Path, dev_segments_dir: Path, *system_dirs: Path, encoder_systems: str = ""
) -> None:
    training_set = TrainingSet.read(train_segments_dir, dev_segments_dir)
    record_dirs = {record: directory for directory in system_dirs for record in read_systems(directory)[1]}
    records = list(record_dirs)
    check_unique_names(directory.name for directory in system_dirs)
    check_unique_names(record.name for record in records)
    held_out_scores = {
        record.name: read_scores(directory / record.name / "held_out.tsv")
        for record, directory in record_dirs.items()
    }
    dev_only_names = [record.name for record in records if record.is_dev_only]
    trainer = FusionTrainer(training_set, held_out_scores, dev_only_names)

    members = [record.name for record in records if record.member]
    encoder_members = [
        record.name for record in records if record_dirs[record].name in encoder_systems.split(",")
    ]
    systems = fit_systems(trainer, members, encoder_members)
    exportable_members = [record.name for record in records if record.member and record.frontend]
    exported_systems = systems
    if external_members := [name for name in members if name not in exportable_members]:
        logger.info(
            "The exported model omits the systems on external input: %s.", ", ".join(external_members)
        )
        exported_systems = fit_systems(trainer, exportable_members, encoder_members)

    variants = [record.name for record in records if record.calibrated and not record.member]
    variant_systems = map_in_threads(lambda name: trainer.fit_calibration([name]), variants)
    calibrated_systems = systems | dict(zip(variants, variant_systems, strict=True))
    languages = training_set.languages
    is_target = np.isin(languages, job.settings.target_languages or languages)
    utterance_level_names = [record.name for record in records if record.is_utterance_level]
    segment_systems, utterance_systems = partition_systems(
        trainer, calibrated_systems, members, utterance_level_names
    )
    reported = {
        "calibrated": segment_systems,
        "utterance_level": utterance_systems,
        "raw": {get_raw_name(record): (record.name, record.normalise) for record in records if record.raw},
        "is_target": is_target,
    }
    primary_name = FUSION if FUSION in systems else members[0]

    with job.output() as output_dir:
        save_component(reported, output_dir / "reported")
        save_component(exported_systems, output_dir / "exported")
        write_reported_systems(
            output_dir,
            list(itertools.compress(languages, is_target)),
            list_reported_systems(records, calibrated_systems, primary_name),
        )
        # Stage 11 ranks suspected label errors by these.
        held_out_llrs = trainer.compute_held_out_llrs(systems[primary_name].members)
        write_scores(output_dir / "held_out_llrs.tsv", *held_out_llrs)
        for table_path in (*sorted(directory.glob(DIAGNOSTIC_TABLE_PATTERN)) for directory in system_dirs):
            shutil.copyfile(table_path, output_dir / f"{table_path.parent.name}.{table_path.name}")
        if len(members) > 1:
            write_contribution_tables(output_dir, trainer, members)
            logger.info("The fusion uses %s.", ", ".join(systems[FUSION].members))


if __name__ == "__main__":
    run(main, SETTINGS)
