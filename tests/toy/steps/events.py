"""Event recording and fault injection for the toy steps."""

import errno
import os
import signal
import subprocess
from pathlib import Path

from lidrec.errors import LidrecError
from lidrec.jobs.job_spec import JobSpec
from lidrec.utils.files import wait_until


def record_event(name):
    """Append `name` to the file `events`, then trigger the fault that the file `fault.NAME` names."""
    with open("events", "a") as file:
        print(name, file=file)
    fault_path = Path(f"fault.{name}")
    match fault_path.read_text() if fault_path.exists() else "":
        case "crash":
            raise ZeroDivisionError("a bug in the step")
        case "reject":
            raise LidrecError("numbers: invalid input.")
        case "disk_full":
            _raise_disk_full_error()
        case "disk_full_without_report":
            JobSpec.write_report = _raise_disk_full_error
            _raise_disk_full_error()
        case "crash_quoting_disk_full":
            raise RuntimeError(f"sox: /tmp: {os.strerror(errno.ENOSPC)}")
        case "sigkill":
            os.kill(os.getpid(), signal.SIGKILL)
        case "block":
            _wait_for_fault_removal(fault_path, os.getpid())
        case "spawn_worker":
            worker = subprocess.Popen(
                ["bash", "-c", "trap '' INT TERM; exec sleep 120"], start_new_session=True
            )
            _wait_for_fault_removal(fault_path, worker.pid)


def _raise_disk_full_error(*arguments):
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def _wait_for_fault_removal(fault_path, process_id):
    Path("blocked_pid.tmp").write_text(str(process_id))
    Path("blocked_pid.tmp").rename("blocked_pid")
    wait_until(lambda: not fault_path.exists(), 120)
