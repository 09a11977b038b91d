"""Tables of 2, 20 and 200 training hours of synthetic calls in 14 languages, with the same dev and test.

Twenty hours are synthesized. The other 180 are those at other speeds and with other noise, and take 6 GB.
"""

import csv
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import soundfile
import soxr
from timing import ROOT, time_command, write_lines

from lidrec.segmentation.augmentation import add_noise

SYNTHESIS_OPTIONS = ("--demo.languages=cs,pl,ru,uk,mk,es,it,fr,nl,da,de,en,el,fa", "--demo.train-speakers=22")
SMALL_TEST_OPTIONS = ("--demo.dev-speakers=5", "--demo.test-speakers=10")
SPEEDS = (0.9, 1.1, 0.92, 1.08, 0.94, 1.06, 0.96, 1.04, 0.98)


def read_calls(demo_dir):
    """Return (path, language, speaker, set) for each recording."""
    with open(demo_dir / "list.tsv") as file:
        rows = csv.DictReader(file, delimiter="\t")
        return sorted({(demo_dir / row["path"], row["language"], row["speaker"], row["set"]) for row in rows})


def write_perturbed_copies(call):
    path, language, speaker, set_name = call
    samples, sample_rate = soundfile.read(path, dtype="float32")
    rng = np.random.default_rng(list(speaker.encode()))
    copies = [(path.with_stem(f"{speaker}_{speed}"), language, speaker, set_name) for speed in SPEEDS]
    for copy, speed in zip(copies, SPEEDS, strict=True):
        perturbed = add_noise(soxr.resample(samples, sample_rate * speed, sample_rate, quality="LQ"), 20, rng)
        soundfile.write(copy[0], perturbed.clip(-1, 1), sample_rate, "ULAW")
    return copies


def write_call_table(corpus_dir, hours, test_options=SMALL_TEST_OPTIONS):
    """Return the options of run.sh for `hours` of training speech. Files in `corpus_dir` are reused."""
    demo_dir, table_path = Path(corpus_dir, "demo").resolve(), Path(corpus_dir, f"calls{hours}.csv").resolve()
    if not demo_dir.exists():
        time_command(ROOT / "local/make_demo.py", *SYNTHESIS_OPTIONS, *test_options, demo_dir)
    if not table_path.exists():
        calls = read_calls(demo_dir)
        if hours == 2:
            calls = [call for call in calls if call[3] != "train" or call[2].endswith(("0000", "0001"))]
        elif hours == 200:
            with ThreadPoolExecutor(2) as pool:
                train_calls = [call for call in calls if call[3] == "train"]
                calls += [*copies for copies in pool.map(write_perturbed_copies, train_calls)]
        write_lines(table_path, ["path,language,speaker,set", *(",".join(map(str, call)) for call in calls)])
    return "--corpus=table", f"--corpus-dir={table_path}"
