"""Job arrays on a cluster: the logic that is common to all schedulers.

A scheduler's exit status does not prove that every task ran. Each task therefore writes its exit code to a
file, and the scheduler is queried about the tasks that have not written one.
"""

import contextlib
import logging
import os
import re
import shlex
import shutil
import time
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from lidrec.config.cluster import ClusterConfig
from lidrec.errors import LidrecError
from lidrec.launchers.queue_config import build_submit_command
from lidrec.launchers.request import (
    SIGNAL_EXIT_CODE_BASE,
    JobArrayRequest,
    JobExitError,
    JobFailedError,
    TickCallback,
)
from lidrec.launchers.scheduler import ArraySpec, Scheduler, SchedulerCommandError, TaskState, TaskStatus
from lidrec.launchers.sge import GridEngine
from lidrec.launchers.slurm import Slurm
from lidrec.utils.console import format_duration
from lidrec.utils.files import generate_unique_id, list_directory, wait_until, write_text_atomic

logger = logging.getLogger(__name__)

SCHEDULERS: dict[str, Scheduler] = {"slurm": Slurm(), "sge": GridEngine()}
_SCHEDULER_TIMEOUT_SECONDS = 900  # for which the scheduler's commands may keep failing
_BLOCKED_TIMEOUT_SECONDS = 600
_CANCELLATION_TIMEOUT_SECONDS = 120
_FIRST_DIAGNOSIS_SECONDS = 15  # of a wait in which no task runs
_FIRST_REPORT_SECONDS = 60
_MAX_REPORT_INTERVAL_SECONDS = 1800
_QUEUED_STATES = (TaskState.PENDING, TaskState.BLOCKED)


@dataclass
class _SubmittedArray:
    id: str
    job_by_task_index: dict[int, int]  # the tasks that have not finished
    end_time_by_task_index: dict[int, float] = field(default_factory=dict)  # ended, but without an exit code


@dataclass
class _QueueWait:
    """A period in which tasks are queued and none runs. Times are those of time.monotonic."""

    start_time: float
    next_diagnosis_seconds: float
    blocked_start_time: float | None = None


