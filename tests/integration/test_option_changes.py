"""For each option of the real recipe: change it in a finished run, resume, and compare with a fresh run.

Steps are deterministic, so the comparison needs only part of a fresh run. A step that the resumed run
executed again, on inputs equal to the fresh run's, has the fresh run's output. So has a step that precedes
every changed file. Each other step was taken from the cache although a file had changed: its output is
deleted and rebuilt, and must be the same. Stage 0 reads its previous output, so it gets a full fresh run.

    LIDREC_OPTIONS=all        test every option instead of a seeded sample
    LIDREC_OPTIONS_DIR=DIR    keep the base runs in DIR, and skip the options that have passed there
"""

import functools
import os
import random
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from lidrec.config.options import apply_options, list_options, read_conf
from lidrec.config.recipe import RecipeConfig
from lidrec.features import silero_weights
from lidrec.io.kaldi_table import ArkWriter
from lidrec.io.text import read_key_value_file
from lidrec.jobs.manifest import Manifest, get_manifests_dir
from paths import ROOT
from random_whisper import write_random_whisper
from toy_recipe import read_outputs

OPTIONS = list_options(RecipeConfig())
# Release 0.1.0 kept the UBM or the phone recognizers after a change of these.
REGRESSION_OPTIONS = ["mfcc.rasta", "mfcc.sdc", "mfcc.norm-vars", "plp.norm-vars"]
SAMPLED_OPTIONS = random.Random(0).sample(sorted(OPTIONS.keys() - set(REGRESSION_OPTIONS)), 2)
EXECUTION_OPTIONS = list(list_options(RecipeConfig(), ["nj", "cmd", "cluster"]))

