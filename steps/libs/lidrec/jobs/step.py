"""The step API: `run` parses a script's command line and calls its main() with a `Job`."""

import contextlib
import errno
import functools
import gc
import json
import logging
import os
import shlex
import shutil
import sys
import time
import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from lidrec.config.option_parser import is_help_requested
from lidrec.config.options import list_options
from lidrec.errors import LidrecError
from lidrec.jobs.declared_settings import restrict_config
from lidrec.jobs.iterative_training import Checkpoints, IterativeTrainer, train_in_process
from lidrec.jobs.job_spec import DISK_FULL_EXIT_CODE, JobSpec, JobTask, TrainingPhase
from lidrec.jobs.manifest import END_PART, SHARD_PART_PREFIX
from lidrec.jobs.pending_output import PendingOutput
from lidrec.jobs.protected_inputs import ProtectedInputs, list_input_paths
from lidrec.jobs.shards import merge_shard_tables, read_shards
from lidrec.jobs.staging import create_staging_dir, publish_staged_files
from lidrec.jobs.step_arguments import StepArguments, StepCommandLine
from lidrec.utils.error_reporting import exit_on_error, format_error
from lidrec.utils.files import compute_lines_digest, get_file_stamp, is_visible, wait_until, walk_files
from lidrec.utils.logging_setup import ConsoleHandler, configure_logging

_PROGRESS_INTERVAL_SECONDS = 0.5
_LOG_FORMAT = "%(asctime)s %(levelname)s %(name)s: %(message)s"


class PreviousOutput(NamedTuple):
    """A step's last committed output. It stays in place, with the user's edits, while the step reruns."""

    directory: Path
    changed_options: frozenset[str]  # the declared options that have changed since, such as "data.dev-share"


class Job:
    """The context of a step's main(). This class serves a standalone step, which does all the work itself.

    Attributes:
        settings: the recipe's config. Reading a setting that the step has not declared raises an error.
        out_dir: the output directory. Write only to the staging directories of `output` and `shards`.
        set_name: the set that the step processes.
        previous_output: None on the first run and for a standalone step.
    """

    def __init__(self, arguments: StepArguments, declared_settings: Sequence[str]) -> None:
        self.settings = restrict_config(arguments.config, declared_settings)
        self.out_dir = arguments.output_dir
        self.set_name = self.out_dir.name
        self.previous_output: PreviousOutput | None = None
        self._arguments = arguments
        self._declared_settings = declared_settings

    def report_progress(self, completed_count: int, total_count: int) -> None:
        """Report the progress of long work. Shards and iterations are counted without this call."""

    def add_file_dependencies(self, paths: Iterable[str | Path]) -> None:
        """Make the output stale when one of `paths` (audio, for example) changes, appears or disappears."""

    @contextlib.contextmanager
    def output(self) -> Iterator[Path]:
        """Provide a staging directory whose files become output if the block ends without an error."""
        with create_staging_dir(self.out_dir) as staging_dir:
            yield staging_dir
            publish_staged_files(staging_dir, self._protected_inputs)

    @contextlib.contextmanager
    def checkpoints(self) -> Iterator[Path]:
        """Provide a directory that is removed if the block ends without an error, and otherwise kept.

        The step gets the same directory again only if its inputs and settings are the same.
        """
        checkpoint_dir = self._get_checkpoint_dir()
        checkpoint_dir.mkdir(parents=True, exist_ok=True)
        yield checkpoint_dir
        shutil.rmtree(checkpoint_dir)

    def _get_checkpoint_dir(self) -> Path:
        arguments = self._arguments
        settings = list_options(arguments.config, self._declared_settings)
        paths = [*([str(path)] if path.is_file() else walk_files(path)) for path in arguments.input_paths]
        lines = [
            repr((arguments.inputs, sorted(arguments.keywords.items()))),
            *(f"{name}={option.value}" for name, option in settings.items()),
            *map(get_file_stamp, paths),
        ]
        return self.out_dir / f".checkpoints.{compute_lines_digest(lines)}"

    def shards(self) -> Iterator[tuple[str, Path]]:
        """Yield (shard, staging directory) for each of this job's shards of the first input."""
        input_dir = Path(self._arguments.inputs[0])
        shard_files = []
        for shard in read_shards(input_dir):
            with create_staging_dir(self.out_dir) as staging_dir:
                yield shard, staging_dir
                paths = publish_staged_files(staging_dir, self._protected_inputs)
            shard_files += [(shard, path.relative_to(self.out_dir), path) for path in paths]
        with self.output() as staging_dir:
            merge_shard_tables(shard_files, input_dir, staging_dir)

    def iterate(self, trainer: IterativeTrainer) -> bool:
        """Run this job's phase of training. Return True in the one job that has written the final model."""
        self._write_model(trainer, train_in_process(trainer, self.report_progress))
        return True

    def _write_model(self, trainer: IterativeTrainer, model: object) -> None:
        with self.output() as staging_dir:
            trainer.write_model(model, staging_dir)

    @functools.cached_property
    def _protected_inputs(self) -> ProtectedInputs:
        option_paths = list_input_paths(list_options(self._arguments.config).values())
        return ProtectedInputs([*map(str, self._arguments.input_paths), *option_paths])


