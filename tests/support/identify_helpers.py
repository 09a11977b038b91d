"""Running `identify`, and comparing it with the recipe."""

import json
import os
import subprocess
import sys
from typing import NamedTuple

import numpy as np

from lidrec.io.scores import read_scores
from lidrec.io.text import read_key_value_file
from lidrec.metrics import compute_detection_llrs
from lidrec.recognizer import Recognizer
from paths import ROOT
from scripts import run_script


class IdentifyOutput(NamedTuple):
    status: int
    lines: list[str]
    error_lines: list[str]

    @property
    def rows(self):
        return [line.split("\t") for line in self.lines]


def run_identify(*words, cwd=None):
    process = run_script("steps/identify.py", *words, cwd=cwd, check=False)
    return IdentifyOutput(process.returncode, process.stdout.splitlines(), process.stderr.splitlines())


def run_identify_in_new_interpreter(*words, python_options=(), **options):
    command = [sys.executable, *python_options, ROOT / "steps" / "identify.py", *words]
    process = subprocess.run([os.fspath(word) for word in command], capture_output=True, **options)
    output, errors = (os.fsdecode(data).splitlines() for data in (process.stdout, process.stderr))
    return IdentifyOutput(process.returncode, output, errors)


def read_test_recordings(work_dir):
    """Return each test utterance's audio path and language."""
    paths = read_key_value_file(work_dir / "data" / "test" / "wav.scp")
    languages = read_key_value_file(work_dir / "data" / "test" / "utt2lang")
    return {key: (work_dir / path, languages[key]) for key, path in paths.items()}


def assert_identify_matches_recipe(work_dir, model_dir, expected_systems):
    """Compare the scores of `expected_systems`, and of every other member of the model."""
    members = json.loads((model_dir / "model.json").read_text())["members"]
    recordings = read_test_recordings(work_dir)
    for system in {*members, *expected_systems}:
        recognizer = Recognizer(model_dir, system)
        segments, languages, expected = read_scores(work_dir / "exp" / "scores" / system / "test_full.tsv")
        posteriors = [recognizer.identify(recordings[key][0]).probabilities for key in segments]
        actual = compute_detection_llrs(np.log([[row[name] for name in languages] for row in posteriors]))
        np.testing.assert_allclose(actual, expected, atol=1e-3, err_msg=system)
