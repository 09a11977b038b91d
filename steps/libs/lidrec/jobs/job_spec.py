"""The files through which the dispatcher instructs a job, and the job reports back."""

import enum
import json
import os
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Literal

from lidrec.config.cluster import ClusterConfig
from lidrec.errors import LidrecError
from lidrec.utils.files import is_visible, wait_until, write_text_atomic

# messages: console lines. progress: `COMPLETED TOTAL`. rejection: an input error. error: a system error.
type ReportKind = Literal["messages", "progress", "rejection", "error"]

DISK_FULL_EXIT_CODE = os.EX_IOERR  # of a job that has no space to write its report


class TrainingPhase(enum.StrEnum):
    """The part of iterative training that a job performs."""

    ALL = "all"
    INITIALIZE = "initialize"
    ACCUMULATE = "accumulate"
    UPDATE = "update"


@dataclass(frozen=True)
class JobTask:
    """One call of a step's main()."""

    arguments: list[str]
    pending_dir: str
    set_name: str = ""
    declared_options: list[str] = field(default_factory=list)  # those in the cache key
    previous_output_dir: str = ""
    changed_options: list[str] = field(default_factory=list)  # since the previous output
    shards: list[str] | None = None  # None: all
    phase: str = TrainingPhase.ALL
    iteration: int = 0


class JobSpec:
    """A job's task list at `path`, with its reports in `path.KIND`. Deleting the file revokes the job."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def write_tasks(self, tasks: list[JobTask]) -> None:
        write_text_atomic(self.path, json.dumps([asdict(task) for task in tasks]))

    def read_tasks(self) -> list[JobTask]:
        wait_until(lambda: is_visible(self.path) or not is_visible(self.path.parent), ClusterConfig.file_wait)
        self.check_active()
        return [JobTask(**fields) for fields in json.loads(self.path.read_bytes())]

    def check_active(self) -> None:
        """Stop a job that has outlived its run, before it writes among the next run's files."""
        if not self.path.exists():
            raise LidrecError(f"{self.path}: the run that started this job has ended. Use run.sh.")

    def write_report(self, kind: ReportKind, text: str) -> None:
        """Append `text` to the messages, or replace any other kind of report."""
        with open(f"{self.path}.{kind}", "ab" if kind == "messages" else "wb") as file:
            file.write(os.fsencode(text))

    def read_report(self, kind: ReportKind) -> str:
        try:
            return Path(f"{self.path}.{kind}").read_text(encoding="utf-8", errors="replace")
        except FileNotFoundError:
            return ""
