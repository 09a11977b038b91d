"""Splits a step's tasks into jobs, and runs them through the launcher."""

import errno
import math
import os
import shlex
import shutil
from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from pathlib import Path

from lidrec.config.recipe import RecipeConfig
from lidrec.errors import LidrecError
from lidrec.jobs.driver_call import DriverCall
from lidrec.jobs.iterative_training import Checkpoints, TrainingPlan
from lidrec.jobs.job_spec import DISK_FULL_EXIT_CODE, JobSpec, JobTask, TrainingPhase
from lidrec.jobs.manifest import END_PART, SHARD_PART_PREFIX
from lidrec.jobs.memory_request import CorpusSize, compute_memory_request
from lidrec.jobs.pending_output import PendingOutput
from lidrec.jobs.shards import assign_shards_to_jobs
from lidrec.launchers import fork_client
from lidrec.launchers.fork_connection import SERVER_ARGUMENTS, ForkServerConnection
from lidrec.launchers.local import run_locally
from lidrec.launchers.request import JobArrayRequest, JobExitError, JobFailedError
from lidrec.launchers.selection import Launcher
from lidrec.utils.console import Console, ProgressEstimator
from lidrec.utils.files import generate_unique_id, wait_until, write_text_atomic
from lidrec.utils.threads import get_available_core_count

JOB_STATE_DIR = Path("exp/.jobs")
JOB_SPECS_DIR = JOB_STATE_DIR / "specs"

type WeightedTask = tuple[JobTask, float]  # with its audio duration in seconds


class StepRejectedError(LidrecError):
    """A step rejected its input or its settings."""


