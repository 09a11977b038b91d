"""Features, the UBM, statistics and i-vectors against Kaldi's programs.

The speech is the training clips of LIDREC_CORPORA, repeated at other speeds until there is enough, and joined
into 8 kHz WAV files of 30 s. Both sides get every frame: there is no VAD. The quality checks use
Common Voice's dev clips. Kaldi reads precomputed 56-dimensional frames; lidrec computes them.
"""

import itertools
import json
from pathlib import Path

import numpy as np
import soxr
from scipy.special import logsumexp
from speech_sets import SAMPLE_RATE, read_clips, write_data_dir
from timing import CORPORA, ROOT, Row, enter_work_dir, time_command, time_step

from lidrec import metrics
from lidrec.classifiers.gaussian import GaussianBackend
from lidrec.classifiers.linear_svm import LinearSvm
from lidrec.gmm.supervector import SupervectorExtractor
from lidrec.io.kaldi_table import ArkWriter, read_matrices, read_vectors
from lidrec.segmentation.segments import SegmentDir
from lidrec.systems.feature_dir import FeatureDir
from lidrec.systems.serialization import load_component
from lidrec.systems.stored_statistics import StoredStatistics

SETS = ("train", "dev")
PRESET = f"--config={ROOT}/conf/paper_gmm_svm.conf"
KALDI_FEATURE_OPTIONS = (
    "--sample-frequency=8000 --dither=0 --use-energy=false --low-freq=100 --high-freq=3800"
)
SAMPLES_PER_FILE = 30 * SAMPLE_RATE
FRONTEND_DIR = Path("mfcc/frontend")


def generate_training_recordings():
    """Yield (language, 30 s of samples) without end, by speed perturbation."""
    locale_dirs = sorted((CORPORA / "common_voice").iterdir()) + sorted((CORPORA / "transcribed").iterdir())
    streams = [
        (locale_dir.name, np.concatenate([samples for _, samples in read_clips([locale_dir], "train")]))
        for locale_dir in locale_dirs
    ]
    for speed in itertools.cycle((1, 0.9, 1.1, 0.95, 1.05)):
        perturbed = [
            (language, soxr.resample(samples, SAMPLE_RATE * speed, SAMPLE_RATE))
            for language, samples in streams
        ]
        for end in range(SAMPLES_PER_FILE, max(len(samples) for _, samples in perturbed), SAMPLES_PER_FILE):
            for language, samples in perturbed:
                if len(samples) >= end:
                    yield language, samples[end - SAMPLES_PER_FILE : end]


def prepare_segments(hours):
    write_data_dir("train", itertools.islice(generate_training_recordings(), round(120 * hours)))
    write_data_dir("dev", read_clips(sorted((CORPORA / "common_voice").iterdir()), "dev"))
    time_step("make_shards.py", "data/train", "data/dev", "shards")
    for name in SETS:
        shards_dir = SegmentDir(Path("shards", name))
        Path("speech", name).mkdir(parents=True, exist_ok=True)
        for shard in shards_dir.shard_durations:
            Path("speech", name, f"warnings.{shard}.json").write_text(json.dumps({}))
            with ArkWriter(Path("speech", name, f"vad.{shard}.ark")) as writer:
                for key, utterance in shards_dir.read_utterances(shard).items():
                    writer.write(key, np.ones(int(100 * utterance.duration), np.float32))
    input_dirs = [f"{kind}/{name}" for name in SETS for kind in ("shards", "speech")]
    options = PRESET, "--segments.layers=30", "--segments.min-per-language=1"
    time_step("make_segments.py", *options, *input_dirs, "segments")


def benchmark_features(kind, kaldi_options, *options):
    time_step(f"make_{kind}_frontend.py", PRESET, *options, f"{kind}/frontend")
    time_step("make_feats.py", "segments/dev", f"{kind}/frontend", f"{kind}/dev")  # also fills numba's cache
    time_command("cat audio/train*.wav >/dev/null")  # warms the page cache for both sides
    lidrec_seconds = time_step("make_feats.py", "segments/train", f"{kind}/frontend", f"{kind}/train")
    kaldi_seconds = time_command(
        f"compute-{kind}-feats {KALDI_FEATURE_OPTIONS} {kaldi_options} scp:data/train/wav.scp ark:{kind}.ark"
    )
    pairs = zip(read_matrices(f"ark:{kind}.ark"), read_matrices(f"scp:{kind}/train/feats.scp"), strict=True)
    # Kaldi's PLP is NaN in digital silence. lidrec floors the energy 60 dB under the file's mean.
    differences = [
        np.median(np.abs(expected - actual)[np.isfinite(expected)]) for (_, expected), (_, actual) in pairs
    ]
    quality = f"median difference of a coefficient: {np.median(differences):.4f}"
    return Row(kind.upper(), kaldi_seconds, lidrec_seconds, quality)


