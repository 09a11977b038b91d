"""Time monophone training and lattice decoding against Kaldi's programs, which must be on PATH.

Both sides are whole processes on one thread, timed in CPU seconds, with the same features, transcripts,
number of Gaussians and phone loop. Kaldi gets finished 39-dimensional frames, and its graphs are built
outside the timing; its training follows steps/train_mono.sh. Our lattices are not determinized, so Kaldi is
timed without determinization, which would take most of its time. Its phone error rate and lattice depth are
those of its usual lattices, and our beam is set to match that depth. Lattices are decoded at an acoustic
scale of 0.1 and rescored at the best of ACOUSTIC_SCALES. The training row evaluates our model without that
approximation, by decoding at each scale.
The speech is LIDREC_CORPORA/transcribed with augmented copies or, without that directory, synthetic.
"""

import math
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
from timing import CORPORA, ROOT, Row, enter_work_dir, time_command, time_step, write_lines

from lidrec.io.kaldi_lattice import read_lattices
from lidrec.io.kaldi_table import ArkWriter
from lidrec.phone_recognition.alignment import compute_edit_distance
from lidrec.phone_recognition.lattice import find_best_path
from lidrec.phone_recognition.phone_set import SILENCE_PHONE, encode_transcripts
from lidrec.phone_recognition.training import NO_FOLD
from lidrec.segmentation.segments import SegmentDir
from lidrec.systems.feature_dir import FeatureDir
from lidrec.systems.pprlm.config import PhonesConfig
from lidrec.systems.pprlm.training_plan import RecognizerPlan, create_training_set
from lidrec.systems.pprlm.transcripts import Phonemizer, read_transcribed_utterances
from lidrec.systems.serialization import load_component, save_component

FRONTEND_DIR = Path("exp/plp/frontend")
FEATS_DIR = Path("exp/plp/feats/train")
SEGMENTS_DIR = Path("exp/segments/train")
MODEL_DIR = Path("ours")
PRIOR_WEIGHT = 1.0  # a plain unigram
ACOUSTIC_SCALES = (0.1, 0.15, 0.2, 0.3)
KALDI_REALIGN_ITERATIONS = {*range(1, 11), 12, 14, 16, 18, 20, 23, 26, 29, 32, 35, 38}


def prepare_features(hours):
    """Run stages 0 and 1, and write the frames for Kaldi. Returns the kind of speech."""
    corpus_dir = CORPORA / "transcribed"
    copy_count = math.ceil(hours / 2) - 1  # train gets about 2 hours of the real speech
    hours_per_language = hours / (1 + copy_count) / 2
    if corpus_dir.is_dir():
        options = ["--corpus=common_voice", f"--corpus-dir={corpus_dir}", "--languages=en,zh-CN"]
        options += [f"--data.max-hours={1.35 * hours_per_language}"]
        options += ["--data.dev-share=0.03", "--data.test-share=0.03"]
    else:
        options = ["--demo.languages=en,de", "--demo.train-speakers=60"]
        options += [f"--demo.train-seconds={max(60 * hours_per_language, 3)}"]
    options += ["--vad.method=energy"]
    options += ["--work-dir=.", "--systems=pprlm", "--stop-stage=1", f"--augment.copies={copy_count}"]
    time_command(ROOT / "run.sh", *options)
    features = FeatureDir(FEATS_DIR, FRONTEND_DIR)
    with ArkWriter(Path("frames.ark")) as writer:
        for shard in SegmentDir(SEGMENTS_DIR).shard_durations:
            for chunk_id, frames in features.read_shard_frames(shard):
                writer.write(chunk_id, frames)
    return "real" if corpus_dir.is_dir() else "synthetic"


def prepare_plan():
    """Write the plan of one recognizer that never trains on its validation speakers."""
    phonemizer = Phonemizer(PhonesConfig(), ROOT / "conf" / "voices.conf")
    utterances_by_language = read_transcribed_utterances(SegmentDir(SEGMENTS_DIR), phonemizer, seed=0)
    utterances = [
        utterance._replace(fold=NO_FOLD)
        for language_utterances in utterances_by_language.values()
        for utterance in language_utterances
        if len(utterance.chunk_ids) == 1
    ]
    training_set = create_training_set("mono", list(utterances_by_language), utterances, 64, seed=0)
    utterances = [utterance for utterance in training_set.utterances if utterance.fold == NO_FOLD]
    training_set = training_set._replace(utterances=utterances)
    Path("plan").mkdir(exist_ok=True)
    RecognizerPlan([training_set._replace(validation_utterances=[])]).write(Path("plan"))
    return training_set


def write_scp_subset(name, chunk_ids):
    entries = dict(line.split(None, 1) for line in Path("frames.scp").read_text().splitlines())
    write_lines(name, (f"{chunk_id} {entries[chunk_id]}" for chunk_id in chunk_ids))


