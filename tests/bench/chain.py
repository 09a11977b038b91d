"""The i-vector system on 14 languages of Common Voice, from 8 kHz WAV to the EER, against Kaldi's chain.

Kaldi's side follows its lre07 recipe, cut down to this much speech: a diagonal UBM of 256, i-vectors of 200,
no VTLN. Its scores get our calibration. Our side is run.sh with those sizes and no augmentation or plots:
first with Kaldi's 56 dimensions and one mixture, then with our default features, which have VTLN.
It also checks the data,
scores the 30, 10 and 3 s conditions, cross-validates and exports a model.
"""

import csv

import numpy as np
from acoustic import train_kaldi_extractor, train_kaldi_ubm
from speech_sets import read_clip_rows, read_clips, write_data_dir
from timing import CORPORA, CV14, ROOT, Row, enter_work_dir, time_command, write_lines

from lidrec import metrics
from lidrec.classifiers.linear_fusion import LinearFusion
from lidrec.io.kaldi_table import read_vectors

SETS, LANGUAGES = ("train", "dev", "test"), CV14.split(",")
SAME_SIZE_OPTIONS = (
    "--mfcc.pitch=false",
    "--vad.method=energy",
    "--ubm.near-view=false",
    "--ubm.squares=false",
    "--ubm.posterior-scale=1",
)


def prepare_data_dirs():
    """Write the data directories, and return each set's label by utterance id."""
    locale_dirs = [CORPORA / "common_voice" / language for language in LANGUAGES]
    labels_by_set = {}
    for name in SETS:
        language_by_id = write_data_dir(name, read_clips(locale_dirs, name))
        speakers = [
            row["client_id"] for locale_dir in locale_dirs for row in read_clip_rows(locale_dir, name)
        ]
        write_lines(f"data/{name}/utt2spk", map(" ".join, zip(language_by_id, speakers, strict=True)))
        labels_by_set[name] = {key: LANGUAGES.index(language) for key, language in language_by_id.items()}
    return labels_by_set


def read_kaldi_scores(set_name, label_by_id):
    """Return the arguments of LinearFusion.fit: scores, equal durations and labels."""
    scores_by_id = dict(read_vectors(f"ark:{set_name}.scores"))
    scores = np.array([scores_by_id.get(key, np.zeros(len(LANGUAGES))) for key in label_by_id])
    return scores[None], np.ones(len(scores)), np.array(list(label_by_id.values()))


def run_kaldi_chain(labels_by_set):
    """Return the processor seconds, and the test EER in percent."""
    write_lines("classes", (f"{key} {label}" for key, label in labels_by_set["train"].items()))
    set_loop = f"for s in {' '.join(SETS)}; do "
    seconds = time_command(
        set_loop + "compute-mfcc-feats --sample-frequency=8000 --dither=0 --frame-length=20 --low-freq=20 "
        "--high-freq=3700 --num-ceps=7 scp:data/$s/wav.scp ark:mfcc;"
        "compute-vad --vad-energy-threshold=5.5 --vad-energy-mean-scale=0.5 ark:mfcc ark:vad;"
        "apply-cmvn-sliding --norm-vars=false --center=true --cmn-window=300 ark:mfcc ark:- |"
        "add-deltas-sdc ark:- ark:- | select-voiced-frames ark:- ark:vad ark,scp:$s.ark,$s.scp; done"
    )
    seconds += train_kaldi_ubm(256, 500000, 20)
    seconds += time_command(
        set_loop + "gmm-gselect --n=20 k.dubm scp:$s.scp ark:- |"
        "gmm-global-gselect-to-post --min-post=0.025 k.dubm scp:$s.scp ark:- ark:$s.post; done"
    )
    seconds += train_kaldi_extractor("k.dubm", 200, 5, "scp:train.scp ark:train.post")
    seconds += time_command(
        set_loop + "ivector-extract --compute-objf-change=false k.ie scp:$s.scp ark:$s.post ark:- |"
        "ivector-normalize-length ark:- ark:$s.iv; done;"
        "logistic-regression-train --max-steps=35 --normalizer=0.001 ark:train.iv ark:classes model;"
        "for s in dev test; do logistic-regression-eval model ark:$s.iv ark:$s.scores; done"
    )
    calibration = LinearFusion.fit(*read_kaldi_scores("dev", labels_by_set["dev"]))
    scores, durations, labels = read_kaldi_scores("test", labels_by_set["test"])
    llrs = metrics.compute_detection_llrs(calibration.decision_function(scores, durations))
    return seconds, 100 * metrics.eer(llrs, labels)


def run_recipe(name, *options):
    options += "--ubm.num-gauss=256", "--ivector.dim=200", "--augment.copies=0", "--scoring.plots=false"
    options += "--corpus=kaldi", "--corpus-dir=data", "--systems=ivector", "--nj=1", "--stage=0"
    time_command(ROOT / "run.sh", "--work-dir=warm", "--data.max-hours=0.01", *options)  # fills numba's cache
    seconds = time_command(ROOT / "run.sh", f"--work-dir={name}", *options)
    with open(f"{name}/exp/results.tsv") as file:
        rows = {(row["system"], row["duration"]): row for row in csv.DictReader(file, delimiter="\t")}
    return seconds, float(rows["ivector", "full"]["eer"])


def run_benchmark(hours, work_dir):
    enter_work_dir(work_dir)
    kaldi_seconds, kaldi_eer = run_kaldi_chain(prepare_data_dirs())
    for name, options in (("same_size", SAME_SIZE_OPTIONS), ("default_features", ())):
        seconds, eer = run_recipe(name, *options)
        quality = f"EER: Kaldi {kaldi_eer:.1f} %, lidrec {eer:.1f} %"
        yield Row(f"cv14, WAV to EER, {name.replace('_', ' ')}", kaldi_seconds, seconds, quality)
