"""A script that runs as a fork of the server behaves as it does in a new interpreter."""

import os
import signal
import subprocess
import sys

import pytest

from lidrec.launchers import fork_client
from lidrec.launchers.fork_connection import SERVER_ARGUMENTS, ForkServerConnection
from lidrec.utils.files import wait_until
from paths import ROOT
from toy_recipe import has_exited


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "steps" / "libs"))
    server = ForkServerConnection([sys.executable, *SERVER_ARGUMENTS])
    yield server
    server.close()


@pytest.fixture
def start_client(server, tmp_path):
    def start_script(source, *arguments, descriptor=server.descriptor, **variables):
        (tmp_path / "script.py").write_text(source)
        return subprocess.Popen(
            [sys.executable, *fork_client.PYTHON_ARGUMENTS, "script.py", *arguments],
            cwd=tmp_path,
            env=os.environ | {fork_client.SOCKET_ENV_VAR: str(descriptor), **variables},
            pass_fds=[server.descriptor],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    return start_script


def test_script_gets_the_arguments_directory_environment_and_streams_of_the_client(start_client, tmp_path):
    source = "import os, sys; print(sys.argv[1], os.getcwd(), os.environ['NAME'], input(), sep='|')"
    process = start_client(source, "č b", NAME="ü")
    assert process.communicate("line\n") == (f"č b|{tmp_path}|ü|line\n", "")


@pytest.mark.parametrize(
    ("source", "expected_exit_code", "expected_error"),
    [
        ("raise SystemExit", 0, ""),
        ("raise SystemExit(3)", 3, ""),
        ("raise SystemExit('a message')", 1, "a message"),
        ("import lidrec.missing", 1, "No module named 'lidrec.missing'"),
        ("def", 1, "SyntaxError"),
        ("import os; os.kill(os.getpid(), 9)", 128 + signal.SIGKILL, ""),
        ("import atexit, sys; atexit.register(print, 'at exit', file=sys.stderr)", 0, "at exit"),
    ],
)
def test_exit_code_and_error_reach_the_client(start_client, source, expected_exit_code, expected_error):
    process = start_client(source)
    assert expected_error in process.communicate()[1]
    assert process.returncode == expected_exit_code


@pytest.mark.parametrize("ending", ["", "raise SystemExit"])
def test_file_that_the_script_left_open_is_written(start_client, tmp_path, ending):
    start_client(f"file = open('out.txt', 'w'); file.write('text')\ndef main(): pass\n{ending}").communicate()
    assert (tmp_path / "out.txt").read_text() == "text"


def test_only_eager_imports_of_preloaded_packages_stay_in_the_server(start_client):
    start_client("import lidrec.utils.grouping, colorsys\nlazy import lidrec.utils.console").communicate()
    modules = start_client("import sys; print(*sys.modules)").communicate()[0].split()
    assert "lidrec.utils.grouping" in modules
    assert not {"colorsys", "lidrec.utils.console"} & set(modules)


def test_killing_the_client_kills_the_fork(start_client):
    with start_client("import os, time; print(os.getpid()); time.sleep(120)") as process:
        worker_id = int(process.stdout.readline())
        assert worker_id != process.pid
        process.kill()
        assert wait_until(lambda: has_exited(worker_id), 60)


def test_client_without_server_runs_the_script_itself(start_client):
    process = start_client("import os; print(os.getpid())", descriptor=999)
    assert process.communicate() == (f"{process.pid}\n", "")
