"""Starts local jobs as forks of one process, so that a run imports each module and initializes numba once.

Ten jobs that load one kernel took 10.0 s of processor time as new interpreters and 2.3 s as forks, and the
smallest run starts 30 jobs. multiprocessing's fork server cannot start a job that is a shell command.
A job remains an ordinary command: see fork_client.py.
"""

import ast
import atexit
import contextlib
import gc
import importlib
import io
import marshal
import os
import signal
import socket
import sys
import threading
import types
from pathlib import Path
from typing import NamedTuple, TextIO

from lidrec.launchers.fork_client import SOCKET_ENV_VAR, STANDARD_DESCRIPTORS

# Any other package may start a thread or open a device when it is imported, which a fork would not survive.
_PRELOADED_PACKAGES = {"lidrec", "numpy", "pandas", "scipy", "sklearn"}

_worker_exit_code = 1
_script_module = types.ModuleType("__main__")


class _Request(NamedTuple):
    command: list[str]
    working_dir: bytes
    environment: dict[bytes, bytes]


def _read_request(client: socket.socket) -> _Request | None:
    """Return None if the client was killed before it had sent its request."""
    with contextlib.suppress(EOFError, OSError), client.makefile("rb") as stream:
        command, working_dir, environment = marshal.load(stream)
        return _Request(list(map(os.fsdecode, command)), working_dir, environment)
    return None


def _list_imported_modules(script: Path) -> list[str]:
    """Return the modules that the top level of `script` imports, except lazily."""
    names = []
    for statement in ast.parse(script.read_bytes()).body:
        match statement:
            case ast.Import(aliases, is_lazy=0):
                names += [alias.name for alias in aliases]
            case ast.ImportFrom(str(name), level=0, is_lazy=0):
                names.append(name)
    return names


def _preload_modules(script: Path) -> None:
    """Import the modules that `script` needs, for this job and all later ones."""
    gc.disable()
    with contextlib.suppress(Exception):  # the worker meets the same error, and reports it in the job's log
        for name in _list_imported_modules(script):
            if name.partition(".")[0] in _PRELOADED_PACKAGES:
                importlib.import_module(name)
        if jit := sys.modules.get("lidrec.utils.jit"):
            jit.initialize_compiler()
    gc.freeze()
    gc.enable()


def _serve_requests(server_socket: socket.socket) -> list[str]:
    """Fork for each request. Only a worker returns, with the command that it must run."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the launcher decides when jobs stop
    while descriptors := socket.recv_fds(server_socket, bufsize=1, maxfds=1 + len(STANDARD_DESCRIPTORS))[1]:
        client_descriptor, *stream_descriptors = descriptors
        with socket.socket(fileno=client_descriptor) as client:
            if request := _read_request(client):
                _preload_modules(Path(os.fsdecode(request.working_dir), request.command[0]))
                if os.fork() == 0:
                    server_socket.close()
                    _fork_worker(client)
                    _adopt_client_state(request, stream_descriptors)
                    return request.command
        for descriptor in stream_descriptors:
            os.close(descriptor)
        _reap_children(os.WNOHANG)
    _reap_children(0)  # so that `time ./run.sh` includes the jobs
    os._exit(0)


def _reap_children(wait_options: int) -> None:
    with contextlib.suppress(ChildProcessError):
        while os.waitpid(-1, wait_options)[0]:
            pass


def _fork_worker(client: socket.socket) -> None:
    """Return in a new worker. Its parent sends the worker's exit code to `client`, and exits."""
    if (worker_id := os.fork()) == 0:
        return

    def kill_worker_on_disconnect() -> None:
        with contextlib.suppress(OSError):
            client.recv(1)
            if exit_code is None:
                os.kill(worker_id, signal.SIGKILL)

    exit_code: int | None = None
    threading.Thread(target=kill_worker_on_disconnect, daemon=True).start()
    exit_code = os.waitstatus_to_exitcode(os.waitpid(worker_id, 0)[1])
    with contextlib.suppress(OSError):
        client.send(bytes([exit_code if exit_code >= 0 else 128 - exit_code]))  # a signal, as bash reports it
    os._exit(0)


def _reopen_unbuffered(stream: TextIO) -> TextIO:
    file = io.FileIO(stream.fileno(), "w", closefd=False)
    return io.TextIOWrapper(file, stream.encoding, stream.errors, write_through=True)


def _adopt_client_state(request: _Request, stream_descriptors: list[int]) -> None:
    for source, target in zip(stream_descriptors, STANDARD_DESCRIPTORS, strict=True):
        os.dup2(source, target)
        os.close(source)
    # A stream object remembers whether its former file was seekable.
    sys.stdin = open(0, encoding=sys.stdin.encoding, errors=sys.stdin.errors, closefd=False)  # noqa: SIM115
    sys.stdout, sys.stderr = map(_reopen_unbuffered, (sys.stdout, sys.stderr))
    os.chdir(request.working_dir)
    os.environb.clear()
    os.environb.update(request.environment)


def _run_script(command: list[str]) -> None:
    global _worker_exit_code
    sys.argv = command
    sys.path.insert(0, os.path.dirname(command[0]))
    sys.modules["__main__"] = _script_module
    _script_module.__file__ = command[0]
    try:
        exec(compile(Path(command[0]).read_bytes(), command[0], "exec"), vars(_script_module))
    except SystemExit as system_exit:
        code = system_exit.code
        _worker_exit_code = code if isinstance(code, int) else int(code is not None)
        raise
    _worker_exit_code = 0


def _exit_without_finalization() -> None:
    """Skip the deallocation of all modules, which would copy most of the pages shared with the server."""
    vars(_script_module).clear()  # closes the files that the script left open
    with contextlib.suppress(OSError, ValueError):
        sys.stdout.flush()
    os._exit(_worker_exit_code)


def main() -> None:
    atexit.register(_exit_without_finalization)  # the first to be registered runs last
    _run_script(_serve_requests(socket.socket(fileno=int(os.environ[SOCKET_ENV_VAR]))))


if __name__ == "__main__":
    main()