MINIMAL_FLAGS = [
    f"--config={ROOT / 'conf/tiny.conf'}",
    *("--demo.train-speakers=3", "--demo.dev-speakers=2", "--demo.test-speakers=2"),
    *("--demo.train-seconds=12", "--demo.test-seconds=7", "--segments.layers=3", "--augment.copies=0"),
    *("--ubm.num-gauss=8", "--phones.num-recognisers=1", "--phones.num-gauss=80", "--phones.num-iters=2"),
    *("--phones.synthetic-minutes=0.2", "--phones.synthetic-iters=1", "--phones.min-minutes=0.2"),
    *(
        "--phones.net-layers=16,16",
        "--phones.net-hours=0.01",
        "--pretrained.dim=8",
        "--pretrained.num-gauss=4",
    ),
    *("--data.folds=2", "--scoring.min-segments=2", "--scoring.resamples=100", "--scoring.plots=false"),
    "--nj=1",
]
TABLE_FLAGS = ["--corpus=table", "--corpus-dir={demo}/exp/demo/list.tsv"]
PHONE_CORPUS_FLAG = "--phone-corpus-dir={demo}/data/train"
FEATS_FLAG = "--feats=own={inputs}/feats.scp"
EMBEDDINGS_FLAG = "--embeddings=own={inputs}/embeddings.scp"
# A base run has only the systems and stages that its options can reach. Stage 11 reruns after any change.
FLAGS_BY_BASE = {
    "demo": ["--stop-stage=0"],
    "split": [*TABLE_FLAGS, "--data.resplit=true", "--stop-stage=0"],
    "gmm_svm": [*TABLE_FLAGS, "--systems=gmm_svm", "--stop-stage=10"],
    "ivector": [*TABLE_FLAGS, "--systems=ivector", "--stop-stage=10"],
    "acoustic": [*TABLE_FLAGS, "--systems=gmm_svm,ivector", "--stop-stage=10"],
    "pprlm": [*TABLE_FLAGS, "--systems=pprlm", "--stop-stage=10"],
    # Russian is left to the phone corpus, whose speakers must not be in train.
    "phone_net": [*TABLE_FLAGS, "--systems=pprlm", "--languages=cs,es", PHONE_CORPUS_FLAG, "--stop-stage=10"],
    "encoder": [*TABLE_FLAGS, "--systems=encoder", "--encoder={inputs}/whisper", "--stop-stage=10"],
    "xvector": [*TABLE_FLAGS, "--systems=xvector", "--xvector.channels=8", "--stop-stage=10"],
    "external": [*TABLE_FLAGS, "--systems=gmm_svm", FEATS_FLAG, EMBEDDINGS_FLAG, "--stop-stage=10"],
    "scoring": [*TABLE_FLAGS, "--systems=gmm_svm"],
    "default": [*TABLE_FLAGS, "--stop-stage=10"],
}
# The first pattern that matches an option's name selects its base run.
BASE_BY_PATTERN = {
    r"data\.folds|svm\.budget": "default",
    r"demo\..*": "demo",
    r"data\..*|corpus|corpus-dir|languages": "split",
    r"svm\..*|supervector\..*": "gmm_svm",
    r"feats|embeddings": "gmm_svm",
    r"external\..*": "external",
    r"ivector\..*": "ivector",
    r"mfcc\..*|ubm\..*|unlabelled-dir|vad\..*": "acoustic",
    r"phones\.net.*|pprlm\.bottleneck-svm": "phone_net",
    r"plp\..*|phones\..*|pprlm\..*|phone-corpus-dir": "pprlm",
    r"encoder|pretrained\..*": "encoder",
    r"xvector\..*": "xvector",
    r"scoring\..*|cluster\..*|nj|cmd": "scoring",
    r".*": "default",
}
TEST_CORPUS_FLAGS = ["--test-corpus=kaldi", "--test-corpus-dir={demo}/data/test"]
# The changes that `derive_changed_value` cannot supply.
FLAGS_BY_OPTION = {
    "corpus": ["--corpus=kaldi", "--corpus-dir={demo}/data"],
    "corpus-dir": ["--corpus-dir={inputs}/other_corpus/list.tsv"],
    "languages": ["--languages=cs,es"],
    "target-languages": ["--target-languages=cs,es"],
    "systems": ["--systems=ivector"],
    "encoder": ["--encoder={inputs}/other_whisper"],
    "phone-corpus-dir": [PHONE_CORPUS_FLAG],
    "unlabelled-dir": ["--unlabelled-dir={inputs}/unlabelled"],
    "test-corpus": TEST_CORPUS_FLAGS,
    "test-corpus-dir": TEST_CORPUS_FLAGS,
    "feats": [FEATS_FLAG],
    "embeddings": [EMBEDDINGS_FLAG],
    "cmd": ["--cmd=run.py --mem 1G"],
    "data.label-map": ["--data.label-map={inputs}/label_map.txt"],
    "data.max-hours": ["--data.max-hours=0.005"],
    "data.max-test-hours": ["--data.max-test-hours=0.001"],
    "demo.languages": ["--demo.languages=cs,es"],
    "vad.model": [f"--vad.model={silero_weights.get_cache_path()}"],
    "segments.layers": ["--segments.layers=6,3"],
    "segments.max-level-hours": ["--segments.max-level-hours=0.02"],
    "segments.chunk-seconds": ["--segments.chunk-seconds=2"],
    "mfcc.high-freq": ["--mfcc.high-freq=3400"],
    "mfcc.sdc": ["--mfcc.sdc=1,3,3"],
    "pprlm.paper-systems": ["--pprlm.paper-systems=true", "--pprlm.groups=2"],
    "svm.keep": ["--svm.keep=50"],
    "ivector.dim": ["--ivector.dim=4"],
    "phones.lexicon": ["--phones.lexicon={inputs}/lexicon.txt"],
    "phones.voices": ["--phones.voices={inputs}/voices.conf"],
    "phones.recogniser-dir": ["--phones.recogniser-dir={bases}/pprlm/exp/plp/recognisers"],
    "phones.lattice-dir": ["--phones.lattice-dir={inputs}/ctm"],
    "phones.net-layers": ["--phones.net-layers=24,16"],
    "pprlm.svm-keep": ["--pprlm.svm-keep=50"],
    "scoring.false-alarm-rates": ["--scoring.false-alarm-rates=10"],
}