class _Submission:
    """The arrays that run one request. `record_dir` is as in `run_on_cluster`."""

    def __init__(
        self, scheduler: Scheduler, request: JobArrayRequest, conf_dir: Path, record_dir: Path | None
    ) -> None:
        self._scheduler = scheduler
        self._request = request
        options = dict(request.options)
        conf_path = Path(options.pop("config", conf_dir / f"{scheduler.name}.conf"))
        self._max_running_count = int(options.pop("max_jobs_run", 0))
        self._max_retry_count = int(options.pop("retries", ClusterConfig.retries))
        try:
            self._file_timeout_seconds = float(options.pop("file_wait", ClusterConfig.file_wait))
        except ValueError:
            raise LidrecError("--file-wait takes a number of seconds.") from None
        self._submit_command = build_submit_command(conf_path, options) + request.flags
        log_stem = re.sub(r"\W", "_", Path(request.log).name.split(".")[0], flags=re.ASCII)
        self._name = f"lid.{log_stem[:40]}.{generate_unique_id()}"
        self._record_path = record_dir / self._name if record_dir else None
        self._state_dir = Path(request.get_log_path(request.jobs[0])).parent / "q" / self._name
        self._scheduler_log_path = str(self._state_dir / "scheduler.log")
        self._unsubmitted_jobs = list(request.jobs)
        self._active_arrays: list[_SubmittedArray] = []
        self._array_ids: list[str] = []
        self._attempt_counts: Counter[int] = Counter()
        self._wait: _QueueWait | None = None

    def run_jobs(self, on_tick: TickCallback) -> None:
        max_array_size = self._scheduler.get_max_array_size()
        self._request.prepare_logs()
        self._write_record()
        start_time = query_time = response_time = time.monotonic()
        while self._unsubmitted_jobs or self._active_arrays:
            # The scheduler limits running tasks per array, so the parts of a split array run sequentially.
            while self._unsubmitted_jobs and not (self._max_running_count and self._active_arrays):
                self._submit_array(self._unsubmitted_jobs[:max_array_size])
                del self._unsubmitted_jobs[:max_array_size]
            # Both polling intervals grow with the elapsed time, to spare the file system and the scheduler.
            elapsed_seconds = time.monotonic() - start_time
            time.sleep(min(0.05 + elapsed_seconds / 50, 2))
            has_killed_job = self._collect_exit_codes()
            query_interval = 0.3 if has_killed_job else min(1 + elapsed_seconds / 10, 30)
            if self._active_arrays and time.monotonic() - query_time > query_interval:
                query_time = time.monotonic()
                try:
                    self._check_arrays()
                    response_time = query_time
                except SchedulerCommandError:
                    if query_time - response_time > _SCHEDULER_TIMEOUT_SECONDS:
                        raise
            on_tick()
        shutil.rmtree(self._state_dir, ignore_errors=True)
        self._remove_record()

    def cancel_jobs(self) -> None:
        """Cancel what was submitted. The record stays, so that the next run verifies the cancellation."""
        if not self._attempt_counts:
            self._remove_record()
            return
        with contextlib.suppress(SchedulerCommandError):
            self._scheduler.cancel_arrays(self._name, self._array_ids)

    def _write_record(self) -> None:
        if self._record_path:
            write_text_atomic(self._record_path, " ".join([self._scheduler.name, *self._array_ids]))

    def _remove_record(self) -> None:
        if self._record_path:
            self._record_path.unlink(missing_ok=True)

    def _submit_array(self, jobs: list[int]) -> None:
        self._attempt_counts.update(jobs)
        script_path = self._state_dir / f"{generate_unique_id()}.sh"
        exit_code_path = shlex.quote(f"{self._state_dir}/") + '"$job"'
        write_text_atomic(
            script_path,
            f"""#!/bin/bash
cd {shlex.quote(os.getcwd())} || exit 1
export PATH={shlex.quote(os.environ["PATH"])} LIDREC_THREADS={self._request.options.get("num_threads", 1)}
jobs=(- {" ".join(map(str, jobs))})
job=${{jobs[${self._scheduler.task_index_variable}]}}
{self._request.format_script()}
echo "$status" >{exit_code_path}.new && mv {exit_code_path}.new {exit_code_path}
exit $((status > 0)) # Grid Engine would rerun a task that exits 99, and hold one that exits 100
""",
        )
        spec = ArraySpec(
            submit_command=self._submit_command,
            name=self._name,
            task_count=len(jobs),
            max_running_count=self._max_running_count,
            log_path=self._scheduler_log_path,
            script_path=str(script_path),
        )
        array_id = self._scheduler.submit_array(spec)
        self._array_ids.append(array_id)
        self._active_arrays.append(_SubmittedArray(array_id, dict(enumerate(jobs, 1))))
        self._write_record()

    def _read_exit_code(self, job: int) -> int | None:
        try:
            return int((self._state_dir / str(job)).read_text())
        except FileNotFoundError, ValueError:
            return None

    def _collect_exit_codes(self) -> bool:
        """Remove the successful jobs. Return whether a signal killed one, which the scheduler may explain."""
        file_names = set(list_directory(self._state_dir))
        has_killed_job = False
        for array in self._active_arrays:
            for task_index, job in list(array.job_by_task_index.items()):
                exit_code = self._read_exit_code(job) if str(job) in file_names else None
                if exit_code is None:
                    continue
                if exit_code == 0:
                    del array.job_by_task_index[task_index]
                    self._wait = None
                elif exit_code <= SIGNAL_EXIT_CODE_BASE:
                    raise JobExitError(self._request, job, exit_code)
                else:
                    has_killed_job = True
        self._active_arrays = [array for array in self._active_arrays if array.job_by_task_index]
        return has_killed_job

    def _check_arrays(self) -> None:
        """Query the scheduler, and act on the tasks that have ended or cannot start."""
        queued_tasks = []
        has_running_task = False
        for array in self._active_arrays:
            statuses = self._scheduler.query_tasks(array.id)
            for task_index, job in list(array.job_by_task_index.items()):
                status = statuses.get(task_index)
                if status and status.state in _QUEUED_STATES:
                    queued_tasks.append((array.id, job, status))
                elif status and status.state is TaskState.RUNNING:
                    has_running_task = True
                else:
                    self._handle_inactive_task(array, task_index, status)
                    continue
                array.end_time_by_task_index.pop(task_index, None)
        if queued_tasks and not has_running_task:
            self._check_wait(*queued_tasks[0])
        else:
            self._wait = None

    def _check_wait(self, array_id: str, job: int, status: TaskStatus) -> None:
        """Report why the queued `job` waits, or raise JobFailedError if it will never start."""
        now = time.monotonic()
        wait = self._wait = self._wait or _QueueWait(now, _FIRST_DIAGNOSIS_SECONDS)
        if status.state is not TaskState.BLOCKED:
            wait.blocked_start_time = None
        elif wait.blocked_start_time is None:
            wait.blocked_start_time = now
        elif now - wait.blocked_start_time > _BLOCKED_TIMEOUT_SECONDS:
            raise JobFailedError(self._request, job, self._describe_status(status))
        wait_seconds = now - wait.start_time
        if wait_seconds < wait.next_diagnosis_seconds:
            return
        wait.next_diagnosis_seconds = min(
            4 * wait.next_diagnosis_seconds, wait_seconds + _MAX_REPORT_INTERVAL_SECONDS
        )
        with contextlib.suppress(LidrecError):  # a site may withhold the diagnostic commands from users
            status = self._scheduler.diagnose_wait(array_id, self._submit_command) or status
        if status.state is TaskState.UNSCHEDULABLE:
            raise JobFailedError(self._request, job, self._describe_status(status))
        if wait_seconds >= _FIRST_REPORT_SECONDS:
            logger.info(
                "  %s has been queued for %s: %s", self._name, format_duration(wait_seconds), status.reason
            )

    def _handle_inactive_task(
        self, array: _SubmittedArray, task_index: int, status: TaskStatus | None
    ) -> None:
        """Wait for the task's exit code, resubmit it, or raise JobFailedError. `status` None: unlisted."""
        job = array.job_by_task_index[task_index]
        exit_code = self._read_exit_code(job)
        if exit_code is not None and exit_code <= SIGNAL_EXIT_CODE_BASE:
            return  # it has just ended; see _collect_exit_codes
        status = status or self._scheduler.query_accounting(array.id, task_index)
        if status is None or status.state in (TaskState.COMPLETED, TaskState.FAILED):
            if exit_code is not None:
                raise JobExitError(self._request, job, exit_code)
            # Its exit code or its accounting record may not be visible on this host yet.
            now = time.monotonic()
            if now - array.end_time_by_task_index.setdefault(task_index, now) < self._file_timeout_seconds:
                return
        log_path = self._request.get_log_path(job)
        if status is None:
            has_started = os.path.exists(log_path)
            status = TaskStatus(TaskState.LOST if has_started else TaskState.CANCELLED, "it left the queue")
        cause = self._describe_status(status)
        if status.state is not TaskState.LOST:
            raise JobFailedError(self._request, job, cause, self._scheduler_log_path)
        if self._attempt_counts[job] > self._max_retry_count:
            raise JobFailedError(self._request, job, f"{cause}, at attempt {self._attempt_counts[job]}")
        logger.info("%s: job %d %s. Resubmitting it.", log_path, job, cause)
        self._scheduler.cancel_task(array.id, task_index)
        (self._state_dir / str(job)).unlink(missing_ok=True)
        del array.job_by_task_index[task_index]
        self._unsubmitted_jobs.append(job)

    def _describe_status(self, status: TaskStatus) -> str:
        return f"{status.state.value.format(name=self._scheduler.name)} [{status.reason}]"


