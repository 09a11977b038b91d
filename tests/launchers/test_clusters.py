"""The launchers, on a real Slurm and a real Grid Engine."""

import os
import re
import shutil
import signal
import subprocess
import sys

import pytest

from clusters import MAX_ARRAY_SIZE
from lidrec.launchers.scheduler import TaskState
from lidrec.launchers.sge import GridEngine
from lidrec.utils.files import wait_until
from toy_recipe import ROOT, SPECIAL_CHARACTERS, has_exited


@pytest.fixture
def directory(tmp_path):
    (tmp_path / SPECIAL_CHARACTERS).mkdir()
    return tmp_path / SPECIAL_CHARACTERS


def start_launcher(cluster, directory, *arguments):
    command = [sys.executable, ROOT / "utils" / f"{cluster.name}.py", "--file-wait", "3", *arguments]
    environment = os.environ | cluster.environment | {"PYTHONPATH": str(ROOT / "steps" / "libs")}
    return subprocess.Popen(command, cwd=directory, env=environment, stderr=subprocess.PIPE, text=True)


def wait_for_launcher(process):
    error_output = process.communicate(timeout=120)[1]
    assert "Traceback" not in error_output
    return process.returncode, error_output


def configure_cluster_run(toy, cluster):
    toy.environment["PATH"] = f"{cluster.directory / 'bin'}:{toy.environment['PATH']}"
    return "--cmd", f"{cluster.name}.py", "--cluster.file-wait", 3


def test_recipe_gives_the_local_results(cluster, toy, reference_toy):
    toy.run(*configure_cluster_run(toy, cluster), "--cluster.job-minutes", 150)
    assert toy.read_outputs() == reference_toy.read_outputs()
    # Train and test hold 400 minutes.
    assert len(list(toy.work_dir.glob("exp/log/squares/square.*.log"))) == 3
    assert not list(toy.work_dir.glob("exp/.jobs/submitted/*"))


def test_array_above_the_limit_is_split(cluster, directory):
    last_job = 3 + MAX_ARRAY_SIZE + 1
    arguments = ["--num-threads", "2", "--mem", "10M", "--time", "0:10:0", f"N=3:{last_job}", "log/a.N.log"]
    (directory / "job.sh").write_text('echo "it\'s $1 on $LIDREC_THREADS of ${SLURM_CPUS_PER_TASK:-$NSLOTS}"')
    assert wait_for_launcher(start_launcher(cluster, directory, *arguments, "bash", "job.sh", "N")) == (0, "")
    for job in range(3, last_job + 1):
        lines = (directory / "log" / f"a.{job}.log").read_text().splitlines()
        assert lines[0] == f"# bash job.sh {job}"
        assert lines[2] == f"it's {job} on 2 of 2"
        assert "exit code 0" in lines[-1]


def test_max_jobs_run_limits_concurrency(cluster, directory):
    exclusive_script = "mkdir busy && sleep 0.3 && rmdir busy"
    arguments = ["--max-jobs-run", "1", "JOB=1:3", "log/a.JOB.log", "bash", "-c", exclusive_script]
    assert wait_for_launcher(start_launcher(cluster, directory, *arguments)) == (0, "")


@pytest.mark.parametrize(
    ("final_command", "cause"),
    [
        ("exit 99", "failed with exit code 99"),  # Grid Engine would run it again
        ("exit 100", "failed with exit code 100"),  # and would hold this one
        ("kill -KILL $$", "was killed by SIGKILL"),
        ("kill -KILL $PPID $$", "was killed"),  # the task's own shell, so that no exit code is left
    ],
)
def test_failing_task_shows_its_log_and_cancels_the_rest(cluster, directory, final_command, cause):
    (directory / "job.sh").write_text(f'[ "$1" = 2 ] || exec sleep 100\necho final output\n{final_command}')
    exit_code, error_output = wait_for_launcher(
        start_launcher(cluster, directory, "JOB=1:2", "log/a.JOB.log", "bash", "job.sh", "JOB")
    )
    assert exit_code == 1
    assert error_output.startswith(f"log/a.2.log: job 2 {cause}") and "| final output" in error_output
    cluster.wait_for_condition(lambda: not cluster.list_jobs())


def test_cancelled_pending_task_fails(cluster, directory):
    process = start_launcher(cluster, directory, *cluster.hold_flags, "JOB=1:2", "log/a.JOB.log", "true")
    cluster.wait_for_condition(cluster.list_jobs)
    cluster.cancel_all_jobs()
    exit_code, error_output = wait_for_launcher(process)
    assert exit_code == 1 and "was cancelled" in error_output and "It wrote no log" in error_output


def test_log_directory_removed_while_pending_fails(cluster, directory):
    process = start_launcher(cluster, directory, *cluster.hold_flags, "JOB=1:2", "log/a.JOB.log", "true")
    cluster.wait_for_condition(cluster.list_jobs)
    shutil.rmtree(directory / "log")
    cluster.release_all_jobs()
    exit_code, error_output = wait_for_launcher(process)
    assert exit_code == 1 and re.match(r"log/a.[12].log: job [12] .*(cannot|could not) start", error_output)