def derive_changed_value(option):
    """Return another valid value of a Boolean, enumerated or numeric option."""
    if option.value_type is bool:
        return str(not option.value).lower()
    if option.choices:
        return next(choice for choice in option.choices if choice != option.value)
    assert option.value_type in (int, float), f"Add --{option.name} to FLAGS_BY_OPTION."
    step = max(1, option.value // 4) if option.value_type is int else abs(option.value) / 8 or 0.1
    is_too_high = option.high is not None and option.value + step > option.high
    return option.value - step if is_too_high else option.value + step


def write_input_files(directory, demo_dir):
    """Write the files that FLAGS_BY_BASE and FLAGS_BY_OPTION name."""
    (directory / "ctm").mkdir(parents=True)
    (directory / "unlabelled").mkdir()
    write_random_whisper(directory / "whisper")
    write_random_whisper(directory / "other_whisper", layer_count=2)
    # Other paths and speaker names: stage 0 keeps the split of any that it has seen, by design.
    other_corpus_dir = shutil.copytree(demo_dir / "exp/demo", directory / "other_corpus")
    table = pd.read_csv(other_corpus_dir / "list.tsv", sep="\t", dtype=str)
    table["speaker"] = "other_" + table["speaker"]
    table.to_csv(other_corpus_dir / "list.tsv", sep="\t", index=False)
    shutil.copy(other_corpus_dir / table["path"][0], directory / "unlabelled")
    (directory / "label_map.txt").write_text("cs czech\n")
    (directory / "voices.conf").write_text("cs sk\n")
    words = {*text.lower().split() for text in read_key_value_file(demo_dir / "data/train/text").values()}
    words = sorted({word.strip(".,") for word in words} - {""})
    (directory / "lexicon.txt").write_text("".join(f"{word} {' '.join(word)}\n" for word in words))
    rng = random.Random(0)
    durations = {**read_key_value_file(path) for path in sorted(demo_dir.glob("data/*/utt2dur"))}
    array_rng = np.random.default_rng(0)
    with ArkWriter(directory / "feats.ark") as feats, ArkWriter(directory / "embeddings.ark") as embeddings:
        for utterance, duration in durations.items():
            feats.write(utterance, array_rng.normal(1, 2, (int(100 * float(duration)), 4)))
            embeddings.write(utterance, array_rng.normal(size=4))
    ctm_lines = [
        f"{utterance} 1 {index / 10} 0.1 {rng.choice('aeioukst')}\n"
        for utterance, duration in durations.items()
        for index in range(int(10 * float(duration)))
    ]
    (directory / "ctm/phones.ctm").write_text("".join(ctm_lines))


class BaseRuns:
    def __init__(self, directory, run_recipe):
        self.directory = directory
        self._run_recipe = run_recipe
        self.get_work_dir = functools.cache(self._build_work_dir)
        if not (directory / "inputs").exists():
            write_input_files(directory / "inputs", self.get_work_dir("demo"))

    def run(self, work_dir, base, *flags):
        paths = {
            "bases": self.directory,
            "demo": self.directory / "demo",
            "inputs": self.directory / "inputs",
        }
        changed_names = {flag.partition("=")[0] for flag in flags}  # a repeatable option would accumulate
        base_flags = [flag for flag in FLAGS_BY_BASE[base] if flag.partition("=")[0] not in changed_names]
        flags = [flag.format(**paths) for flag in (*base_flags, *flags)]
        return self._run_recipe(work_dir, *MINIMAL_FLAGS, *flags).stdout

    def _build_work_dir(self, base):
        self.run(self.directory / base, base)
        return self.directory / base


@pytest.fixture(scope="module")
def base_runs(recipe, tmp_path_factory):
    directory = Path(os.environ.get("LIDREC_OPTIONS_DIR") or tmp_path_factory.mktemp("bases")).absolute()
    return BaseRuns(directory, recipe)


def read_step_manifests(work_dir, steps):
    return [Manifest(work_dir / get_manifests_dir(output_dir) / script) for script, output_dir in steps]


def get_digests(manifest):
    return {path: identity.digest for path, identity in manifest.files.items()}


def list_unproven_manifests(base_manifests, resumed_manifests):
    """Return the manifests of the cached steps that follow a step whose output changed."""
    unproven = []
    has_changed_file = False
    for base, resumed in zip(base_manifests, resumed_manifests, strict=True):
        if has_changed_file and resumed.key == base.key:
            unproven.append(resumed)
        has_changed_file |= get_digests(resumed) != get_digests(base)
    return unproven


def read_config(work_dir):
    return apply_options(RecipeConfig(), read_conf(work_dir / "exp/settings.conf", OPTIONS))


def test_every_option_has_a_changed_value():
    assert FLAGS_BY_OPTION.keys() <= OPTIONS.keys()
    for name in OPTIONS.keys() - FLAGS_BY_OPTION.keys():
        changed_config = apply_options(RecipeConfig(), {name: [str(derive_changed_value(OPTIONS[name]))]})
        assert changed_config != RecipeConfig()


@pytest.mark.parametrize(
    "name", OPTIONS if os.environ.get("LIDREC_OPTIONS") == "all" else REGRESSION_OPTIONS + SAMPLED_OPTIONS
)
def test_resumed_run_equals_fresh_run(base_runs, tmp_path, name):
    passed_marker = base_runs.directory / f"passed.{name}"
    if passed_marker.exists():
        pytest.skip(f"{passed_marker} exists")
    base = next(base for pattern, base in BASE_BY_PATTERN.items() if re.fullmatch(pattern, name))
    base_dir = base_runs.get_work_dir(base)
    base_option = list_options(read_config(base_dir))[name]
    flags = FLAGS_BY_OPTION.get(name) or [f"--{name}={derive_changed_value(base_option)}"]
    work_dir = shutil.copytree(base_dir, tmp_path / "work")

    base_runs.run(work_dir, base, *flags)
    steps = re.findall(
        r"(\w+)\.py would make (\S+):", base_runs.run(work_dir, base, *flags, "--stage=0", "--dry-run")
    )
    base_manifests = read_step_manifests(base_dir, steps)
    resumed_manifests = read_step_manifests(work_dir, steps)
    texts = list_options(read_config(work_dir))[name].texts
    assert texts != base_option.texts
    assert all(manifest.key.settings.get(name, texts) == texts for manifest in resumed_manifests)
    rerun_scripts = {
        script
        for (script, _), base_manifest, manifest in zip(steps, base_manifests, resumed_manifests, strict=True)
        if manifest.key != base_manifest.key
    }
    assert rerun_scripts <= {"score"} if name in EXECUTION_OPTIONS else rerun_scripts

    resumed_outputs = read_outputs(work_dir)
    if unproven := list_unproven_manifests(base_manifests, resumed_manifests):
        proven_paths = {*manifest.files for manifest in resumed_manifests if manifest not in unproven}
        for path in resumed_outputs.keys() - proven_paths:
            (work_dir / path).unlink()
        for manifest in unproven:
            shutil.rmtree(manifest.directory)
        base_runs.run(work_dir, base, *flags)
        fresh_digests = [get_digests(manifest) for manifest in read_step_manifests(work_dir, steps)]
        assert fresh_digests == [get_digests(manifest) for manifest in resumed_manifests]
    if "prepare_data" in rerun_scripts:
        shutil.rmtree(work_dir)
        base_runs.run(work_dir, base, *flags, "--stop-stage=0")
        fresh_data = {
            path: content for path, content in read_outputs(work_dir).items() if path.startswith("data/")
        }
        assert fresh_data == {
            path: content for path, content in resumed_outputs.items() if path.startswith("data/")
        }
    passed_marker.touch()
