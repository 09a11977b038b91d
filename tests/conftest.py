import gc
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from lidrec.utils.locks import acquire_file_lock
from paths import ROOT
from scripts import run_recipe


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Keep the imported modules out of every garbage collection."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.fixture(scope="session")
def kaldi():
    """A function that runs a Kaldi program and returns its standard output."""
    if not shutil.which("copy-feats"):
        pytest.skip("Kaldi's programs are not on PATH")

    def run_program(*command, **options):
        result = subprocess.run([str(argument) for argument in command], capture_output=True, **options)
        assert result.returncode == 0, result.stderr.decode(errors="replace")
        return result.stdout

    return run_program


@pytest.fixture(scope="session")
def corpora():
    corpora_dir = Path(os.environ.get("LIDREC_CORPORA", ROOT.parent / "shared" / "corpora"))
    if not corpora_dir.is_dir():
        pytest.skip("no real speech: set LIDREC_CORPORA")
    return corpora_dir


@pytest.fixture(scope="session")
def recipe():
    """A function that runs run.sh in a work directory and returns the CompletedProcess."""
    return run_recipe


@pytest.fixture(scope="session")
def tiny(recipe, tmp_path_factory):
    """A finished run of conf/tiny.conf. Copy it before changing anything."""
    base_dir = tmp_path_factory.getbasetemp()
    if "PYTEST_XDIST_WORKER" in os.environ:
        base_dir = base_dir.parent  # the workers share one run
    work_dir = base_dir / "tiny" / "work dir"
    with acquire_file_lock(base_dir / "tiny.lock"):
        if not (work_dir / "exp" / "summary.txt").exists():
            recipe(work_dir, "--config", ROOT / "conf" / "tiny.conf")
    return work_dir