def run_on_cluster(
    scheduler: Scheduler,
    request: JobArrayRequest,
    on_tick: TickCallback,
    conf_dir: Path,
    record_dir: Path | None = None,
) -> None:
    """Run the jobs of `request`. The first failure, or an interrupt, cancels the others.

    Args:
        conf_dir: the directory of the scheduler's default conf file.
        record_dir: where to record the submission for `cancel_orphaned_jobs`, until it has succeeded.
    """
    submission = _Submission(scheduler, request, conf_dir, record_dir)
    try:
        submission.run_jobs(on_tick)
    except BaseException:
        submission.cancel_jobs()
        raise


def _cancel_recorded_submission(record_path: Path) -> None:
    name = record_path.name
    scheduler_name, *array_ids = record_path.read_text().split()
    scheduler = SCHEDULERS[scheduler_name]
    if scheduler.has_active_tasks(name, array_ids):
        logger.info("Cancelling %s, which an earlier run left in the queue.", name)
        scheduler.cancel_arrays(name, array_ids)
        wait_until(lambda: not scheduler.has_active_tasks(name, array_ids), _CANCELLATION_TIMEOUT_SECONDS)


def cancel_orphaned_jobs(record_dir: Path) -> None:
    """Cancel the jobs that earlier runs recorded in `record_dir`, and wait until they have left the queue."""
    for name in list_directory(record_dir):
        try:
            _cancel_recorded_submission(record_dir / name)
        except LidrecError as error:
            # Continuing is safe: a step's job whose spec was removed stops before it publishes any output.
            logger.warning("Could not cancel %s, which an earlier run submitted. %s", name, error)
        (record_dir / name).unlink()
