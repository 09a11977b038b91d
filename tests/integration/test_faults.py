"""The tiny recipe on schedulers and under faults. LIDREC_KILLS sets the number of SIGKILLs."""

import contextlib
import os
import random
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest

from lidrec.utils.files import wait_until
from paths import ROOT
from toy_recipe import SPECIAL_CHARACTERS

TINY_FLAGS = ("--config", ROOT / "conf" / "tiny.conf", "--scoring.plots=false")  # no test compares plots
KILL_COUNT = int(os.environ.get("LIDREC_KILLS", 3))
KILLS_PER_RUN = 3
PLOT_SUFFIXES = (".html", ".pdf", ".png", ".svg")


def read_results(work_dir):
    exp_dir = work_dir / "exp"
    paths = [exp_dir / "results.tsv", *(exp_dir / "scores").rglob("*"), *(exp_dir / "model").rglob("*")]
    return {str(path.relative_to(exp_dir)): path.read_bytes() for path in paths if path.is_file()}


def assert_same_results(work_dir, tiny):
    actual = read_results(work_dir)
    expected = read_results(tiny)
    assert actual.keys() == expected.keys()
    assert not [name for name in expected if actual[name] != expected[name]]


def count_committed_steps(work_dir):
    return len(list(work_dir.glob("*/.records/*/*/record.json")))


def test_scheduler_results_equal_local_results(cluster, recipe, tiny, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", cluster.environment["PATH"])
    recipe(
        tmp_path / SPECIAL_CHARACTERS,
        *TINY_FLAGS,
        "--cmd",
        f"{cluster.name}.py",
        "--nj",
        2,
        "--cluster.threads",
        2,
    )
    assert_same_results(tmp_path / SPECIAL_CHARACTERS, tiny)


@pytest.mark.parametrize("seed", range(0, KILL_COUNT, KILLS_PER_RUN))
def test_run_survives_sigkill(seed, recipe, tiny, tmp_path):
    """Each SIGKILL comes at a random delay after a random number of steps have been committed."""
    rng = random.Random(seed)
    step_counts = rng.sample(range(count_committed_steps(tiny)), min(KILLS_PER_RUN, KILL_COUNT - seed))
    for step_count in sorted(step_counts):
        command = list(map(str, [ROOT / "run.sh", "--work-dir", tmp_path, *TINY_FLAGS]))
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL, start_new_session=True)
        while process.poll() is None and count_committed_steps(tmp_path) < step_count:
            time.sleep(0.02)
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(rng.uniform(0, 0.6))
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        assert process.wait() in (0, -signal.SIGKILL)
    recipe(tmp_path, *TINY_FLAGS)
    assert_same_results(tmp_path, tiny)
    assert not [*tmp_path.rglob(".staging.*"), *tmp_path.rglob(".pending.*")]


def test_truncated_archive_is_reported_and_rebuilt(recipe, tiny, tmp_path):
    work_dir = shutil.copytree(tiny, tmp_path / "copy")
    archive = next(work_dir.glob("exp/mfcc/feats/train/*.ark"))
    os.truncate(archive, archive.stat().st_size // 2)
    for options in ((), ("--stage", 3)):
        result = recipe(work_dir, *options, check=False)
        assert result.returncode and result.stderr.startswith(f"{archive.relative_to(work_dir)}: damaged")
    archive.unlink()
    assert "Stage 1 made exp/mfcc/feats/train " in recipe(work_dir).stdout
    assert_same_results(work_dir, tiny)


def test_finished_run_has_nothing_to_do(recipe, tiny):
    assert "There is nothing to do" in recipe(tiny, "--dry-run").stdout


# Runs the command on a private tmpfs that is too small at each size in turn, and then on a large one.
SMALL_DISK_SCRIPT = """
set -e
disk=$1 result_dir=$2 sizes=$3
shift 3
mount -t tmpfs -o size=4k tmpfs "$disk"
for size in $sizes; do
  mount -o "remount,size=$size" "$disk"
  "$@" >/dev/null 2>"$result_dir/stderr.$size" && echo "$size was enough"
done
mount -o remount,size=2g "$disk"
"$@" >/dev/null
cp -r "$disk/exp" "$result_dir"
"""


def test_run_survives_full_disk(tiny, tmp_path):
    unshare_command = ["unshare", "--map-root-user", "--mount"]
    if (
        not shutil.which("unshare")
        or subprocess.run([*unshare_command, "true"], capture_output=True).returncode
    ):
        pytest.skip("requires permission to create a mount namespace")
    disk = tmp_path / "disk"
    disk.mkdir()
    total_size = sum(
        path.stat().st_size for path in tiny.rglob("*") if path.is_file() and path.suffix not in PLOT_SUFFIXES
    )
    sizes = [8192, *(int(total_size * fraction) for fraction in (0.2, 0.7, 0.95))]
    run_command = [ROOT / "run.sh", "--work-dir", disk, *TINY_FLAGS, "--cluster.check-disk=false"]
    command = [
        *unshare_command,
        "bash",
        "-c",
        SMALL_DISK_SCRIPT,
        "-",
        disk,
        tmp_path,
        " ".join(map(str, sizes)),
        *run_command,
    ]
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (0, ""), result.stderr
    for size in sizes:
        stderr = (tmp_path / f"stderr.{size}").read_text()
        assert "Free some space" in stderr.splitlines()[-1] and "Traceback" not in stderr, stderr
    assert_same_results(tmp_path, tiny)


def list_processes_in(work_dir):
    """Return the ids of the processes whose current directory is `work_dir`."""
    process_ids = []
    for link in Path("/proc").glob("[0-9]*/cwd"):
        with contextlib.suppress(OSError):
            if link.readlink() == work_dir:
                process_ids.append(link.parent.name)
    return process_ids


@pytest.mark.parametrize(("stage", "output_dir"), [(0, "exp/demo"), (6, "exp/plp/phone_plan")])
def test_ctrl_c_during_synthesis_leaves_no_process(tiny, tmp_path, stage, output_dir):
    work_dir = shutil.copytree(tiny, tmp_path / "copy")
    flags = [f"--stage={stage}", "--systems=pprlm", "--nj=2", "--phones.synthetic-minutes=60"]
    if stage == 0:
        flags.append("--demo.train-speakers=200")
    command = [ROOT / "run.sh", "--work-dir", work_dir, *flags]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, start_new_session=True)
    assert wait_until(lambda: list((work_dir / output_dir).glob(".staging.*/*")), 120)
    time.sleep(1)  # for the workers to start
    assert list_processes_in(work_dir)
    os.killpg(process.pid, signal.SIGINT)
    assert process.wait(60) == 128 + signal.SIGINT
    assert not list_processes_in(work_dir)
