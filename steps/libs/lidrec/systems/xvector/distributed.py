"""Data-parallel training in several processes, which torchrun starts."""

import contextlib
import logging
import os
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field

lazy import torch
lazy from torch import distributed

from lidrec.errors import LidrecError


@dataclass(frozen=True)
class ProcessGroup:
    """This process's view of the training processes. Rank 0 validates, logs and writes all files."""

    device: str = "cpu"
    rank: int = 0
    size: int = 1
    _parent_id: int = field(default_factory=os.getppid)

    def sum_tensor(self, tensor: torch.Tensor) -> None:
        """Replace `tensor` by its sum over all processes."""
        if self.size > 1:
            # A worker outlives a torchrun that got SIGKILL, and would write among a resumed run's files.
            if os.getppid() != self._parent_id:
                sys.exit("torchrun has exited, so this worker stops.")
            distributed.all_reduce(tensor)


def _is_torchrun_worker() -> bool:
    return "TORCHELASTIC_RUN_ID" in os.environ


def restart_under_torchrun(process_count: int) -> None:
    """Replace this process by torchrun with `process_count` copies of it, unless it is such a copy."""
    if process_count == 1 or _is_torchrun_worker():
        return
    _check_gpu_count(process_count)
    options = ["--standalone", "--local-addr=127.0.0.1", f"--nproc-per-node={process_count}"]
    os.execv(sys.executable, [sys.executable, "-m", "torch.distributed.run", *options, *sys.argv])


def _check_gpu_count(process_count: int) -> None:
    if 0 < (gpu_count := torch.cuda.device_count()) < process_count:
        raise LidrecError(
            f"{process_count} training processes need a GPU each, and this host has {gpu_count}. "
            "Lower --xvector.num-processes, or set CUDA_VISIBLE_DEVICES= to train on the CPU."
        )


@contextlib.contextmanager
def join_process_group() -> Iterator[ProcessGroup]:
    """Select this process's GPU if there is one and, under torchrun, connect to the other processes."""
    has_gpu = torch.cuda.is_available()
    if not _is_torchrun_worker():
        yield ProcessGroup("cuda" if has_gpu else "cpu")
        return
    _check_gpu_count(int(os.environ["LOCAL_WORLD_SIZE"]))
    if has_gpu:
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    distributed.init_process_group("nccl" if has_gpu else "gloo")
    if distributed.get_rank() > 0:
        logging.disable(logging.INFO)
    try:
        yield ProcessGroup("cuda" if has_gpu else "cpu", distributed.get_rank(), distributed.get_world_size())
    finally:
        distributed.destroy_process_group()