class _ManagedJob(Job):
    """A step that run.sh started. It performs one task, and adds its files to the pending output."""

    def __init__(self, arguments: StepArguments, spec: JobSpec, task: JobTask) -> None:
        super().__init__(arguments, task.declared_options)
        self.set_name = task.set_name or self.set_name
        if task.previous_output_dir:
            self.previous_output = PreviousOutput(
                Path(task.previous_output_dir), frozenset(task.changed_options)
            )
        self._spec = spec
        self._task = task
        self._pending = PendingOutput(Path(task.pending_dir))
        self._output_count = 0
        self._shard_dependencies: dict[str, str] | None = None
        self._last_progress_time = 0.0
        self._is_output_complete = task.shards is None
        self._has_unread_shards = task.shards is not None

    def report_progress(self, completed_count: int, total_count: int) -> None:
        if time.monotonic() > self._last_progress_time + _PROGRESS_INTERVAL_SECONDS:
            self._last_progress_time = time.monotonic()
            self._spec.write_report("progress", f"{completed_count} {total_count}")

    def add_file_dependencies(self, paths: Iterable[str | Path]) -> None:
        work_dir_prefix = os.getcwd() + "/"
        stamps = {
            os.path.normpath(path).removeprefix(work_dir_prefix): get_file_stamp(path) for path in paths
        }
        if self._shard_dependencies is not None:
            self._shard_dependencies.update(stamps)
        elif stamps:
            digest = compute_lines_digest([json.dumps(stamps, sort_keys=True)])
            self._add_empty_part(f"dependencies.{digest}", stamps)

    @contextlib.contextmanager
    def output(self) -> Iterator[Path]:
        self._output_count += 1
        with self._build_part(f"output.{self._output_count}", {}) as staging_dir:
            yield staging_dir

    def _get_checkpoint_dir(self) -> Path:
        return self._pending.directory / "step_checkpoints"

    def shards(self) -> Iterator[tuple[str, Path]]:
        self._has_unread_shards = False
        shards = self._task.shards
        for shard in read_shards(self._arguments.inputs[0]) if shards is None else shards:
            if self._pending.read_part(SHARD_PART_PREFIX + shard):  # finished before a preemption
                continue
            self._shard_dependencies = {}
            with self._build_part(SHARD_PART_PREFIX + shard, self._shard_dependencies) as staging_dir:
                yield shard, staging_dir
            self._shard_dependencies = None

    def iterate(self, trainer: IterativeTrainer) -> bool:
        task = self._task
        checkpoints = Checkpoints(self._pending.directory, self._spec.check_active)
        is_distributed = trainer.iteration_count > 0 and not trainer.fits_in_one_job
        self._has_unread_shards = False
        self._is_output_complete = False
        match task.phase:
            case TrainingPhase.INITIALIZE if is_distributed:
                checkpoints.initialize_model(trainer)
            case TrainingPhase.ACCUMULATE:
                checkpoints.accumulate_shards(trainer, task.iteration, task.shards or [])
            case TrainingPhase.UPDATE:
                model = checkpoints.update_model(trainer, task.iteration)
                if task.iteration + 1 == trainer.iteration_count:
                    self._write_model(trainer, model)
                    self._is_output_complete = True
            case _:
                self._is_output_complete = super().iterate(trainer)
        return self._is_output_complete

    def finish_task(self) -> None:
        if self._has_unread_shards:
            raise LidrecError(f"{sys.argv[0]} does not call job.shards(). Run it with `step`, not `map`.")
        if self._is_output_complete:
            self._add_empty_part(END_PART, {})

    @contextlib.contextmanager
    def _build_part(self, part_name: str, dependencies: dict[str, str]) -> Iterator[Path]:
        with create_staging_dir(self.out_dir) as staging_dir:
            yield staging_dir
            self._spec.check_active()
            self._pending.add_part(part_name, staging_dir, dependencies)

    def _add_empty_part(self, part_name: str, dependencies: dict[str, str]) -> None:
        with self._build_part(part_name, dependencies):
            pass


