"""The memory that a job requests from a cluster: its step's own amount, plus what grows with the corpus."""

import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple, Self

from lidrec.config.recipe import RecipeConfig
from lidrec.errors import LidrecError
from lidrec.jobs.disk_estimate import estimate_segment_counts, read_set_sizes

_DEFAULT_MEMORY = "2G"
_BYTES_PER_SEGMENT = 2000  # a job may index whole scp files, or read every data directory
_GIGABYTE = 2**30
_BYTES_BY_UNIT = {"M": 2**20, "G": _GIGABYTE}


class CorpusSize(NamedTuple):
    """Estimates from stage 0's data directories."""

    segment_count: int = 0  # of train with its copies, dev and the test sets
    trial_count: int = 0  # test segments times training languages

    @classmethod
    def read(cls, config: RecipeConfig, data_dir: Path) -> Self:
        size_by_set = read_set_sizes(data_dir)
        train_count, dev_count, *test_counts = estimate_segment_counts(config, size_by_set)
        language_count = size_by_set["train"].language_count if "train" in size_by_set else 0
        return cls(
            round(train_count + dev_count + sum(test_counts)), round(sum(test_counts) * language_count)
        )


def compute_memory_request(options: Mapping[str, str], size: CorpusSize) -> str:
    """Return the request of a driver call with `options`. Growth of under a gigabyte is ignored."""
    request = options.get("mem", _DEFAULT_MEMORY)
    bytes_per_trial = options.get("mem-per-trial", "0")
    if not bytes_per_trial.isdecimal():
        raise LidrecError(f"--mem-per-trial {bytes_per_trial}: give a number of bytes.")
    extra_bytes = _BYTES_PER_SEGMENT * size.segment_count + int(bytes_per_trial) * size.trial_count
    if extra_bytes < _GIGABYTE:
        return request
    if not (match := re.fullmatch(r"(\d+(?:\.\d+)?)([MG])", request.upper())):
        raise LidrecError(f"--mem {request}: give a step's memory as in 500M or 4G.")
    return f"{math.ceil((float(match[1]) * _BYTES_BY_UNIT[match[2]] + extra_bytes) / _GIGABYTE)}G"
