"""Job arrays on this machine."""

import os
import queue
import subprocess
import threading

from lidrec.launchers.request import JobArrayRequest, JobExitError, TickCallback
from lidrec.utils.threads import get_available_core_count

_TICK_INTERVAL_SECONDS = 0.5
_TERMINATION_TIMEOUT_SECONDS = 10


def run_locally(request: JobArrayRequest, on_tick: TickCallback) -> None:
    """Run the jobs in parallel, up to the number of cores. The first failure terminates the others."""
    thread_count = int(request.options.get("num_threads", 1))
    default_running_count = max(1, get_available_core_count() // thread_count)
    max_running_count = int(request.options.get("max_jobs_run", default_running_count))
    script = f'job=$1\n{request.format_script()}exit "$status"'
    environment = os.environ | {"LIDREC_THREADS": str(thread_count)}
    environment |= {name: str(descriptor) for name, descriptor in request.inherited_descriptors.items()}
    pending_jobs = list(reversed(request.jobs))
    process_by_job: dict[int, subprocess.Popen[bytes]] = {}
    finished_jobs: queue.SimpleQueue[int] = queue.SimpleQueue()

    def wait_for_job(job: int) -> None:
        process_by_job[job].wait()
        finished_jobs.put(job)

    request.prepare_logs()
    try:
        while pending_jobs or process_by_job:
            while pending_jobs and len(process_by_job) < max_running_count:
                job = pending_jobs.pop()
                process_by_job[job] = subprocess.Popen(
                    ["bash", "-c", script, "job", str(job)],
                    stdin=subprocess.DEVNULL,
                    env=environment,
                    pass_fds=list(request.inherited_descriptors.values()),
                )
                threading.Thread(target=wait_for_job, args=(job,), daemon=True).start()
            try:
                job = finished_jobs.get(timeout=_TICK_INTERVAL_SECONDS)
            except queue.Empty:
                on_tick()
                continue
            if exit_code := process_by_job.pop(job).returncode:
                raise JobExitError(request, job, exit_code)
    finally:
        for process in process_by_job.values():
            process.terminate()
        for process in process_by_job.values():
            try:
                process.wait(_TERMINATION_TIMEOUT_SECONDS)
            except subprocess.TimeoutExpired:
                process.kill()
