"""`xvector` beside `ivector` on 20 hours of synthetic calls in 14 languages. No speech is perturbed."""

import pandas as pd
from synthetic_calls import SMALL_TEST_OPTIONS, SYNTHESIS_OPTIONS
from timing import ROOT, enter_work_dir, time_command

OPTIONS = (*SYNTHESIS_OPTIONS, *SMALL_TEST_OPTIONS, "--systems=ivector,xvector", "--scoring.plots=false")


def run_benchmark(hours, work_dir):
    enter_work_dir(work_dir)
    seconds = time_command(ROOT / "run.sh", "--work-dir=.", *OPTIONS)
    results = pd.read_csv("exp/results.tsv", sep="\t", dtype={"duration": str})
    eers = results.pivot(index="duration", columns="system", values="eer")
    for duration, row in eers.iterrows():
        figures = "\t".join(f"{system} {row[system]:.2f}" for system in ("ivector", "xvector", "fusion"))
        yield f"synthetic, EER % at {duration}\t{figures}"
    yield f"synthetic, whole run\t{seconds:.0f} processor seconds"