def write_kaldi_lexicon(word_ids):
    """Write L.txt, with optional silence between words. State 1 starts a word, and state 2 a silence."""
    arcs, state_count = ["0 1 0 0 0.69", "0 1 1 0 0.69", "2 1 1 0", "1"], 3
    for pronunciation, word_id in word_ids.items():
        states = [1, *range(state_count, state_count + len(pronunciation) - 1)]
        state_count += len(pronunciation) - 1
        for index, (source, phone) in enumerate(zip(states, pronunciation, strict=True)):
            targets = [(states[index + 1], 0)] if index + 1 < len(pronunciation) else [(1, 0.69), (2, 0.69)]
            arcs += [
                f"{source} {target} {phone} {0 if index else word_id} {cost}" for target, cost in targets
            ]
    write_lines("L.txt", arcs)


def prepare_kaldi(training_set):
    """Write the transcripts, topology, lexicon and phone loop. Phones are numbered from 1."""
    labels = {phone: label for label, phone in enumerate(training_set.phones, 1)}
    word_ids, transcripts = {}, {}
    for utterance in sorted(training_set.utterances, key=lambda utterance: utterance.chunk_ids[0]):
        words = " ".join(utterance.transcript).split(SILENCE_PHONE)
        pronunciations = filter(None, (tuple(map(labels.get, word.split())) for word in words))
        transcripts[utterance.chunk_ids[0]] = [
            word_ids.setdefault(word, len(word_ids) + 1) for word in pronunciations
        ]
    write_lines("text", (" ".join([chunk_id, *map(str, words)]) for chunk_id, words in transcripts.items()))
    write_scp_subset("train.scp", transcripts)
    states = [
        f"<State> {n} <PdfClass> {n} <Transition> {n} 0.75 <Transition> {n + 1} 0.25 </State>"
        for n in range(3)
    ]
    entry = ["<ForPhones>", *map(str, labels.values()), "</ForPhones>", *states, "<State> 3 </State>"]
    write_lines("topo", ["<Topology>", "<TopologyEntry>", *entry, "</TopologyEntry>", "</Topology>"])
    write_kaldi_lexicon(word_ids)
    counts = Counter(*utterance.transcript for utterance in training_set.utterances)
    costs = {n: -PRIOR_WEIGHT * math.log((counts[phone] + 1) / counts.total()) for phone, n in labels.items()}
    write_lines("G.txt", [*(f"0 0 {n} {n} {cost}" for n, cost in costs.items()), "0"])
    time_command("fstcompile L.txt | fstarcsort --sort_type=olabel >L.fst; fstcompile G.txt G.fst")


def train_kaldi(pdf_count, gaussian_count):
    seconds = time_command(
        "gmm-init-mono '--train-feats=ark:subset-feats --n=10 scp:train.scp ark:-|' topo 39 m.mdl tree;"
        "compile-train-graphs tree m.mdl L.fst ark:text ark:graphs;"
        "align-equal-compiled ark:graphs scp:train.scp ark:ali;"
        "gmm-acc-stats-ali m.mdl scp:train.scp ark:ali acc;"
        f"gmm-est --min-gaussian-occupancy=3 --mix-up={pdf_count} --power=0.25 m.mdl acc m.mdl"
    )
    for iteration in range(1, 40):
        script = ""
        if iteration in KALDI_REALIGN_ITERATIONS:
            options = f"--acoustic-scale=0.1 --self-loop-scale=0.1 --beam={6 if iteration == 1 else 10}"
            script = f"gmm-align-compiled {options} --retry-beam=40 m.mdl ark:graphs scp:train.scp ark:ali;"
        size = pdf_count + (gaussian_count - pdf_count) * min(iteration - 1, 30) // 30
        script += "gmm-acc-stats-ali m.mdl scp:train.scp ark:ali acc;"
        seconds += time_command(f"{script}gmm-est --mix-up={size} --power=0.25 m.mdl acc m.mdl")
    return seconds


def list_evaluated_chunks(training_set):
    utterances = (*training_set.validation_utterances, *training_set.utterances[:95])
    return [utterance.chunk_ids[0] for utterance in utterances]


def decode_kaldi(training_set):
    """Time the search on all speech, and write determinized lattices of the evaluated chunks."""
    time_command(
        "fstcomposecontext --context-size=1 --central-position=0 ilabels G.fst | fstarcsort >CG.fst;"
        "make-h-transducer ilabels tree m.mdl H.fst; fsttablecompose H.fst CG.fst | fstrmepslocal |"
        "add-self-loops --self-loop-scale=0.1 --reorder=true m.mdl >HCG.fst"
    )
    write_scp_subset("evaluated.scp", list_evaluated_chunks(training_set))
    search = "gmm-latgen-faster --acoustic-scale=0.1 --beam=13 --lattice-beam=3"
    time_command(f"{search} m.mdl HCG.fst scp:evaluated.scp ark:- | gzip -1 >lat.gz")
    return time_command(f"{search} --determinize-lattice=false m.mdl HCG.fst ark:frames.ark ark:/dev/null")


