"""A job array in Kaldi's convention: `[options] JOB=1:N log/x.JOB.log COMMAND...`."""

import os
import re
import shlex
import signal
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from lidrec.errors import LidrecError

SIGNAL_EXIT_CODE_BASE = 128  # bash adds the number of the signal that killed a command
_MAX_JOB_COUNT = 1_000_000
_JOB_RANGE_PATTERN = re.compile(r"(?P<variable>[A-Za-z_]\w*)=(?P<first>[0-9]{1,9})(?::(?P<last>[0-9]{1,9}))?")
# Bash interprets an argument that equals one of these, so `a \| b` is a pipeline. All others are quoted.
_SHELL_OPERATORS = {"|", "||", "&&", ";", "<", ">", ">>", "2>", "2>&1"}
_MINIMUM_BY_INTEGER_OPTION = {"num_threads": 1, "max_jobs_run": 1, "gpu": 0, "retries": 0}
_VALUE_COUNT_BY_FLAG = {"-V": 0, "-pe": 2}  # any other flag takes one value
_LOG_TAIL_LINE_COUNT = 15
_LOG_TAIL_BYTE_COUNT = 8000

type TickCallback = Callable[[], object]  # called periodically while jobs run


@dataclass(frozen=True)
class JobArrayRequest:
    """Jobs that run the same command.

    Attributes:
        log: the path of each job's log.
        command: the program and its arguments.
        jobs: the job numbers.
        variable: the text that a job's number replaces in `log` and `command`; empty: none.
        options: the named options; `--num-threads 2` is {"num_threads": "2"}.
        flags: arguments that are passed to the scheduler unchanged.
        inherited_descriptors: file descriptors for local jobs, by the environment variable that holds each.
    """

    log: str
    command: list[str]
    jobs: range = range(1, 2)
    variable: str = ""
    options: dict[str, str] = field(default_factory=dict)
    flags: list[str] = field(default_factory=list)
    inherited_descriptors: dict[str, int] = field(default_factory=dict)

    def get_log_path(self, job: int) -> str:
        return self.log.replace(self.variable, str(job)) if self.variable else self.log

    def format_command(self) -> str:
        """Return the command as bash code that reads the job's number from $job."""
        return " ".join(
            argument if argument in _SHELL_OPERATORS else self._quote_template(argument)
            for argument in self.command
        )

    def format_script(self) -> str:
        """Return bash code that runs job number $job with its log, and sets $status to its exit code."""
        logged_command = " ".join(
            argument if argument in _SHELL_OPERATORS else shlex.quote(argument) for argument in self.command
        )
        return f"""
log={self._quote_template(self.log)}
{{
  printf '# %s\\n' {self._quote_template(logged_command)}
  printf '# Started at %(%F %T)T on %s\\n' -1 "$HOSTNAME"
}} >"$log" || exit 1
trap 'kill $! 2>/dev/null; wait; exit 143' TERM INT
(set -o pipefail; {self.format_command()}) </dev/null >>"$log" 2>&1 &
wait $! 2>>"$log"
status=$?
printf '# Ended at %(%F %T)T with exit code %s after %s s\\n' -1 "$status" "$SECONDS" >>"$log"
"""

    def prepare_logs(self) -> None:
        """Create the log directories, and remove old logs, which would be mistaken for this run's."""
        for log_path in map(Path, map(self.get_log_path, self.jobs)):
            log_path.parent.mkdir(parents=True, exist_ok=True)
            if log_path.is_file():
                log_path.unlink()

    def _quote_template(self, text: str) -> str:
        literals = text.split(self.variable) if self.variable else [text]
        return '"$job"'.join(map(shlex.quote, literals))