def test_refused_submission_is_one_line(cluster, directory):
    queue = "-p" if cluster.name == "slurm" else "-q"
    exit_code, error_output = wait_for_launcher(
        start_launcher(cluster, directory, queue, "nowhere", "log/a.log", "true")
    )
    assert exit_code == 1 and error_output.count("\n") == 1 and re.search("partition|queue", error_output)


def test_sigint_cancels_submitted_jobs(cluster, toy):
    toy.inject_fault("square.train.1", "block")
    toy.run("--stop-stage", 0)
    process = toy.start(*configure_cluster_run(toy, cluster))
    job = toy.wait_for_blocked_step()
    os.killpg(process.pid, signal.SIGINT)
    assert "Interrupted" in process.communicate(timeout=60)[0] and process.returncode == 130
    assert wait_until(lambda: has_exited(job), 30)


def test_next_run_cancels_jobs_of_killed_run(cluster, toy, reference_toy):
    fault_path = toy.inject_fault("square.train.1", "block")
    toy.run("--stop-stage", 0)
    process = toy.start(*configure_cluster_run(toy, cluster))
    job = toy.wait_for_blocked_step()
    os.killpg(process.pid, signal.SIGKILL)
    process.communicate()
    assert cluster.list_jobs() and not has_exited(job)
    fault_path.write_text("")  # the blocked job stays blocked, and the next one passes
    assert "Cancelling lid.square." in toy.run("--cmd", "run.py")
    assert has_exited(job) and not cluster.list_jobs()
    assert toy.read_outputs() == reference_toy.read_outputs()


@pytest.mark.parametrize("retries", [1, 0])
def test_job_on_failed_node_is_resubmitted_up_to_retry_limit(slurm, directory, retries):
    script = 'echo "$SLURMD_NODENAME" >>nodes; [ "$(wc -l <nodes)" = 2 ] || exec sleep 100'
    process = start_launcher(slurm, directory, "--retries", str(retries), "log/a.log", "bash", "-c", script)
    nodes = directory / "nodes"
    slurm.wait_for_condition(lambda: nodes.exists() and nodes.read_text())
    node = nodes.read_text().strip()
    slurm.run_program("scontrol", "update", f"NodeName={node}", "State=down", "Reason=test")
    try:
        exit_code, error_output = wait_for_launcher(process)
    finally:
        slurm.run_program(
            "scontrol", "update", f"NodeName={node}", "State=resume", check=False
        )  # it may have resumed
    assert "lost to preemption or node failure [NODE_FAIL]" in error_output
    assert exit_code == 1 - retries and len(nodes.read_text().split()) == 1 + retries


def test_request_above_partition_limit_stops_with_reason(slurm, directory):
    exit_code, error_output = wait_for_launcher(
        start_launcher(slurm, directory, "--time", "99:00:00", "log/a.log", "true")
    )
    assert exit_code == 1 and "PartitionTimeLimit" in error_output


def test_time_limit_is_reported(sge, directory):
    exit_code, error_output = wait_for_launcher(
        start_launcher(sge, directory, "--time", "0:0:1", "--file-wait", "20", "a.log", "sleep", "100")
    )
    assert exit_code == 1 and "ran out of time" in error_output and "--time" in error_output


def test_slurm_jobs_are_unaffected_by_squeue_filters(slurm, directory, monkeypatch):
    monkeypatch.setenv("SQUEUE_PARTITION", "other")
    process = start_launcher(slurm, directory, "--file-wait=0", "a.log", "sleep", "2")
    assert wait_for_launcher(process) == (0, "")


def test_grid_engine_diagnosis_separates_unschedulable_from_waiting_jobs(sge, monkeypatch):
    monkeypatch.setenv("PATH", sge.environment["PATH"])

    def diagnose_request(*flags):
        command = ["qsub", *flags]
        array_id = sge.run_program(*command, "-terse", "-b", "y", "true").strip()
        return GridEngine().diagnose_wait(array_id, command)

    sge.run_program("qmod", "-d", "all.q")
    try:
        status = diagnose_request("-l", "mem_free=10M", "-pe", "smp", "4")
        assert status.state is TaskState.PENDING and "temporarily not available" in status.reason
        for flags, expected_reason in [
            (["-l", "mem_free=10M", "-pe", "smp", "20"], 'PE "smp"'),
            (["-l", "mem_free=900000G"], "the largest host"),
            (["-l", "arch=sparc"], "hl:arch"),
        ]:
            status = diagnose_request(*flags)
            assert status.state is TaskState.UNSCHEDULABLE and expected_reason in status.reason
    finally:
        sge.cancel_all_jobs()
        sge.run_program("qmod", "-e", "all.q")
