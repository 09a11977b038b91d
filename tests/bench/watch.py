#!/usr/bin/env python3
"""Run the recipe, and print each stage's wall and processor seconds, its largest process and its disk usage.

Memory is a process's own (RssAnon), sampled five times a second. Disk usage is that of the stage's outputs.

Example:
  tests/bench/watch.py /tmp/demo --systems gmm_svm
"""

import contextlib
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from timing import ROOT

_SAMPLING_INTERVAL_SECONDS = 0.2
_MEGABYTES_BY_UNIT = {"B": 1e-6, "kB": 1e-3, "MB": 1, "GB": 1e3}


class ResourceUsage(NamedTuple):
    wall_seconds: float = 0
    processor_seconds: float = 0
    memory: float = 0  # MB
    disk: float = 0  # MB

    def __str__(self):
        times = f"{self.wall_seconds:.1f} s\t{self.processor_seconds:.1f} processor s"
        return f"{times}\t{self.memory:.0f} MB of memory\t{self.disk:.0f} MB of disk"


def _combine_usages(usages):
    wall_seconds, processor_seconds, memory, disk = zip(*usages, strict=True)
    return ResourceUsage(sum(wall_seconds), sum(processor_seconds), max(memory), sum(disk))


def _sample_processes(work_dir):
    """Return the processor seconds of the run's processes with their ended children, and the largest's MB."""
    tick_count, sizes = 0, [0]
    for process_id in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError, TypeError):  # it has just ended
            if os.readlink(f"/proc/{process_id}/cwd") == str(work_dir):
                fields = Path(f"/proc/{process_id}/stat").read_text().rpartition(")")[2].split()
                tick_count += sum(map(int, fields[11:15]))  # utime, stime, cutime and cstime
                sizes.append(
                    int(re.search(r"RssAnon:\s+(\d+)", Path(f"/proc/{process_id}/status").read_text())[1])
                )
    return tick_count / os.sysconf("SC_CLK_TCK"), max(sizes) * 1024 / 1e6


def profile_recipe(work_dir, *options):
    """Return the resource usage of each stage and of the whole run, and the output of run.sh."""
    usages, output, work_dir = {}, "", Path(work_dir).resolve()
    with tempfile.NamedTemporaryFile() as log, open(log.name) as log_reader:
        run = subprocess.Popen([ROOT / "run.sh", f"--work-dir={work_dir}", *options], stdout=log, stderr=log)
        wall_clock, processor_clock = time.perf_counter(), 0
        while run.returncode is None:
            with contextlib.suppress(subprocess.TimeoutExpired):
                run.wait(_SAMPLING_INTERVAL_SECONDS)
            output += log_reader.read()
            stage = ["start", *re.findall(r"^Stage \d+(?=:)", output, re.MULTILINE)][-1]
            processor_seconds, memory = _sample_processes(work_dir)
            elapsed = time.perf_counter() - wall_clock, max(processor_seconds - processor_clock, 0)
            usages[stage] = _combine_usages(
                [ResourceUsage(*elapsed, memory), usages.get(stage, ResourceUsage())]
            )
            wall_clock, processor_clock = wall_clock + elapsed[0], processor_clock + elapsed[1]
    if run.returncode:
        sys.exit(output[-2000:])
    for stage, size, unit in re.findall(r"^(Stage \d+) made .* \(([\d.]+) (\w+)\) in ", output, re.MULTILINE):
        usage = usages.get(stage, ResourceUsage())
        usages[stage] = usage._replace(disk=usage.disk + float(size) * _MEGABYTES_BY_UNIT[unit])
    return usages | {"all": _combine_usages(usages.values())}, output


def report_run(name, work_dir, *options):
    """Run the recipe, keep its EER tables as NAME.txt, and return a line of costs for each stage."""
    usages, _ = profile_recipe(work_dir, *options)
    shutil.copy(f"{work_dir}/exp/results.txt", f"{name}.txt")
    return [f"{name}\t{stage}\t{usage}" for stage, usage in usages.items()]


if __name__ == "__main__":
    if len(sys.argv) < 2 or sys.argv[1].startswith("-"):
        print(__doc__)
        sys.exit()
    usages, output = profile_recipe(*sys.argv[1:])
    print(output, *(f"{stage}\t{usage}" for stage, usage in usages.items()), sep="\n")
