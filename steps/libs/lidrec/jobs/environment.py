"""The recipe's Python environment: the current one if it meets the requirements, and otherwise .venv."""

import importlib.util
import logging
import os
import re
import shutil
import site
import subprocess
import sys
import sysconfig
import tomllib
from collections.abc import Sequence
from pathlib import Path
lazy from importlib import metadata

from lidrec.errors import LidrecError
from lidrec.utils.error_reporting import exit_on_error
from lidrec.utils.locks import acquire_file_lock
from lidrec.utils.logging_setup import ConsoleHandler, configure_logging

logger = logging.getLogger(__name__)

# PyPI's torch for Linux depends on gigabytes of CUDA packages. This index has builds without them.
_TORCH_CPU_INDEX_URL = "https://download.pytorch.org/whl/cpu"


def read_requirements(recipe_dir: Path, extras: Sequence[str]) -> list[str]:
    """Return the dependencies in pyproject.toml, and those of its optional groups `extras`."""
    project = tomllib.loads((recipe_dir / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    requirements: list[str] = project["dependencies"]
    return requirements + [*project["optional-dependencies"][extra] for extra in extras]


def _parse_version(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)[:3]]


def _is_installed(requirement: str) -> bool:
    name, _, min_version = requirement.partition(">=")
    # importlib.metadata.version would parse the metadata twice, at every start of run.sh.
    distribution = next(iter(metadata.distributions(name=name)), None)
    return distribution is not None and _parse_version(distribution.version) >= _parse_version(min_version)


def find_missing_requirements(requirements: Sequence[str]) -> list[str]:
    """Return those of `requirements`, NAME or NAME>=VERSION, that this interpreter does not meet."""
    return [requirement for requirement in requirements if not _is_installed(requirement)]


def _run_pip(python: str, *arguments: str) -> subprocess.CompletedProcess[str]:
    command = [python, "-m", "pip", "--disable-pip-version-check", "--no-input", *arguments]
    return subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")


def _install_cpu_torch(python: str, requirement: str) -> None:
    """Try a CPU build from pip's configured index, or else from PyTorch's. On failure, PyPI's is used."""
    versions = _run_pip(python, "index", "versions", "torch").stdout
    if cpu_versions := re.findall(r"\d[\d.]*\+cpu\b", versions):
        _run_pip(python, "install", requirement, f"torch=={cpu_versions[0]}")
    else:
        _run_pip(python, "install", "--retries=1", f"--index-url={_TORCH_CPU_INDEX_URL}", requirement)


def _create_venv(venv_dir: Path, inherits_packages: bool) -> None:
    if not all(map(importlib.util.find_spec, ("venv", "ensurepip"))):
        raise LidrecError(
            f"{sys.executable}: cannot create a virtual environment, since venv or ensurepip is missing. "
            "Install python3-venv (Debian, Ubuntu), or put another Python first on PATH."
        )
    for link in venv_dir.glob("bin/python*"):
        if not link.exists():  # the base interpreter was removed
            link.unlink()
    result = subprocess.run([sys.executable, "-m", "venv", venv_dir], capture_output=True, text=True)
    if result.returncode:
        message = " ".join((result.stderr or result.stdout).split())
        raise LidrecError(f"{venv_dir}: cannot be created ({message}). Set LIDREC_VENV to another directory.")
    if inherits_packages:
        inherited_dirs = site.getsitepackages()
        if site.ENABLE_USER_SITE:
            inherited_dirs.append(site.getusersitepackages())
        for packages_dir in venv_dir.glob("lib/python*/site-packages"):
            (packages_dir / "shared.pth").write_text("".join(f"{path}\n" for path in inherited_dirs))


def prepare_environment(recipe_dir: Path, extras: Sequence[str], gpu: bool = False) -> str:
    """Return an interpreter with the recipe's dependencies and `extras`, installing them if necessary."""
    requirements = read_requirements(recipe_dir, extras)
    missing_requirements = find_missing_requirements(requirements)
    if not missing_requirements:
        return sys.executable
    venv_dir = Path(os.environ.get("LIDREC_VENV") or recipe_dir / ".venv").absolute()
    python = str(venv_dir / "bin" / "python3")
    packages_dir = sysconfig.get_path("purelib", "venv", {"base": str(venv_dir)})
    if os.path.exists(python) and not os.path.exists(packages_dir):
        raise LidrecError(
            f"{venv_dir}: made with another Python. Remove it, or set LIDREC_VENV to another directory."
        )
    if not os.access(next(filter(Path.exists, [venv_dir, *venv_dir.parents])), os.W_OK):
        raise LidrecError(f"{venv_dir}: cannot be written. Set LIDREC_VENV to a writable directory.")
    logger.info("Installing %s into %s. This is done once.", " ".join(missing_requirements), venv_dir)
    venv_dir.mkdir(parents=True, exist_ok=True)
    with acquire_file_lock(venv_dir / "lock"):
        if not (os.path.exists(python) and (venv_dir / "bin" / "pip").exists()):
            lacks_only_extras = not find_missing_requirements(read_requirements(recipe_dir, []))
            _create_venv(venv_dir, inherits_packages=lacks_only_extras or _is_installed("torch"))
        if sys.platform == "linux" and not gpu and not shutil.which("nvidia-smi"):
            for requirement in missing_requirements:
                if requirement.partition(">=")[0] == "torch":
                    _install_cpu_torch(python, requirement)
        result = _run_pip(python, "install", *requirements)
        log_path = venv_dir / "install.log"
        log_path.write_text(result.stdout + result.stderr)
    if result.returncode:
        message = (result.stderr.strip().splitlines() or ["no message"])[-1]
        raise LidrecError(f"{log_path}: pip failed ({message}). Check the network, then run again.")
    return python


if __name__ == "__main__":
    configure_logging(ConsoleHandler(lambda line: print(line, file=sys.stderr)))
    with exit_on_error():
        print(prepare_environment(Path(os.environ["LIDREC_RECIPE"]), sys.argv[1:]))
