#!/usr/bin/env python3
"""Run the coordinating steps on generated data of VoxLingua107's shape, and print their time and memory.

That is 107 languages, 2.54 million clips of 9.4 s from videos, no speaker labels, and a given test set of 33
languages. There is no audio: file listings, audio analyses, VAD masks and vectors are generated, and the
steps are the recipe's own. GMM-SVM gets small supervectors and a small budget, so only its coordination
counts. Each step runs on one thread. The full size needs about 25 GB of disk.

Example:
  . ./path.sh; tests/bench/voxlingua_shape.py --fraction 0.04 /tmp/voxlingua
"""

import argparse
import itertools
import re
import runpy
import shutil
import string
import sys
import zlib
from pathlib import Path
from unittest import mock

import numpy as np
from timing import ROOT, enter_work_dir, time_command

from lidrec.config.recipe import RecipeConfig
from lidrec.gmm.diag_gmm import DiagGmm
from lidrec.gmm.supervector import SupervectorExtractor
from lidrec.gmm.ubm import Ubm
from lidrec.io.kaldi_table import ArkWriter
from lidrec.jobs.memory_request import CorpusSize, compute_memory_request
from lidrec.segmentation.chunking import convert_to_frames
from lidrec.segmentation.segments import SegmentDir
from lidrec.segmentation.speech_dir import write_speech_masks
from lidrec.systems.serialization import save_component

LANGUAGES = ["".join(pair) for pair in itertools.product(string.ascii_lowercase, repeat=2)][:107]
CLIP_COUNT = 2_540_000
CLIPS_PER_VIDEO = 20
TEST_LANGUAGE_COUNT = 33
TEST_CLIPS_PER_LANGUAGE = 49
IVECTOR_DIM = 400
SUPERVECTOR_DIM = 64
SETS = ("train", "dev", "test")
FRACTIONS = (0.01, 0.1)  # of the full size, for run.py
PEAK_MEMORY_FILE = Path("peak_kilobytes")


def generate_clip_paths(directory, fraction):
    """Stand in for a listing of `directory`. The largest language has 19 times the clips of the smallest."""
    index = LANGUAGES.index(directory.name)
    is_test = directory.parent.name == "dev"
    share = np.linspace(0.1, 1.9, len(LANGUAGES))[index] / len(LANGUAGES)
    clip_count = max(round(fraction * CLIP_COUNT * share), 5 * CLIPS_PER_VIDEO)
    durations = np.random.default_rng(index).uniform(
        2, 16.8, TEST_CLIPS_PER_LANGUAGE if is_test else clip_count
    )
    for number, duration in enumerate(durations):
        video, clip = divmod(number, 5 if is_test else CLIPS_PER_VIDEO)
        video_id = f"{zlib.crc32(f'{is_test}{video}'.encode()):09x}"[::-1] + directory.name
        yield directory / f"{video_id}__U__S1---{20 * clip:08.3f}-{20 * clip + duration:08.3f}.wav"


def mock_audio(fraction):
    """Replace the listing and the analysis of audio files. The search for copies and the clustering run."""
    from lidrec.corpus.analysis_cache import AnalysisCache
    from lidrec.corpus.audio_analysis import AudioSummary
    from lidrec.corpus.fingerprint import HASH_BYTE_COUNT
    from lidrec.corpus.speaker_clustering import PROFILE_SHAPE

    rng = np.random.default_rng(0)
    profiles = rng.normal(size=(1000, *PROFILE_SHAPE)).astype(np.float16)

    def make_summary(_cache, entry, _stamp):
        start, end = map(float, entry.removesuffix(".wav").rpartition("---")[2].split("-"))
        return AudioSummary(end - start, 1, False, "pcm 16000 8000", rng.bytes(HASH_BYTE_COUNT))

    def make_voice_profile(_cache, entry):
        return profiles[zlib.crc32(entry.rpartition("---")[0].encode()) % len(profiles)]

    mock.patch("lidrec.io.audio.find_audio_files", lambda path: generate_clip_paths(path, fraction)).start()
    mock.patch.object(AnalysisCache, "find_summary", make_summary).start()
    mock.patch.object(AnalysisCache, "load_voice_profile", make_voice_profile).start()


def run_step_in_process(fraction, name, *arguments):
    """Run a step, and save its peak memory. ru_maxrss would include that of the parent process."""
    if name == "prepare_data.py":
        mock_audio(float(fraction))
    sys.argv = [str(ROOT / "steps" / name), *arguments]
    runpy.run_path(sys.argv[0], run_name="__main__")
    PEAK_MEMORY_FILE.write_text(re.search(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())[1])


def find_memory_request(name):
    """Return what the recipe's job for the step `name` requests, for the corpus in data/."""
    scripts = "".join(path.read_text() for path in [ROOT / "run.sh", *ROOT.glob("steps/*.sh")])
    call = re.search(rf"^ *step (.*)steps/{name}", scripts.replace("\\\n", ""), re.MULTILINE)
    options = dict(re.findall(r"--(mem\S*) (\S+)", call[1])) if call else {}
    return compute_memory_request(options, CorpusSize.read(RecipeConfig(corpus=("voxlingua",)), Path("data")))


def measure_step(fraction, name, arguments):
    """Run a step. Its `arguments` may have braces, as in run.sh."""
    request = find_memory_request(name)
    seconds = time_command(f"'{sys.executable}' '{__file__}' --step {fraction} {name} {arguments}")
    megabytes = int(PEAK_MEMORY_FILE.read_text()) / 1024
    verdict = "\tEXCEEDS ITS REQUEST" if megabytes > 1024 * int(request.removesuffix("G")) else ""
    return f"{fraction:g}\t{name}\t{seconds:.1f} s\t{megabytes:.0f} MB\trequests {request}{verdict}"