@dataclass
class Dispatcher:
    config: RecipeConfig
    launcher: Launcher
    recipe_dir: Path
    python: str
    console: Console
    corpus_size: CorpusSize = field(default_factory=CorpusSize)  # empty until stage 0 has run
    _fork_server: ForkServerConnection | None = None

    @property
    def _file_timeout_seconds(self) -> float:
        return 0 if self.launcher.is_local else self.config.cluster.file_wait

    def run_tasks(self, call: DriverCall, weighted_tasks: list[WeightedTask]) -> None:
        """Run the tasks in one job (`step`), in a job array (`map`), or by iterations (`iterate`)."""
        for log_path in call.log_dir.glob(f"{call.script.stem}.*.log"):
            log_path.unlink()
        if call.driver == "iterate":
            for task, _ in weighted_tasks:
                self._run_training(call, task)
            return
        part_names_by_dir: dict[str, set[str]] = {}
        for task, _ in weighted_tasks:
            for shard in task.shards or ():
                part_names_by_dir.setdefault(task.pending_dir, set()).add(SHARD_PART_PREFIX + shard)
        estimator = ProgressEstimator("shards")

        def format_progress() -> str:
            completed_count = sum(
                len(part_names.intersection(PendingOutput(Path(directory)).list_part_names()))
                for directory, part_names in part_names_by_dir.items()
            )
            return estimator.format_progress(completed_count, sum(map(len, part_names_by_dir.values())))

        jobs = self._assign_tasks(weighted_tasks, is_parallel=call.driver == "map")
        self._launch_jobs(call, jobs, "", format_progress if part_names_by_dir else None)

    def wait_for_output(self, call: DriverCall, is_complete: Callable[[], object]) -> None:
        """Wait for files that finished jobs wrote on other hosts."""
        if not wait_until(is_complete, self._file_timeout_seconds):
            raise LidrecError(
                f"{call.log_dir}: the jobs of {call.script.name} ended, but their output is incomplete. "
                "Read these logs; on a slow shared file system, raise --cluster.file-wait."
            )

    def close(self) -> None:
        if self._fork_server:
            self._fork_server.close()

    def _assign_tasks(self, weighted_tasks: list[WeightedTask], is_parallel: bool) -> list[list[JobTask]]:
        """Return each job's tasks, balanced by audio duration. A job gets at most one task per set."""
        durations = [duration for _, duration in weighted_tasks]
        jobs = []
        for indices in assign_shards_to_jobs(durations, self._get_job_count(durations) if is_parallel else 1):
            task_by_pending_dir: dict[str, JobTask] = {}
            for index in indices:
                task = weighted_tasks[index][0]
                if earlier_task := task_by_pending_dir.get(task.pending_dir):
                    task = replace(task, shards=(earlier_task.shards or []) + (task.shards or []))
                task_by_pending_dir[task.pending_dir] = task
            jobs.append(list(task_by_pending_dir.values()))
        return jobs

    def _get_job_count(self, durations: Collection[float]) -> int:
        if self.config.nj:
            return self.config.nj
        if self.launcher.is_local:
            return get_available_core_count()
        cluster = self.config.cluster
        return max(1, min(cluster.max_jobs, math.ceil(sum(durations) / 60 / cluster.job_minutes)))

    def _run_training(self, call: DriverCall, task: JobTask) -> None:
        pending = PendingOutput(Path(task.pending_dir))
        checkpoints = Checkpoints(pending.directory)
        if checkpoints.read_plan() is None:
            self._launch_jobs(call, [[replace(task, phase=TrainingPhase.INITIALIZE)]])
            self.wait_for_output(
                call, lambda: checkpoints.read_plan() or END_PART in pending.list_part_names()
            )
        if (plan := checkpoints.read_plan()) is None:  # the first job did all the training
            return
        estimator = ProgressEstimator("iterations")
        for iteration in range(checkpoints.find_latest_iteration(), plan.iteration_count):
            self._run_iteration(call, replace(task, iteration=iteration), checkpoints, plan, estimator)

    def _run_iteration(
        self,
        call: DriverCall,
        task: JobTask,
        checkpoints: Checkpoints,
        plan: TrainingPlan,
        estimator: ProgressEstimator,
    ) -> None:
        iteration = task.iteration
        durations = plan.duration_by_shard

        def format_progress() -> str:
            return estimator.format_progress(iteration, plan.iteration_count)

        weighted_tasks = [
            (replace(task, phase=TrainingPhase.ACCUMULATE, shards=[shard]), durations[shard])
            for shard in checkpoints.find_missing_shards(iteration, durations)
        ]
        jobs = self._assign_tasks(weighted_tasks, is_parallel=True)
        self._launch_jobs(call, jobs, f"acc{iteration + 1}.", format_progress)
        self.wait_for_output(call, lambda: not checkpoints.find_missing_shards(iteration, durations))
        update_task = replace(task, phase=TrainingPhase.UPDATE)
        self._launch_jobs(call, [[update_task]], f"update{iteration + 1}.", format_progress)
        if iteration + 1 < plan.iteration_count:
            self.wait_for_output(call, lambda: checkpoints.find_latest_iteration() > iteration)
            checkpoints.remove_iteration(iteration)

    def _get_resources(self, call: DriverCall, job_count: int) -> dict[str, str]:
        """Return the launcher options of each job."""
        cluster = self.config.cluster
        is_multithreaded = "threads" in call.options or (call.driver == "iterate" and job_count == 1)
        if self.launcher.is_local or "here" in call.options:
            core_count = get_available_core_count()
            if self.config.nj and "here" not in call.options:
                core_count = self.config.nj
            thread_count = max(1, core_count // job_count) if is_multithreaded else 1
            return {"num_threads": str(thread_count), "max_jobs_run": str(job_count)}
        resources = {"mem": compute_memory_request(call.options, self.corpus_size)}
        if is_multithreaded:
            resources["num_threads"] = str(cluster.threads)
        if "time" in call.options:
            resources["time"] = call.options["time"]
        if "gpu" in call.options and cluster.gpu:
            resources["gpu"] = call.options.get("num-gpus", "1")
        if self.launcher.kind != "site":
            resources |= {"retries": str(cluster.retries), "file_wait": str(cluster.file_wait)}
        return resources

    def _format_job_script(self, python_arguments: list[str], thread_count: str | None = None) -> str:
        """Return bash code that runs Python in the recipe's environment. Site launchers pass only PATH."""
        variables = {"LIDREC_FILE_WAIT": str(self._file_timeout_seconds)}
        if thread_count:
            variables["LIDREC_THREADS"] = thread_count
        if "NUMBA_CACHE_DIR" in os.environ or not os.access(self.recipe_dir / "steps", os.W_OK):
            default_cache_dir = str(JOB_STATE_DIR.absolute() / "numba")
            variables["NUMBA_CACHE_DIR"] = os.environ.get("NUMBA_CACHE_DIR", default_cache_dir)
        return (
            f"cd {shlex.quote(os.getcwd())} || exit 1\n"
            f". {shlex.quote(str(self.recipe_dir / 'path.sh'))}\n"
            f"export {shlex.join(f'{name}={value}' for name, value in variables.items())}\n"
            f"exec {shlex.join([self.python, '-u', *python_arguments])}"
        )

    def _get_fork_server_descriptor(self) -> int:
        """Return the socket of the fork server that run.sh inherited, or of one that starts on first use."""
        if inherited_descriptor := os.environ.get(fork_client.SOCKET_ENV_VAR):
            return int(inherited_descriptor)
        if self._fork_server is None:
            self._fork_server = ForkServerConnection(
                ["bash", "-c", self._format_job_script(SERVER_ARGUMENTS)]
            )
        return self._fork_server.descriptor

    def _create_request(
        self, call: DriverCall, specs_dir: Path, job_count: int, label: str
    ) -> JobArrayRequest:
        resources = self._get_resources(call, job_count)
        is_forked = self.launcher.kind == "local" or "here" in call.options
        # The recipe's own launchers set LIDREC_THREADS themselves, since --cmd may override the count.
        is_site_job = self.launcher.kind == "site" and not is_forked
        thread_count = resources.get("num_threads", "1") if is_site_job else None
        python_arguments = [*(fork_client.PYTHON_ARGUMENTS if is_forked else []), str(call.script)]
        script = self._format_job_script(python_arguments, thread_count)
        write_text_atomic(specs_dir / "job.sh", f'{script} "--job={specs_dir}/$1"\n')
        log_pattern = str(call.log_dir / f"{call.script.stem}.{label}JOB.log")
        command = ["bash", f"{specs_dir}/job.sh", "JOB"]
        request = JobArrayRequest(log_pattern, command, range(1, job_count + 1), "JOB", resources)
        if is_forked:
            descriptors = {fork_client.SOCKET_ENV_VAR: self._get_fork_server_descriptor()}
            request = replace(request, inherited_descriptors=descriptors)
        return request

    def _launch_jobs(
        self,
        call: DriverCall,
        jobs: list[list[JobTask]],
        label: str = "",
        format_progress: Callable[[], str] | None = None,
    ) -> None:
        if not jobs:
            return
        specs_dir = JOB_SPECS_DIR / generate_unique_id()
        specs = [JobSpec(specs_dir / str(job_number)) for job_number in range(1, len(jobs) + 1)]
        for spec, tasks in zip(specs, jobs, strict=True):
            spec.write_tasks(tasks)
        request = self._create_request(call, specs_dir, len(jobs), label)
        monitor = _JobMonitor(self.console, call.script.stem, specs, format_progress)
        run_jobs = run_locally if "here" in call.options else self.launcher.run
        try:
            run_jobs(request, monitor.update_console)
        except JobFailedError as error:
            for job_number, spec in enumerate(specs, 1):
                log_reference = f"(Log: {request.get_log_path(job_number)})"
                if message := spec.read_report("rejection"):
                    raise StepRejectedError(f"{message} {log_reference}") from None
                if message := spec.read_report("error"):
                    raise LidrecError(f"{message} {log_reference}") from None
            # On a full disk, a job cannot write its report. If it cannot create its log, it does not start.
            is_report_lost = isinstance(error, JobExitError) and error.exit_code == DISK_FULL_EXIT_CODE
            if is_report_lost or not shutil.disk_usage(specs_dir).free:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), os.getcwd()) from None
            raise
        finally:
            monitor.flush_messages()
            shutil.rmtree(specs_dir, ignore_errors=True)


