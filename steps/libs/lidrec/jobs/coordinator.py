"""The coprocess of utils/drivers.sh. It lives as long as run.sh, so a driver call starts no interpreter.

A request is a field count followed by the fields. A response is any number of NAME=VALUE fields followed
by `ok`. Each field ends with NUL. Any error ends the process, and run.sh with it.
"""

import contextlib
import os
import queue
import signal
import sys
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import BinaryIO

from lidrec.config.external import group_paths_by_name
from lidrec.config.option_parser import is_help_requested
from lidrec.config.options import list_options
from lidrec.errors import LidrecError
from lidrec.jobs.disk_estimate import check_disk_space
from lidrec.jobs.dispatch import JOB_STATE_DIR, Dispatcher
from lidrec.jobs.driver_call import parse_driver_call
from lidrec.jobs.environment import prepare_environment
from lidrec.jobs.memory_request import CorpusSize
from lidrec.jobs.run_options import RunOptions, format_recipe_help, parse_run_options
from lidrec.jobs.runner import SUBMITTED_JOBS_DIR, StepRunner
from lidrec.launchers.selection import Launcher
from lidrec.systems.registry import list_required_extras
from lidrec.utils.console import Console
from lidrec.utils.error_reporting import exit_on_error, install_interrupt_handlers
from lidrec.utils.locks import lock_work_dir
from lidrec.utils.logging_setup import ConsoleHandler, configure_logging
from lidrec.utils.processes import kill_descendants_on_error

type RequestQueue = queue.SimpleQueue[list[str]]


def _read_requests(requests: RequestQueue) -> None:
    """Queue the requests on standard input. Interrupt the main thread when the shell exits or is killed."""
    fields: list[bytes] = []
    partial_field = b""
    while chunk := os.read(0, 1 << 16):
        *complete_fields, partial_field = (partial_field + chunk).split(b"\0")
        fields += complete_fields
        while fields and len(fields) > (field_count := int(fields[0])):
            requests.put([os.fsdecode(field) for field in fields[1 : field_count + 1]])
            del fields[: field_count + 1]
    signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)


def _write_response(shell: BinaryIO, variables: Mapping[str, str]) -> None:
    fields = [*(f"{name}={value}" for name, value in variables.items()), "ok"]
    shell.write(b"".join(os.fsencode(field) + b"\0" for field in fields))
    shell.flush()


def _get_shell_variables(runner: StepRunner) -> dict[str, str]:
    """Return the values that `setting NAME` prints."""
    config = runner.options.config
    return {name: ",".join(option.texts) for name, option in list_options(config).items()} | {
        "work-dir": os.getcwd(),
        "data-dir": runner.data_dir,
        "python": runner.dispatcher.python,
        "stop-stage": str(runner.options.control.stop_stage),
        "dry-run": str(runner.options.control.dry_run).lower(),
        "feats-names": " ".join(group_paths_by_name(config.feats)),
        "embeddings-names": " ".join(group_paths_by_name(config.embeddings)),
        "test-sets": " ".join(config.get_test_set_names()),
    }


def _create_dispatcher(
    options: RunOptions, recipe_dir: Path, default_cmd: str, console: Console
) -> Dispatcher:
    """Check the launcher, prepare the Python environment, and enter the work directory."""
    config = options.config
    launcher = Launcher(config.cmd or default_cmd, recipe_dir, SUBMITTED_JOBS_DIR)
    if options.control.dry_run:
        python = sys.executable
        # This package's directory has no data/ or exp/, like a work directory that does not exist yet.
        os.chdir(options.work_dir if options.work_dir.is_dir() else Path(__file__).parent)
    else:
        python = prepare_environment(recipe_dir, list_required_extras(config), gpu=config.cluster.gpu)
        options.work_dir.mkdir(parents=True, exist_ok=True)
        os.chdir(options.work_dir)
    return Dispatcher(config, launcher, recipe_dir, python, console)


def _handle_request(runner: StepRunner, recipe_dir: Path, request: list[str]) -> None:
    options = runner.options
    match request:
        case ["stage", number, title]:
            runner.start_stage(int(number), title)
        case ["check_disk"]:
            if not options.control.dry_run:
                check_disk_space(options.config, options.control.stop_stage, Path(runner.data_dir))
        case ["measure_corpus"]:
            runner.dispatcher.corpus_size = CorpusSize.read(options.config, Path(runner.data_dir))
        case ["step" | "map" | "iterate" as driver, *arguments]:
            runner.run_step(parse_driver_call(driver, arguments, recipe_dir))
        case ["finish", last_stage, *result_paths]:
            if options.control.stage > int(last_stage):
                raise LidrecError(f"--stage {options.control.stage}: the last stage is {last_stage}.")
            runner.finish_run(result_paths)
        case _:
            raise LidrecError(f"{' '.join(request)}: wrong number of arguments. See utils/drivers.sh.")


def _serve_requests(runner: StepRunner, recipe_dir: Path, requests: RequestQueue, shell: BinaryIO) -> None:
    _write_response(shell, _get_shell_variables(runner))
    try:
        while True:
            request = requests.get()
            _handle_request(runner, recipe_dir, request)
            if request[0] == "finish":
                return
            _write_response(shell, {})
    except (LidrecError, OSError) as error:
        with contextlib.suppress(OSError):  # report the first error, even if the disk is full
            runner.handle_error(error)
        raise


def main(response_descriptor: str, script: str, default_cmd: str, *arguments: str) -> None:
    recipe_dir = Path(os.environ["LIDREC_RECIPE"])
    console = Console()
    configure_logging(ConsoleHandler(console.write_line))
    install_interrupt_handlers()
    with exit_on_error(), open(int(response_descriptor), "wb") as shell:
        requests: RequestQueue = queue.SimpleQueue()
        threading.Thread(target=_read_requests, args=(requests,), daemon=True).start()
        requests.get()  # the shell has duplicated the pipes, so this process may now exit
        if is_help_requested(arguments):
            print(format_recipe_help(Path(script), recipe_dir), flush=True)
            return
        options = parse_run_options(list(arguments), recipe_dir)
        dispatcher = _create_dispatcher(options, recipe_dir, default_cmd, console)
        runner = StepRunner(options, dispatcher)
        if not options.control.dry_run:
            lock_work_dir(JOB_STATE_DIR / "lock", os.getppid())
        with kill_descendants_on_error(), contextlib.closing(dispatcher):
            _serve_requests(runner, recipe_dir, requests, shell)


if __name__ == "__main__":
    main(*sys.argv[1:])
