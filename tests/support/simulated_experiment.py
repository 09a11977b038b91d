"""Simulated keys and scores, and a work directory that holds them as stage 10 leaves it."""

import json
from collections import namedtuple

import numpy as np
import pandas as pd

from lidrec.corpus.data_dir import Utterance
from lidrec.evaluation.inputs import EvaluationSet, complete_key
from lidrec.io.audio import AudioSource
from lidrec.io.scores import write_scores
from lidrec.io.text import write_tsv
from lidrec.jobs.shards import write_shards
from lidrec.metrics import compute_detection_llrs
from lidrec.segmentation.segments import CHUNK_LEVEL, KEY_COLUMNS, Chunk, Segment, write_records
from lidrec.systems.reporting import (
    ExperimentPoint,
    ReportedSystem,
    write_diagnostic_table,
    write_reported_systems,
)
from scripts import run_script

KeyRow = namedtuple("KeyRow", KEY_COLUMNS)
SEPARATION_FACTORS = {"30": 1.5, "10": 1.2, "3": 0.8, "full": 1.0}
DROPPED_COLUMNS = ["utterance", "path", "action", "reason"]


def make_key(languages, segment_counts, speakers=6, prefix=""):
    """Make `segment_counts[duration]` rows per language, from `speakers` speakers (0: unknown)."""
    return [
        KeyRow(
            segment=f"{prefix}{label}-{duration}-{index}",
            language=language,
            speaker=f"{prefix}s{label}-{index % speakers}" if speakers else "",
            duration=duration,
            seconds="4.5",
            path=f"/audio/{prefix}{label}/{index}.wav",
        )
        for duration, segment_count in segment_counts.items()
        for label, language in enumerate(languages)
        for index in range(segment_count)
    ]


def make_llrs(key, languages, separation, seed):
    """Make calibrated LLRs, in which the true language's score is `separation` standard deviations higher."""
    is_target = np.array([[row.language == language for language in languages] for row in key])
    is_target = is_target.reshape(len(key), len(languages))
    separations = separation * np.array([SEPARATION_FACTORS[row.duration] for row in key])[:, None]
    noise = np.random.default_rng(seed).normal(size=is_target.shape)
    return compute_detection_llrs(separations * (noise + separations * is_target))


def make_test_set(key, languages, separations=(), name="test", **fields):
    """Make a set with an LLR table for each item (system name, separation) of the mapping `separations`."""
    segments = [row.segment for row in key]
    llrs = {
        system_name: pd.DataFrame(make_llrs(key, languages, separation, seed), segments, languages)
        for seed, (system_name, separation) in enumerate(dict(separations).items())
    }
    return EvaluationSet(
        name, complete_key(pd.DataFrame(key, columns=KEY_COLUMNS)), languages, llrs, **fields
    )


def make_system(name, **fields):
    return ReportedSystem(name, f"The description of {name}.", is_primary=name == "fusion", **fields)


def make_experiment_systems():
    return [
        ReportedSystem(
            f"gmm_svm_{stem}{x}{'' if is_calibrated else '_raw'}",
            is_headline=False,
            is_calibrated=is_calibrated,
            experiment=ExperimentPoint(title, f"{stem} {x}", axis, x),
        )
        for title, axis, stem, x_values in (
            ("Feature selection", "features", "keep", (200, 2000, 14336)),
            ("Sample selection", "iterations", "iter", (0, 1, 2)),
        )
        for x in x_values
        for is_calibrated in (False, True)
    ]


def write_segment_dir(directory, key):
    """Write a segments directory in which each row of `key` is an utterance of 6 s with one chunk."""
    directory.mkdir(parents=True)
    utterances = [
        Utterance(
            row.segment,
            row.segment,
            AudioSource(row.path),
            duration=6.0,
            speaker=row.speaker,
            language=row.language,
        )
        for row in key
    ]
    write_records(directory / "utterances.1.jsonl", utterances)
    write_records(
        directory / "chunks.1.jsonl", [Chunk(row.segment, ((row.segment, 0, 4.5),), 4.5) for row in key]
    )
    segments = [Segment(row.segment, CHUNK_LEVEL, ((row.segment, 0, 1),), 4.5) for row in key]
    write_records(directory / "segments.1.jsonl", segments)
    write_shards(directory, {"1": 4.5 * len(key)})
    write_tsv(directory / "key.tsv", KEY_COLUMNS, key)


def make_work_dir(directory, languages, keys, systems, is_synthetic=False, separation=2.8, settings=""):
    """Write stage 11's inputs. `separation` is that of the system `fusion`.

    The held-out scores of the training utterance train0-full-0 are those of the second language.
    """
    exp_dir = directory / "exp"
    (directory / "data").mkdir(parents=True)
    (exp_dir / "fusion").mkdir(parents=True)
    (directory / "data/info.json").write_text(json.dumps({"corpus": "simulated", "synthetic": is_synthetic}))
    write_tsv(
        directory / "data/dropped.tsv", DROPPED_COLUMNS, [["<u1>", "/audio/<b>.wav", "left out", "not audio"]]
    )
    (exp_dir / "settings.conf").write_text(f"--seed=7\n--nj=3\n{settings}")
    write_reported_systems(exp_dir / "fusion", languages, systems)
    write_diagnostic_table(exp_dir / "fusion", "gains", "Contributions", [{"system": "gmm_svm", "EER": 12.5}])

    train_key = make_key(languages, {"full": 10}, speakers=5, prefix="train")
    dev_key = make_key(languages, {"full": 3}, prefix="dev")
    held_out_llrs = make_llrs(train_key + dev_key, languages, 2.5, seed=0)
    held_out_llrs[0] = compute_detection_llrs(20.0 * (np.arange(len(languages)) == 1))
    held_out_segments = [row.segment for row in train_key + dev_key]
    write_scores(exp_dir / "fusion/held_out_llrs.tsv", held_out_segments, languages, held_out_llrs)
    for name, key in {"train": train_key, "dev": dev_key, **keys}.items():
        write_segment_dir(exp_dir / "segments" / name, key)

    for name, key in keys.items():
        segments = [row.segment for row in key]
        for seed, system in enumerate(systems):
            llrs = make_llrs(
                key, languages, separation if system.is_primary else 1.8 + 0.1 * (seed % 5), seed
            )
            write_scores(exp_dir / "llrs" / name / f"{system.name}.tsv", segments, languages, llrs)
            if system.is_headline:
                write_scores(
                    exp_dir / "llrs" / name / "open" / f"{system.name}.tsv", segments, languages, llrs - 1
                )
    return directory


def run_scoring_stage(work_dir, *options, output="exp", check=True):
    inputs = ["data", "exp/segments", "exp/fusion", "exp/llrs"]
    settings_flag = "--settings-file=exp/settings.conf"
    return run_script("steps/score.py", settings_flag, *options, *inputs, output, cwd=work_dir, check=check)
