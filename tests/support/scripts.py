"""Runs scripts and run.sh through one fork server per pytest process, to save their imports.

A test of signals, standard input or imports starts its own interpreter instead.
"""

import atexit
import functools
import os
import subprocess
import sys

from lidrec.launchers import fork_client
from lidrec.launchers.fork_connection import SERVER_ARGUMENTS, ForkServerConnection
from paths import ROOT


def _run_client(server, command, cwd=None, **variables):
    variables = {
        "PYTHONPATH": str(ROOT / "steps" / "libs"),
        fork_client.SOCKET_ENV_VAR: str(server.descriptor),
        **variables,
    }
    return subprocess.run(
        list(map(str, command)),
        cwd=cwd,
        env=os.environ | variables,
        pass_fds=[server.descriptor],
        capture_output=True,
        encoding="utf-8",
        errors="surrogateescape",
    )


def _build_script_command(name, arguments=()):
    return [sys.executable, *fork_client.PYTHON_ARGUMENTS, ROOT / name, *arguments]


@functools.cache
def _get_fork_server():
    command = [
        "bash",
        "-c",
        'cd "$0" && . ./path.sh && exec "$@"',
        ROOT,
        sys.executable,
        "-u",
        *SERVER_ARGUMENTS,
    ]
    server = ForkServerConnection(command)
    atexit.register(server.close)
    process = _run_client(server, _build_script_command("tests/support/preloaded_modules.py"))
    assert process.returncode == 0, process.stderr
    return server


def run_script(name, *arguments, cwd=None, check=True, **variables):
    """Run the Python script at the path `name` in the recipe, with further environment `variables`."""
    process = _run_client(_get_fork_server(), _build_script_command(name, arguments), cwd, **variables)
    assert "Traceback" not in process.stderr, process.stderr
    assert not check or process.returncode == 0, process.stderr
    return process


def run_recipe(work_dir, *options, check=True):
    """Run run.sh in `work_dir`, and return the CompletedProcess."""
    process = _run_client(_get_fork_server(), [ROOT / "run.sh", "--work-dir", work_dir, *options], ROOT)
    assert not check or process.returncode == 0, process.stdout + process.stderr
    return process
