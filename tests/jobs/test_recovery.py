"""Failed jobs, signals and interrupted commits, on the toy recipe."""

import itertools
import os
import re
import shutil
import signal
from pathlib import Path

import pytest

from lidrec.jobs.commit import commit_output, finish_commit
from lidrec.jobs.manifest import CacheKey, Manifest
from lidrec.jobs.pending_output import PendingOutput
from lidrec.jobs.protected_inputs import ProtectedInputs
from lidrec.jobs.staging import create_staging_dir
from lidrec.utils.files import wait_until
from toy_recipe import SQUARE_EVENTS, TRAINING_EVENTS, has_exited, read_outputs


@pytest.mark.parametrize(
    ("fault", "expected_pattern"),
    [
        ("crash", r"square.1.log: job 1 failed with exit code 1. The log ends:[\s\S]*a bug in the step"),
        ("sigkill", r"square.1.log: job 1 was killed by SIGKILL"),
        ("reject", r"\nnumbers: invalid input. \(Log: exp/log/squares/square.1.log\)\n$"),
        ("disk_full", r"\nexp/squares/train: No space left on device. Free some space.*\n$"),
    ],
)
def test_failed_job_stops_run_and_keeps_finished_shards(toy, reference_toy, fault, expected_pattern):
    fault_path = toy.inject_fault("square.train.3", fault)
    assert re.search(expected_pattern, toy.run("--nj", 1, fails=True))
    assert not (toy.work_dir / "exp/squares/train/squares.3.ark").exists()
    fault_path.unlink()
    toy.pop_events()
    toy.run("--stop-stage", 1)
    assert toy.pop_events() == SQUARE_EVENTS[:3] + SQUARE_EVENTS[5:]
    expected = reference_toy.read_outputs()
    del expected["exp/model/mean"], expected["exp/results.txt"]
    assert toy.read_outputs() == expected


@pytest.mark.parametrize(
    ("fault", "is_disk_full"), [("disk_full_without_report", True), ("crash_quoting_disk_full", False)]
)
def test_full_disk_is_detected_by_exit_code_and_not_by_log_text(finished_toy, fault, is_disk_full):
    finished_toy.inject_fault("accumulate.0.1", fault)
    output = finished_toy.run("--stage", 2, "--nj", 1, fails=True)
    assert "No space left on device" in output
    assert ("Free some space" in output) == is_disk_full


def test_training_resumes_within_iteration_and_detects_truncated_checkpoint(toy, reference_toy):
    fault_path = toy.inject_fault("accumulate.1.3", "sigkill")
    toy.run("--nj", 1, fails=True)
    fault_path.unlink()
    checkpoint = next(toy.work_dir.glob("exp/model/.pending.*/checkpoints/1/model/value"))
    content = checkpoint.read_bytes()
    checkpoint.write_bytes(content[:3])
    assert "1/model/value: this checkpoint is corrupt" in toy.run(fails=True)
    checkpoint.write_bytes(content)
    toy.pop_events()
    toy.run()
    assert toy.pop_events() == TRAINING_EVENTS[-2:] and toy.read_outputs() == reference_toy.read_outputs()


def test_concurrent_run_is_refused(toy, reference_toy):
    fault_path = toy.inject_fault("square.train.1", "block")
    process = toy.start()
    toy.wait_for_blocked_step()
    assert f"another run is using this directory (process {process.pid} on" in toy.run(
        "--seed", 1, fails=True
    )
    fault_path.unlink()
    process.communicate(timeout=60)
    assert process.returncode == 0 and toy.read_outputs() == reference_toy.read_outputs()


@pytest.mark.parametrize(
    ("send_signal", "signal_number", "fault"),
    [
        (os.killpg, signal.SIGINT, "spawn_worker"),
        (os.kill, signal.SIGTERM, "spawn_worker"),
        (os.kill, signal.SIGKILL, "spawn_worker"),
        (os.killpg, signal.SIGKILL, "block"),
    ],
)
def test_signal_leaves_no_process_and_next_run_resumes(toy, reference_toy, send_signal, signal_number, fault):
    """The spawned worker ignores SIGINT and SIGTERM, and has left the run's process group."""
    fault_path = toy.inject_fault("square.train.1", fault)
    process = toy.start()
    process_id = toy.wait_for_blocked_step()
    send_signal(process.pid, signal_number)
    assert process.wait(60) != 0 and wait_until(lambda: has_exited(process_id), 30)
    assert "Traceback" not in process.communicate()[0]
    fault_path.unlink()
    toy.run()
    assert toy.read_outputs() == reference_toy.read_outputs()


def test_orphaned_job_publishes_nothing(toy):
    fault_path = toy.inject_fault("square.train.1", "block")
    process = toy.start("--nj", 1)
    job_id = toy.wait_for_blocked_step()
    coordinator_id = int(Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text())
    os.kill(coordinator_id, signal.SIGKILL)
    assert process.wait(60) != 0 and not has_exited(job_id)
    fault_path.write_text("")
    toy.run("--seed", 7)
    expected = toy.read_outputs()
    fault_path.unlink()
    process.communicate(timeout=60)
    assert has_exited(job_id) and toy.read_outputs() == expected


def publish_files(contents):
    key = CacheKey(list(contents), {}, {}, {"lidrec": "1"})
    pending = PendingOutput.from_key("data", Path("step.py"), key)
    with create_staging_dir(Path("data")) as staging_dir:
        for name, content in contents.items():
            (staging_dir / name).write_text(content)
        pending.add_part("output", staging_dir, {})
    commit_output(
        Manifest(Path("data/.records")), key, pending.read_parts(), pending, [], ProtectedInputs([])
    )


def test_commit_interrupted_at_any_move_is_completed(tmp_path, monkeypatch):
    move_file = shutil.move
    for move_limit in range(4):  # one backup and three new files
        (tmp_path / str(move_limit)).mkdir()
        monkeypatch.chdir(tmp_path / str(move_limit))
        publish_files({"edited": "old", "obsolete": "old", "replaced": "old", "unchanged": "old"})
        Path("data/edited").write_text("by the user")
        move_indices = itertools.count()

        def move_until_limit(source, target, move_limit=move_limit, move_indices=move_indices):
            if next(move_indices) == move_limit:
                raise KeyboardInterrupt
            move_file(source, target)

        contents = {"added": "new", "edited": "new", "replaced": "new", "unchanged": "old"}
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(shutil, "move", move_until_limit)
            publish_files(contents)
        manifest = Manifest(Path("data/.records"))
        assert not manifest.is_complete
        finish_commit(manifest, PendingOutput.from_key("data", Path("step.py"), manifest.key))
        assert read_outputs(Path.cwd()) == {f"data/{name}": text.encode() for name, text in contents.items()}
        assert [path.read_text() for path in Path("data/.backup").glob("*/*")] == ["by the user"]