class _JobMonitor:
    """Relays the messages and the progress of a job array to the console."""

    def __init__(
        self,
        console: Console,
        step_name: str,
        specs: list[JobSpec],
        format_progress: Callable[[], str] | None,
    ) -> None:
        self._console = console
        self._step_name = step_name
        self._specs = specs
        self._format_progress = format_progress or self._format_reported_progress
        self._estimator = ProgressEstimator()
        self._printed_lengths = dict.fromkeys(specs, 0)

    def update_console(self) -> None:
        self._print_new_messages(self._specs[0])  # the other jobs' messages follow at the end, in job order
        self._console.show_progress(f"{self._step_name}: {self._format_progress()}")

    def flush_messages(self) -> None:
        for spec in self._specs:
            self._print_new_messages(spec)
        self._console.clear_progress()

    def _print_new_messages(self, spec: JobSpec) -> None:
        messages = spec.read_report("messages")
        length = messages.rfind("\n") + 1
        if length > self._printed_lengths[spec]:
            self._console.write_line(messages[self._printed_lengths[spec] : length - 1])
            self._printed_lengths[spec] = length

    def _format_reported_progress(self) -> str:
        match self._specs[0].read_report("progress").split():
            case [completed_count, total_count]:
                return self._estimator.format_progress(int(completed_count), int(total_count))
        return self._estimator.format_elapsed_time()