def export_frames():
    for name in SETS:
        features = FeatureDir(Path("mfcc", name), FRONTEND_DIR)
        with ArkWriter(Path(f"{name}.ark")) as writer:
            for key, _ in read_vectors(f"scp:mfcc/{name}/vad.scp"):
                if "/" not in key:
                    writer.write(key, features.read_frames(key))


def train_kaldi_ubm(gaussian_count, frame_count, iteration_count, table="scp:train.scp"):
    """Follow train_diag_ubm.sh: initialize in memory, then four EM iterations on every fifth frame."""
    subsampled = f"'ark:subsample-feats --n=5 {table} ark:-|'"
    return time_command(
        f"gmm-global-init-from-feats --num-gauss={gaussian_count} --num-gauss-init={gaussian_count // 2} "
        f"--num-frames={frame_count} --num-iters={iteration_count} --num-threads=1 {table} k.dubm;"
        f"gmm-gselect --n=30 k.dubm {subsampled} ark:gselect;"
        f"for n in 1 2 3 4; do gmm-global-acc-stats --gselect=ark:gselect k.dubm {subsampled} acc;"
        "gmm-global-est --remove-low-count-gaussians=false k.dubm acc k.dubm; done"
    )


def benchmark_ubm():
    warmup_options = PRESET, "--ubm.num-iters=1", "--ubm.frames-per-gauss=30"
    time_step(
        "train_ubm.py", *warmup_options, FRONTEND_DIR, "segments/dev", "mfcc/dev", "ubm"
    )  # fills numba's cache
    lidrec_seconds = time_step("train_ubm.py", PRESET, FRONTEND_DIR, "segments/train", "mfcc/train", "ubm")
    kaldi_seconds = train_kaldi_ubm(2048, 200000, 10)
    time_command("gmm-global-get-frame-likes k.dubm scp:dev.scp ark:likes")
    gmm = load_component(Path("ubm")).gmm
    lidrec_values = np.concatenate(
        [logsumexp(gmm.compute_log_likelihoods(frames), axis=1) for _, frames in read_matrices("scp:dev.scp")]
    )
    kaldi_values = np.concatenate([values for _, values in read_vectors("ark:likes")])
    quality = f"held-out log-likelihood: Kaldi {kaldi_values.mean():.3f}, lidrec {lidrec_values.mean():.3f}"
    return Row("UBM, 2,048 x 56", kaldi_seconds, lidrec_seconds, quality)


def read_full_segments(set_name):
    segments = SegmentDir(Path("segments", set_name)).read_segments()
    return [segment for segment in segments if not segment.duration_level.isdigit()]


def compute_dev_eer(vector_by_id, fit):
    """Train on the 30 s files, and return the mean EER on the dev clips, in percent."""
    train, dev = read_full_segments("train"), read_full_segments("dev")
    languages = sorted({segment.language for segment in train})
    train_labels = np.array([languages.index(segment.language) for segment in train])
    dev_labels = np.array([languages.index(segment.language) for segment in dev])
    folds = np.array([segment.fold for segment in train])
    classifier = fit(np.array([vector_by_id[segment.id] for segment in train]), train_labels, folds, seed=0)
    scores = classifier.decision_function(np.array([vector_by_id[segment.id] for segment in dev]))
    return 100 * metrics.compute_mean_eer(metrics.compute_detection_llrs(scores), dev_labels)


def run_statistics_steps(set_name):
    feats_dir, posteriors_dir = f"mfcc/{set_name}", f"post/{set_name}"
    seconds = time_step("compute_posteriors.py", feats_dir, FRONTEND_DIR, "ubm", posteriors_dir)
    options = PRESET, f"--training-set={str(set_name == 'train').lower()}"
    input_dirs = f"segments/{set_name}", feats_dir, posteriors_dir, FRONTEND_DIR, "ubm"
    return seconds + time_step("extract_supervectors.py", *options, *input_dirs, f"sv/{set_name}")


