#!/usr/bin/env python3
"""Time `xvector`'s training to the dev accuracy of SpeechBrain's ECAPA-TDNN, in a finished run.

Both networks train on one thread from random weights, on the run's filterbanks, with the same sampler, crops
and augmentation, and classify all of dev's segments with their own output layer. The baseline has the layers,
the classifier and the loss of SpeechBrain's CommonLanguage recipe. That recipe fine-tunes 1,024 channels at a
learning rate of 1e-4, which would learn nothing in this time, so the defaults here are smaller and faster.
They also omit its angular margin, which makes the first steps harder.

The target is the baseline's best accuracy in 10 validations, and its time is that of the first to reach it.
`xvector` then trains anew for 1, 2, 3, 4, 6, ... epochs, until a final network reaches the target. Times are
processor seconds without validation. SpeechBrain must be importable.

Example:
  . ./path.sh; tests/bench/speechbrain_ecapa.py --baseline-seconds 400 /tmp/cv14
"""

import argparse
import os
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from speechbrain.lobes.models.ECAPA_TDNN import ECAPA_TDNN, Classifier
from speechbrain.nnet.losses import AdditiveAngularMargin, LogSoftmaxWrapper
from timing import ONE_THREAD, Row

from lidrec.metrics import compute_class_weights
from lidrec.model_selection.training_set import TrainingSet
from lidrec.systems.feature_dir import FeatureDir
from lidrec.systems.xvector.config import XvectorConfig
from lidrec.systems.xvector.distributed import ProcessGroup
from lidrec.systems.xvector.sampling import CropSampler
from lidrec.systems.xvector.training import NetworkTrainer
from lidrec.systems.xvector.training_data import LabeledChunks, NetworkData

VALIDATION_COUNT = 10
BASELINE_BATCH_SIZE = 32
EPOCH_COUNTS = (1, 2, 3, 4, 6, 8, 12, 16, 24)


def read_data():
    """Return the training data, and all of dev."""
    segments_dirs = [Path("exp/segments", name) for name in ("train", "dev")]
    features = [
        FeatureDir(Path("exp/xvector/feats", name), Path("exp/xvector/frontend")) for name in ("train", "dev")
    ]
    rows = TrainingSet.read(*segments_dirs).hold_out_dev()
    dev = LabeledChunks.from_rows(features[1], rows, np.flatnonzero(rows.held_out))
    # The trainer validates after each epoch, within the timed call. One chunk makes that negligible.
    one_chunk = LabeledChunks.from_rows(features[1], rows, np.flatnonzero(rows.held_out)[:1])
    return replace(NetworkData.read(*segments_dirs, *features), validation=one_chunk), dev


@torch.no_grad()
def measure_accuracy(network, dev):
    network.eval()
    frames = (torch.from_numpy(dev.read_frames(index))[None] for index in range(len(dev.labels)))
    predictions = [int(network(chunk).argmax()) for chunk in frames]
    network.train()
    return 100 * compute_class_weights(dev.labels) @ (dev.labels == predictions)


def train_baseline(data, dev, arguments):
    """Yield (training seconds, dev accuracy). The learning rate decays to a tenth, as in the recipe."""
    torch.manual_seed(arguments.seed)
    channels = [arguments.channels] * 4 + [3 * arguments.channels]
    embedding_model = ECAPA_TDNN(
        data.train.read_frames(0).shape[1], activation=torch.nn.LeakyReLU, channels=channels
    )
    network = torch.nn.Sequential(embedding_model, Classifier(192, out_neurons=data.language_count))
    compute_loss = LogSoftmaxWrapper(AdditiveAngularMargin(margin=arguments.margin, scale=30))
    optimizer = torch.optim.Adam(network.parameters(), weight_decay=2e-6)
    sampler = CropSampler(
        data.train, round(XvectorConfig.crop_seconds / data.train.features.frontend.frame_shift_seconds)
    )
    rng = np.random.default_rng(arguments.seed)
    seconds = 0
    for end_seconds in np.linspace(0, arguments.baseline_seconds, VALIDATION_COUNT + 1)[1:]:
        while seconds < end_seconds:
            start_time = time.process_time()
            optimizer.param_groups[0]["lr"] = arguments.learning_rate * (
                1 - 0.9 * seconds / arguments.baseline_seconds
            )
            frames, labels = map(torch.from_numpy, sampler.sample_augmented_crops(BASELINE_BATCH_SIZE, rng))
            optimizer.zero_grad()
            compute_loss(network(frames), labels[:, None]).backward()
            torch.nn.utils.clip_grad_norm_(network.parameters(), 5.0)  # as speechbrain.Brain does
            optimizer.step()
            seconds += time.process_time() - start_time
        yield seconds, measure_accuracy(network, dev)


def train_xvector(data, dev, epoch_count, seed):
    """Return the training seconds and the dev accuracy."""
    start_time = time.process_time()
    trainer = NetworkTrainer(data, XvectorConfig(num_epochs=epoch_count), seed, ProcessGroup())
    with tempfile.TemporaryDirectory() as checkpoint_dir:
        trainer.train_network(Path(checkpoint_dir), lambda *counts: None)
    return time.process_time() - start_time, measure_accuracy(trainer.network, dev)


def compare_training_times(arguments):
    data, dev = read_data()
    history = []
    for seconds, accuracy in train_baseline(data, dev, arguments):
        print(f"SpeechBrain\t{seconds:.0f} s\t{accuracy:.1f} %", flush=True)
        history.append((seconds, accuracy))
    baseline_seconds, target_accuracy = max(history, key=lambda point: point[1])
    for epoch_count in EPOCH_COUNTS:
        seconds, accuracy = train_xvector(data, dev, epoch_count, arguments.seed)
        print(f"xvector, {epoch_count} epochs\t{seconds:.0f} s\t{accuracy:.1f} %", flush=True)
        if accuracy >= target_accuracy or seconds > baseline_seconds:
            break
    quality = f"accuracy {target_accuracy:.1f} and {accuracy:.1f} % on {len(dev.labels)} dev segments"
    print(Row("training to the baseline's best", baseline_seconds, seconds, quality))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--baseline-seconds", type=float, default=400, help="the baseline's training time")
    parser.add_argument("--channels", type=int, default=128, help="the baseline's width")
    parser.add_argument("--learning-rate", type=float, default=2e-3, help="the baseline's initial one")
    parser.add_argument("--margin", type=float, default=0.0, help="the baseline's; its recipe has 0.2")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("work_dir", type=Path)
    arguments = parser.parse_args()
    os.chdir(arguments.work_dir)
    os.environ.update(ONE_THREAD)
    torch.set_num_threads(1)
    compare_training_times(arguments)