def pop_leading_options(arguments: list[str]) -> tuple[dict[str, str], list[str]]:
    """Remove the leading options from `arguments`. Return the named options and the scheduler's flags.

    The site's conf file defines which options exist, so argparse cannot declare them.
    """
    options: dict[str, str] = {}
    flags: list[str] = []
    while arguments and arguments[0].startswith("-"):
        flag = arguments.pop(0)
        is_named_option = flag.startswith("--")
        if is_named_option and "=" in flag:
            flag, _, value = flag.partition("=")
            arguments.insert(0, value)
        value_count = _VALUE_COUNT_BY_FLAG.get(flag, 1)
        if len(arguments) < value_count:
            raise LidrecError(f"{flag} needs a value.")
        values = [arguments.pop(0) for _ in range(value_count)]
        if is_named_option:
            options[flag[2:].replace("-", "_")] = values[0]
        else:
            flags += [flag, *values]
    for name, minimum in _MINIMUM_BY_INTEGER_OPTION.items():
        if name in options and not (
            re.fullmatch("[0-9]{1,9}", options[name]) and int(options[name]) >= minimum
        ):
            raise LidrecError(
                f"--{name.replace('_', '-')} takes an integer of at least {minimum}, not {options[name]!r}."
            )
    return options, flags


def parse_request(arguments: Sequence[str]) -> JobArrayRequest:
    """Parse a launcher's command line. Options may precede or follow the job range."""
    remaining = list(arguments)
    options, flags = pop_leading_options(remaining)
    variable = ""
    jobs = range(1, 2)
    if remaining and (match := _JOB_RANGE_PATTERN.fullmatch(remaining[0])):
        variable = match["variable"]
        jobs = range(int(match["first"]), int(match["last"] or match["first"]) + 1)
        if not 0 < len(jobs) <= _MAX_JOB_COUNT or jobs[0] < 1:
            raise LidrecError(
                f"{remaining[0]}: the range must start at 1 or more, and hold 1 to {_MAX_JOB_COUNT:,} jobs."
            )
        del remaining[0]
        later_options, later_flags = pop_leading_options(remaining)
        options |= later_options
        flags += later_flags
    if len(remaining) < 2:
        raise LidrecError("A log file and a command are required. --help gives an example.")
    log, *command = remaining
    if len(jobs) > 1 and variable not in log:
        raise LidrecError(f"{log}: all jobs would share this log. Put {variable} in its name.")
    return JobArrayRequest(log, command, jobs, variable, options, flags)


def _describe_exit_code(exit_code: int) -> str:
    """Describe a failure, given bash's exit code or Python's, which is negative for a signal."""
    signal_number = -exit_code if exit_code < 0 else exit_code - SIGNAL_EXIT_CODE_BASE
    if signal_number not in signal.Signals:
        return f"failed with exit code {exit_code}"
    hint = " (out of memory?)" if signal_number == signal.SIGKILL else ""
    return f"was killed by {signal.Signals(signal_number).name}{hint}"


def _format_log_tail(path: str) -> str:
    try:
        with open(path, "rb") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - _LOG_TAIL_BYTE_COUNT))
            lines = file.read().decode(errors="replace").splitlines()[-_LOG_TAIL_LINE_COUNT:]
    except OSError:
        return ""
    return "".join(f"\n  | {line}" for line in lines)


class JobFailedError(LidrecError):
    """One job of an array failed. The message ends with the last lines of its log."""

    def __init__(self, request: JobArrayRequest, job: int, cause: str, scheduler_log_path: str = "") -> None:
        log_path = request.get_log_path(job)
        if tail := _format_log_tail(log_path):
            details = f"The log ends:{tail}"
        elif tail := _format_log_tail(scheduler_log_path):
            details = f"It wrote no log. {scheduler_log_path} ends:{tail}"
        else:
            details = "It wrote no log."
        super().__init__(f"{log_path}: job {job} {cause}. {details}")


class JobExitError(JobFailedError):
    """A job ended with a nonzero `exit_code`."""

    def __init__(self, request: JobArrayRequest, job: int, exit_code: int) -> None:
        super().__init__(request, job, _describe_exit_code(exit_code))
        self.exit_code = exit_code