def _call_main(main: Callable[..., None], job: Job, arguments: StepArguments) -> None:
    try:
        main(job, *arguments.inputs, **arguments.keywords)
    except OSError as error:
        if isinstance(job, _ManagedJob):
            traceback.print_exc()  # to the log
        error.filename = error.filename or str(job.out_dir)
        raise
    except MemoryError:
        traceback.print_exc()
        raise OSError(errno.ENOMEM, "the step ran out of memory", str(job.out_dir)) from None


def _run_task(main: Callable[..., None], command_line: StepCommandLine, spec: JobSpec, task: JobTask) -> None:
    print("#", shlex.join([sys.argv[0], *task.arguments]), flush=True)
    arguments = command_line.parse_arguments(task.arguments)
    wait_until(
        lambda: all(map(is_visible, arguments.input_paths)), float(os.environ.get("LIDREC_FILE_WAIT", 0))
    )
    job = _ManagedJob(arguments, spec, task)
    _call_main(main, job, arguments)
    job.finish_task()


def _run_job(main: Callable[..., None], command_line: StepCommandLine, spec: JobSpec) -> None:
    log_handler = logging.StreamHandler(sys.stdout)  # the launcher redirects it to the job's log
    log_handler.setFormatter(logging.Formatter(_LOG_FORMAT, "%H:%M:%S"))
    configure_logging(log_handler, ConsoleHandler(lambda line: spec.write_report("messages", f"{line}\n")))
    try:
        for task in spec.read_tasks():
            _run_task(main, command_line, spec, task)
    except (LidrecError, OSError) as error:
        try:
            spec.write_report("rejection" if isinstance(error, LidrecError) else "error", format_error(error))
        except OSError as report_error:
            if report_error.errno in (errno.ENOSPC, errno.EDQUOT):
                sys.exit(DISK_FULL_EXIT_CODE)
        raise


def run(main: Callable[..., None], settings: Sequence[str] = ()) -> None:
    """Run a step's `main`. `settings` is the script's SETTINGS: the groups and options that it reads."""
    command_line = StepCommandLine(main, settings)
    argv = sys.argv[1:]
    if is_help_requested(argv):
        print(command_line.format_help())
        return
    gc.freeze()  # keeps the imported modules out of every later garbage collection
    with exit_on_error():
        if len(argv) == 1 and argv[0].startswith("--job="):
            _run_job(main, command_line, JobSpec(Path(argv[0].removeprefix("--job="))))
        else:
            configure_logging(ConsoleHandler(functools.partial(print, flush=True)))
            arguments = command_line.parse_arguments(argv)
            _call_main(main, Job(arguments, settings), arguments)
