"""Shell commands in Kaldi's tables, which are marked by a trailing `|`."""

import itertools
import os
import signal
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import IO

from lidrec.errors import LidrecError

_STDERR_TAIL_BYTES = 1000
_MAX_MESSAGE_LENGTH = 200


def build_shell_command(entry: str) -> list[str]:
    """Build the arguments that run `command |`, such that a failure anywhere in its pipeline is reported."""
    return ["bash", "-o", "pipefail", "-c", entry.removesuffix("|")]


def list_command_files(entry: str) -> list[str]:
    """Return the existing files that the words of `command |` name, following any `cd DIR`."""
    directory = ""
    paths = []
    words = (os.path.expanduser(word.strip("'\"();")) for word in entry.split())
    for previous_word, word in itertools.pairwise(["", *words]):
        if previous_word == "cd":
            directory = os.path.join(directory, word)
        else:  # the `cd` may have been in a subshell that has ended
            paths += [word, os.path.join(directory, word)]
    return list(filter(os.path.isfile, dict.fromkeys(paths)))


def read_last_error_line(stderr_file: IO[bytes]) -> str:
    file_size = stderr_file.seek(0, os.SEEK_END)
    stderr_file.seek(max(0, file_size - _STDERR_TAIL_BYTES))
    tail = stderr_file.read().decode(errors="replace")
    return tail.strip().rpartition("\n")[2][:_MAX_MESSAGE_LENGTH]


def describe_failure(return_code: int, stderr_file: IO[bytes]) -> str:
    """Describe a command's `return_code` and last error message. The result is empty on success."""
    # A writer gets SIGPIPE when a later command of the pipeline stops reading, as `sox … trim 0 30` does.
    if return_code in (0, 128 + signal.SIGPIPE):
        return ""
    status = f"exit status {return_code}" if return_code > 0 else f"signal {-return_code}"
    message = read_last_error_line(stderr_file)
    return f"{status} ({message})" if message else status


@contextmanager
def start_process(arguments: Sequence[str]) -> Iterator[tuple[subprocess.Popen[bytes], IO[bytes], IO[bytes]]]:
    """Yield a running process, its standard output, and a file with its standard error. Kill it on exit."""
    with (
        tempfile.TemporaryFile() as stderr_file,
        subprocess.Popen(
            arguments, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=stderr_file
        ) as process,
    ):
        assert process.stdout is not None
        try:
            yield process, process.stdout, stderr_file
        finally:
            process.kill()


@contextmanager
def open_command_output(entry: str) -> Iterator[IO[bytes]]:
    """Yield the output of `command |`. If the command fails, that error replaces any about its output."""
    with start_process(build_shell_command(entry)) as (process, output, stderr_file):

        def check_exit_status() -> None:
            if not output.read(1) and (failure := describe_failure(process.wait(), stderr_file)):
                raise LidrecError(f"The command `{entry}` failed with {failure}. Run it by hand to see why.")

        try:
            yield output
        except LidrecError:
            check_exit_status()
            raise
        check_exit_status()
