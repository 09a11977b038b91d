"""`ivector` and `pprlm` on 2, 20 and 200 hours of synthetic calls. The largest run writes 25 GB.

The models have the same size in each run, so a stage's time shows how it grows with the hours alone.
"""

import shutil

from synthetic_calls import write_call_table
from timing import enter_work_dir
from watch import report_run

FIXED_SIZE_OPTIONS = "--vad.method=energy", "--augment.copies=0", "--scoring.plots=false"
MODEL_OPTIONS = (
    "--systems=ivector,pprlm",
    "--ubm.num-gauss=512",
    "--ivector.dim=200",
    "--phones.num-recognisers=2",
)


def run_at_sizes(work_dir, sizes, *options):
    """Yield each stage's costs for each of `sizes`, in hours. Only the EER tables are kept."""
    enter_work_dir(work_dir)
    for hours in sizes:
        corpus = write_call_table(work_dir.parent / "calls", hours)
        yield from report_run(f"{hours}h", "run", *corpus, *FIXED_SIZE_OPTIONS, *options)
        shutil.rmtree("run")


def run_benchmark(hours, work_dir):
    return run_at_sizes(work_dir, (2, 20, 200), *MODEL_OPTIONS)
