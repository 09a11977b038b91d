"""GMM-SVM under its paper's preset on 200 hours of synthetic calls, with and without selection.

Without it, one set of SVMs trains on every 30 s segment and every feature, in 14 GB of scratch space.
"""

from synthetic_calls import write_call_table
from timing import ROOT, enter_work_dir
from watch import report_run

TEST_OPTIONS = "--demo.dev-speakers=20", "--demo.test-speakers=30"
NO_SELECTION = "--svm.keep=0", "--svm.scheme=0", "--svm.budget=30000", "--svm.iterations=1"


def run_benchmark(hours, work_dir):
    enter_work_dir(work_dir)
    corpus = write_call_table("corpus", 200, TEST_OPTIONS)
    yield from report_run(
        "selection", "run", f"--config={ROOT}/conf/paper_gmm_svm.conf", *corpus, "--stage=0"
    )
    yield from report_run("no_selection", "run", "--stage=4", *NO_SELECTION, "--svm.experiments=false")