def compute_error_rate(lattices, training_set, acoustic_scale):
    """Return the phone error rate of the validation utterances in percent, without silences."""
    error_count = phone_count = 0
    for utterance in training_set.validation_utterances:
        reference = encode_transcripts([utterance.transcript], training_set.phones)[0] + 1
        hypothesis = find_best_path(lattices[utterance.chunk_ids[0]], acoustic_scale).labels
        error_count += compute_edit_distance(reference[reference > 1], hypothesis[hypothesis > 1])
        phone_count += np.count_nonzero(reference > 1)
    return 100 * error_count / phone_count


def compute_depth(lattices):
    """Return the mean number of arcs that cross a frame."""
    arc_frame_count = sum(int(lattice.frame_counts.sum()) for lattice in lattices)
    return arc_frame_count / sum(int(find_best_path(lattice, 0.1).frame_counts.sum()) for lattice in lattices)


def evaluate_archives(paths, training_set):
    """Return the phone error rate at the best acoustic scale, and the lattice depth."""
    chunk_ids = set(list_evaluated_chunks(training_set))
    lattices = {key: lattice for path in paths for key, lattice in read_lattices(path) if key in chunk_ids}
    error_rate = min(compute_error_rate(lattices, training_set, scale) for scale in ACOUSTIC_SCALES)
    return error_rate, compute_depth(lattices.values())


def decode_chunks(frames_by_chunk, **options):
    model = replace(load_component(MODEL_DIR), **options)
    return {chunk_id: next(model.decode_lattices(frames)) for chunk_id, frames in frames_by_chunk.items()}


def match_depth(frames_by_chunk, depth):
    """Save our recognizer again, with the beam that gives lattices of this depth."""
    low, high = 0.0, 10.0
    for _ in range(8):
        beam = (low + high) / 2
        if compute_depth(decode_chunks(frames_by_chunk, beam=beam).values()) < depth:
            low = beam
        else:
            high = beam
    save_component(replace(load_component(MODEL_DIR), beam=high), Path("matched"))
    for path in Path("matched").iterdir():  # the model's arrays are memory-mapped while they are saved
        path.replace(MODEL_DIR / path.name)


def run_benchmark(hours, work_dir, gaussians=2000):
    """Return the rows of training and of decoding. With little speech the models are smaller."""
    enter_work_dir(work_dir)
    speech_kind = prepare_features(hours)
    training_set = prepare_plan()
    prepare_kaldi(training_set)
    arguments = [f"--phones.num-gauss={gaussians}", f"--phones.prior-weight={PRIOR_WEIGHT}"]
    arguments += ["--phones.frame-step=1"]  # Kaldi scores every frame
    arguments += ["plan", FEATS_DIR, FRONTEND_DIR, MODEL_DIR]
    time_step("train_recognisers.py", "--phones.num-iters=2", *arguments)  # fills numba's cache
    frames_option = f"--phones.frames-per-gauss={max(200, round(60 * hours))}"  # Kaldi trains on every frame
    our_training_seconds = time_step(
        "train_recognisers.py", frames_option, "--phones.num-iters=32", *arguments
    )
    gaussian_count = len(load_component(MODEL_DIR).recognizers[0].acoustic_model.weights)
    kaldi_training_seconds = train_kaldi(3 * len(training_set.phones), gaussian_count)
    kaldi_decoding_seconds = decode_kaldi(training_set)
    kaldi_error_rate, kaldi_depth = evaluate_archives([Path("lat.gz")], training_set)

    features = FeatureDir(FEATS_DIR, FRONTEND_DIR)
    frames_by_chunk = {
        chunk_id: features.read_frames(chunk_id) for chunk_id in list_evaluated_chunks(training_set)
    }
    match_depth(frames_by_chunk, kaldi_depth)
    arguments = ["--phones.copies=32", FEATS_DIR, SEGMENTS_DIR, FRONTEND_DIR, MODEL_DIR, "lattices"]
    our_decoding_seconds = time_step("decode_lattices.py", *arguments)
    rescored_error_rate, our_depth = evaluate_archives(Path("lattices").glob("mono/lat.*.gz"), training_set)
    decoded_error_rate = min(
        compute_error_rate(
            decode_chunks(frames_by_chunk, prior_weight=PRIOR_WEIGHT * 0.1 / scale, beam=0), training_set, 0.1
        )
        for scale in ACOUSTIC_SCALES
    )

    training_hours = sum(utterance.speech_duration for utterance in training_set.utterances) / 3600
    decoded_hours = sum(SegmentDir(SEGMENTS_DIR).shard_durations.values()) / 3600
    errors = f"phone errors: Kaldi {kaldi_error_rate:.1f} %"
    depths = f"depth: Kaldi {kaldi_depth:.1f}, ours {our_depth:.1f}"
    return [
        Row(
            f"monophones, {gaussian_count} Gaussians, {training_hours:.2f} h {speech_kind}",
            kaldi_training_seconds,
            our_training_seconds,
            f"{errors}, ours {decoded_error_rate:.1f} %",
        ),
        Row(
            f"phone lattices, {decoded_hours:.2f} h {speech_kind}",
            kaldi_decoding_seconds,
            our_decoding_seconds,
            f"{errors}, ours {rescored_error_rate:.1f} %; {depths}",
        ),
    ]