def compute_supervector_eer(posteriors_root):
    extractor = SupervectorExtractor(load_component(Path("ubm")), relevance_factor=1.0, normalize_length=True)
    vector_by_id = {}
    for name in SETS:
        features = FeatureDir(Path("mfcc", name), FRONTEND_DIR)
        statistics = StoredStatistics(extractor.ubm, features, Path(posteriors_root, name))
        for segment in read_full_segments(name):
            vector_by_id[segment.id] = extractor.extract_vector(statistics.accumulate_segment(segment))
    return compute_dev_eer(vector_by_id, LinearSvm.fit)


def benchmark_statistics():
    run_statistics_steps("dev")
    lidrec_seconds = run_statistics_steps("train")
    kaldi_seconds = time_command(
        "gmm-gselect --n=20 ubm/final.dubm scp:train.scp ark:train.gselect;"
        "gmm-global-acc-stats --gselect=ark:train.gselect ubm/final.dubm scp:train.scp acc"
    )
    time_command(
        "gmm-gselect --n=20 ubm/final.dubm scp:dev.scp ark:dev.gselect;"
        "for s in train dev; do mkdir -p kpost/$s;"
        "gmm-global-gselect-to-post --min-post=0.025 ubm/final.dubm scp:$s.scp ark:$s.gselect "
        "ark,scp:kpost/$s/post.ark,kpost/$s/post.scp; done"
    )
    kaldi_eer, lidrec_eer = compute_supervector_eer("kpost"), compute_supervector_eer("post")
    quality = f"GMM-SVM's mean EER from these posteriors: Kaldi {kaldi_eer:.1f} %, lidrec {lidrec_eer:.1f} %"
    return Row("posteriors and statistics", kaldi_seconds, lidrec_seconds, quality)


def train_kaldi_extractor(model, dim, iteration_count, inputs):
    return time_command(
        f"ivector-extractor-init --ivector-dim={dim} --use-weights=false "
        f"'gmm-global-to-fgmm {model} -|' k.ie;"
        f"for n in $(seq {iteration_count}); do ivector-extractor-acc-stats --num-threads=1 "
        f"--update-variances=false k.ie {inputs} acc;"
        "ivector-extractor-est --num-threads=1 k.ie acc k.ie; done"
    )


def get_statistics_dirs(set_name):
    return f"segments/{set_name}", f"mfcc/{set_name}", f"post/{set_name}", FRONTEND_DIR


def compute_ivector_eer(rspecifier_template):
    vector_by_id = {
        key: vector for name in SETS for key, vector in read_vectors(rspecifier_template.format(name))
    }
    return compute_dev_eer(vector_by_id, GaussianBackend.fit)


def benchmark_ivectors(iteration_count=2):
    options = "--ivector.dim=400", f"--ivector.num-iters={iteration_count}"
    lidrec_seconds = time_step(
        "train_ivector_extractor.py", *options, *get_statistics_dirs("train"), "ubm", "tv"
    )
    time_step("extract_ivectors.py", *get_statistics_dirs("dev"), "tv", "iv/dev")
    lidrec_seconds += time_step("extract_ivectors.py", *get_statistics_dirs("train"), "tv", "iv/train")
    kaldi_seconds = train_kaldi_extractor(
        "ubm/final.dubm", 400, iteration_count, "scp:train.scp scp:kpost/train/post.scp"
    )
    for name in SETS:
        seconds = time_command(
            f"ivector-extract --compute-objf-change=false k.ie scp:{name}.scp "
            f"scp:kpost/{name}/post.scp ark:- | ivector-normalize-length ark:- ark:{name}.iv"
        )
        if name == "train":
            kaldi_seconds += seconds
    kaldi_eer, lidrec_eer = compute_ivector_eer("ark:{}.iv"), compute_ivector_eer("scp:iv/{}/vectors.scp")
    quality = f"mean EER with one back end: Kaldi {kaldi_eer:.1f} %, lidrec {lidrec_eer:.1f} %"
    title = f"i-vectors, 2,048 x 400, {iteration_count} iterations and extraction"
    return Row(title, kaldi_seconds, lidrec_seconds, quality)


def run_benchmark(hours, work_dir):
    enter_work_dir(work_dir)
    prepare_segments(hours)
    yield benchmark_features("mfcc", "--num-ceps=7")
    yield benchmark_features("plp", "", "--plp.vtln=0")
    export_frames()
    yield benchmark_ubm()
    yield benchmark_statistics()
    yield benchmark_ivectors()