def write_speech(set_name):
    """Write VAD masks with a pause of 0.3 s every 4 s."""
    shards, output_dir = SegmentDir(Path("exp/shards", set_name)), Path("exp/speech", set_name)
    output_dir.mkdir(parents=True)
    pattern = np.arange(2000) % 400 >= 30
    for shard in shards.shard_durations:
        utterances = shards.read_utterances(shard).values()
        masks = ((item.id, pattern[: convert_to_frames(item.duration)], "") for item in utterances)
        write_speech_masks(masks, output_dir, shard)


def write_vectors(name, dim, include_levels):
    """Write vectors around a mean per language, with noise that falls with the speech duration."""
    rng = np.random.default_rng(dim)
    means = dict(zip(LANGUAGES, rng.normal(0, dim**-0.5, (len(LANGUAGES), dim)).astype("f4"), strict=True))
    key_lines = Path("exp/segments/test/key.tsv").read_text().splitlines()
    test_languages = dict(line.split("\t")[:2] for line in key_lines)
    for set_name in SETS:
        segment_dir = SegmentDir(Path("exp/segments", set_name))
        segments = segment_dir.iterate_segments()
        if include_levels and set_name != "test":
            levels = (*level for _, level in segment_dir.read_duration_levels())
            segments = itertools.chain(segments, levels)
        (output_dir := Path("exp", name, set_name)).mkdir(parents=True)
        with ArkWriter(output_dir / "vectors.ark") as writer:
            for segment in segments:
                noise = rng.standard_normal(dim, np.float32) / segment.speech_duration**0.5
                writer.write(segment.id, means[segment.language or test_languages[segment.id]] + noise)


def write_gmm_inputs():
    """Write what train_gmm_svm.py opens besides its supervectors. It indexes post.scp, but reads no entry."""
    write_vectors("supervectors", SUPERVECTOR_DIM, include_levels=True)
    gmm = DiagGmm(np.ones(1, np.float32), *np.ones((2, 1, SUPERVECTOR_DIM), np.float32))
    save_component(
        SupervectorExtractor(Ubm(gmm, (), False), 1.0, True), Path("exp/supervectors/train/extractor")
    )
    save_component((), Path("exp/frontend"))
    for set_name in SETS:
        Path("exp/ivectors", set_name, "post.scp").symlink_to("vectors.scp")


def measure_steps(fraction, work_dir):
    """Yield a line for each step, in the new directory `work_dir`."""
    work_dir.mkdir(parents=True)
    enter_work_dir(work_dir)
    for path in (*LANGUAGES, *(f"dev/{language}" for language in LANGUAGES[::3][:TEST_LANGUAGE_COUNT])):
        Path("corpus", path).mkdir(parents=True)
    yield measure_step(fraction, "prepare_data.py", "--corpus=voxlingua --corpus-dir=corpus data")
    yield measure_step(fraction, "make_shards.py", "data/{train,dev,test} exp/shards")
    for set_name in SETS:
        write_speech(set_name)
    speech_dirs = " ".join(f"exp/{{shards,speech}}/{set_name}" for set_name in SETS)
    yield measure_step(fraction, "make_segments.py", f"--augment.copies=0 {speech_dirs} exp/segments")
    shutil.rmtree("exp/speech")

    segments = "exp/segments/{train,dev}"
    write_vectors("ivectors", IVECTOR_DIM, include_levels=False)
    arguments = f"{segments} exp/ivectors/{{train,dev}} exp/frontend exp/extractor exp/systems/ivector"
    yield measure_step(fraction, "train_ivector_backend.py", arguments)
    write_gmm_inputs()
    arguments = (
        f"{segments} exp/{{ivectors,ivectors,supervectors}}/{{train,dev}} exp/frontend exp/systems/gmm_svm"
    )
    yield measure_step(fraction, "train_gmm_svm.py", f"--svm.budget=500 --svm.experiments=false {arguments}")
    for name, vectors in (("ivector", "ivectors"), ("gmm_svm", "supervectors")):
        arguments = f"exp/systems/{name} exp/{{segments,{vectors}}}/test exp/raw_scores/{name}"
        yield measure_step(fraction, "score_vectors.py", arguments)
        shutil.rmtree(Path("exp", vectors))
    yield measure_step(fraction, "train_fusion.py", f"{segments} exp/systems/* exp/fusion")
    yield measure_step(fraction, "apply_fusion.py", "exp/{segments,fusion} exp/raw_scores/* exp/llrs")
    yield measure_step(fraction, "score.py", "data exp/{segments,fusion,llrs} exp/results")


def run_benchmark(hours, work_dir):
    for fraction in FRACTIONS:
        shutil.rmtree(work_dir / str(fraction), ignore_errors=True)
        yield from measure_steps(fraction, work_dir / str(fraction))


if __name__ == "__main__" and sys.argv[1:2] == ["--step"]:
    run_step_in_process(*sys.argv[2:])
elif __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--fraction", type=float, default=1, help="of VoxLingua107's clips")
    parser.add_argument("work_dir", type=lambda name: Path(name).resolve(), help="a new directory")
    arguments = parser.parse_args()
    for line in measure_steps(arguments.fraction, arguments.work_dir):
        print(line, flush=True)
