"""run.sh's help, and the examples in the steps' help."""

import os
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from lidrec.jobs.run_options import format_recipe_help
from lidrec.jobs.step_arguments import StepCommandLine
from paths import ROOT

STEP_SCRIPTS = sorted(
    path for path in ROOT.glob("steps/*.py") if "lidrec.jobs.step import" in path.read_text()
)
# Inputs that need an encoder, a phone corpus or the user's own files, none of which the tiny run has.
OPTIONAL_INPUT_PATTERN = re.compile(
    r"exp/(encoder|bottleneck|xvector|external)|phone_corpus|/phones$|(gaussian|hybrid)_rec|^(?!exp|data)"
)


def extract_example(help_text):
    return re.search(r"Examples?:\n((?:.*\\\n)*.*)", help_text)[1]


def test_recipe_help_lists_common_options_stages_and_layouts():
    help_text = format_recipe_help(ROOT / "run.sh", ROOT)
    sections = dict(re.findall(r"^(\S.*):\n((?: .*\n)+)", help_text + "\n", re.MULTILINE))
    titles = [title.partition(" (")[0] for title in sections]
    assert titles[:4] == ["Example", "common options", "stages", "corpus layouts"]
    _, common_options, stages, layouts, *_ = sections.values()
    assert re.findall(r"^  --(\S+)", common_options, re.MULTILINE)[:2] == ["corpus", "corpus-dir"]
    assert set(range(12)) <= set(map(int, re.findall(r"^  (\d+) ", stages, re.MULTILINE)))
    assert len(re.findall(r"^  \w+ +\w", layouts, re.MULTILINE)) == len(list(ROOT.glob("local/prepare_*.py")))
    assert "--ubm.num-gauss" in sections["universal background model (--ubm.*)"]


@pytest.mark.parametrize("script", STEP_SCRIPTS, ids=lambda path: path.stem)
def test_example_parses_and_names_existing_inputs(script, tiny, monkeypatch):
    monkeypatch.chdir(tiny)
    monkeypatch.setattr(sys, "argv", [str(script)])
    step = runpy.run_path(str(script))
    step["main"].__globals__.update(step)  # run_path restores the module's globals on return
    command_line = StepCommandLine(step["main"], step.get("SETTINGS", []))
    example = extract_example(command_line.format_help())
    program, *arguments = subprocess.check_output(
        ["bash", "-c", f"printf '%s\\n' {example}"], text=True
    ).splitlines()
    assert Path(program).samefile(script) and os.access(program, os.X_OK)
    input_paths = command_line.parse_arguments(arguments).input_paths
    assert not [
        path for path in input_paths if not (path.exists() or OPTIONAL_INPUT_PATTERN.search(str(path)))
    ]


@pytest.mark.parametrize(
    "name", ["steps/make_shards.py", "steps/export_nist.py", "utils/validate_data_dir.py"]
)
def test_example_runs_in_work_directory(name, tiny, tmp_path):
    work_dir = shutil.copytree(tiny, tmp_path / "work dir", symlinks=True)
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}

    def run_command(command):
        script = f'. "$0/path.sh"; {command}'
        return subprocess.check_output(["bash", "-c", script, ROOT], cwd=work_dir, env=environment, text=True)

    run_command(extract_example(run_command(f'"$0/{name}" --help')))
