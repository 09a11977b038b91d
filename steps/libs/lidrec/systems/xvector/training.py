"""The training loop of the x-vector network.

A step's batch consists of microbatches, each of which is a function of the seed and its position. Their
gradients are computed on one thread each and summed in order. So the result does not depend on the number of
threads, and a checkpoint needs no random state.
"""

import logging
import math
import pickle
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch.nn import functional

from lidrec.errors import LidrecError
from lidrec.metrics import compute_class_weights
from lidrec.systems.xvector.config import XvectorConfig
from lidrec.systems.xvector.distributed import ProcessGroup
from lidrec.systems.xvector.muon import Muon
from lidrec.systems.xvector.network import EcapaTdnn
from lidrec.systems.xvector.plan import MICROBATCH_SIZE, create_plan
from lidrec.systems.xvector.sampling import CropBatch, CropSampler
from lidrec.systems.xvector.training_data import NetworkData
from lidrec.utils.files import generate_unique_id
from lidrec.utils.threads import map_in_threads, stream_in_threads

logger = logging.getLogger(__name__)

CHECKPOINT_FILE = "checkpoint.pt"

_LEARNING_RATE = 5e-3
_WEIGHT_DECAY = 0.05
_WARMUP_FRACTION = 0.1  # of the steps; the learning rate then decays linearly to 0
_LOGIT_SCALE = 15.0
_NORMALIZATION_CROP_COUNT = 256
_CHECKPOINT_INTERVAL_SECONDS = 600  # within an epoch


class EpochResult(NamedTuple):
    epoch: int  # from 1
    loss: float  # the mean over the epoch's crops, with the margin
    dev_accuracy: float  # in percent, with languages weighted equally


def compute_margin_loss(cosines: torch.Tensor, labels: torch.Tensor, margin: float) -> torch.Tensor:
    """Return the mean additive margin softmax loss of `cosines` [crop_count, language_count]."""
    margins = margin * functional.one_hot(labels, cosines.shape[1])
    return functional.cross_entropy(_LOGIT_SCALE * (cosines - margins), labels)


def _create_optimizers(network: EcapaTdnn) -> list[torch.optim.Optimizer]:
    """Return Muon for the frame-level weight matrices, and AdamW for the other parameters."""
    matrices = network.list_frame_level_matrices()
    matrix_set = set(matrices)
    others = [parameter for parameter in network.parameters() if parameter not in matrix_set]
    adam = torch.optim.AdamW(others, betas=(0.9, 0.98), weight_decay=_WEIGHT_DECAY, fused=True)
    return [Muon(matrices, _WEIGHT_DECAY), adam]


class NetworkTrainer:
    def __init__(
        self, data: NetworkData, config: XvectorConfig, seed: int, process_group: ProcessGroup
    ) -> None:
        self._data = data
        self._margin = config.margin
        self._seed = seed
        self._process_group = process_group
        frontend = data.train.features.frontend
        epoch_hours = float(data.train.speech_durations.sum()) / 3600
        self.plan = create_plan(config, frontend.frame_shift_seconds, data.speech_hours, epoch_hours)
        self._microbatch_count = max(self.plan.microbatch_count, process_group.size)
        self._sampler = CropSampler(data.train, self.plan.crop_frame_count)

        torch.set_num_threads(1)
        torch.manual_seed(seed)
        input_dim = data.train.read_frames(0).shape[1]
        self.network = EcapaTdnn(input_dim, self.plan.channels, self.plan.stride, data.language_count)
        self.network.to(process_group.device)
        self._parameters = list(self.network.parameters())
        self._optimizers = _create_optimizers(self.network)
        self._completed_step_count = 0
        self._epoch_loss_sum = 0.0
        self.epoch_results: list[EpochResult] = []

    def train_network(self, checkpoint_dir: Path, report_progress: Callable[[int, int], None]) -> None:
        """Run the steps that the checkpoint in `checkpoint_dir` lacks, or all of them if there is none."""
        plan = self.plan
        logger.info(
            "Training %d channels for %d epochs of %d steps, on %d x %s.",
            *(plan.channels, plan.epoch_count, plan.steps_per_epoch),
            *(self._process_group.size, self._process_group.device),
        )
        checkpoint_path = checkpoint_dir / CHECKPOINT_FILE
        if checkpoint_path.exists():
            self._load_checkpoint(checkpoint_path)
            logger.info("Resuming after step %d of %d.", self._completed_step_count, plan.step_count)
        checkpoint_time = time.monotonic()
        remaining_steps = range(self._completed_step_count, plan.step_count)
        for microbatches in stream_in_threads(self._sample_microbatches, remaining_steps):
            self._run_step(microbatches)
            if self._process_group.rank > 0:
                continue
            report_progress(self._completed_step_count, plan.step_count)
            is_epoch_end = self._completed_step_count % plan.steps_per_epoch == 0
            if is_epoch_end:
                self._finish_epoch()
            if is_epoch_end or time.monotonic() > checkpoint_time + _CHECKPOINT_INTERVAL_SECONDS:
                self._save_checkpoint(checkpoint_path)
                checkpoint_time = time.monotonic()

    def _sample_microbatches(self, step: int) -> list[CropBatch]:
        """Return this process's share of the batch of `step`."""
        indices = range(self._process_group.rank, self._microbatch_count, self._process_group.size)
        generators = (np.random.default_rng([self._seed, step, index]) for index in indices)
        return [self._sampler.sample_augmented_crops(MICROBATCH_SIZE, rng) for rng in generators]

    def _compute_gradient(self, microbatch: CropBatch) -> torch.Tensor:
        """Return one vector: the loss, then its gradient with respect to each parameter."""
        frames, labels = (torch.from_numpy(array).to(self._parameters[0].device) for array in microbatch)
        loss = compute_margin_loss(self.network(frames), labels, self._margin)
        gradients = torch.autograd.grad(loss, self._parameters)
        return torch.cat([tensor.flatten() for tensor in (loss.detach(), *gradients)])

    def _run_step(self, microbatches: list[CropBatch]) -> None:
        if self._process_group.device == "cpu":
            vectors = map_in_threads(self._compute_gradient, microbatches)
        else:
            vectors = [self._compute_gradient(microbatch) for microbatch in microbatches]
        total = torch.stack(vectors).sum(dim=0) / self._microbatch_count
        self._process_group.sum_tensor(total)
        loss, *gradients = total.split([1, *(parameter.numel() for parameter in self._parameters)])
        if not math.isfinite(loss.item()):
            raise LidrecError(
                f"The loss is {loss.item()} in step {self._completed_step_count + 1}. "
                f"Check that the features in {self._data.train.features.path} are finite."
            )
        for parameter, gradient in zip(self._parameters, gradients, strict=True):
            parameter.grad = gradient.view_as(parameter)
        progress = (self._completed_step_count + 0.5) / self.plan.step_count
        rate_factor = min(progress / _WARMUP_FRACTION, (1 - progress) / (1 - _WARMUP_FRACTION))
        for optimizer in self._optimizers:
            optimizer.param_groups[0]["lr"] = _LEARNING_RATE * rate_factor
            optimizer.step()
        self._completed_step_count += 1
        self._epoch_loss_sum += loss.item()

    def _finish_epoch(self) -> None:
        crops = self._sampler.sample_crops(_NORMALIZATION_CROP_COUNT, np.random.default_rng(self._seed))
        self.network.estimate_normalization(torch.from_numpy(crops.frames).to(self._parameters[0].device))
        mean_loss = self._epoch_loss_sum / self.plan.steps_per_epoch
        result = EpochResult(
            len(self.epoch_results) + 1, round(mean_loss, 4), round(self._measure_accuracy(), 2)
        )
        logger.info("Epoch %d: loss %.3f, accuracy on dev %.1f %%.", *result)
        self.epoch_results.append(result)
        self._epoch_loss_sum = 0.0

    def _measure_accuracy(self) -> float:
        """Classify the validation chunks by the network's own output layer."""
        chunks = self._data.validation
        self.network.eval()

        @torch.inference_mode()
        def classify_chunk(index: int) -> int:
            frames = torch.from_numpy(chunks.read_frames(index)).to(self._parameters[0].device)
            return int(self.network(frames[None]).argmax())

        predictions = map_in_threads(classify_chunk, range(len(chunks.labels)))
        self.network.train()
        return float(100 * compute_class_weights(chunks.labels) @ (chunks.labels == predictions))

    def _save_checkpoint(self, path: Path) -> None:
        state = {
            "network": self.network.state_dict(),
            "optimizers": [optimizer.state_dict() for optimizer in self._optimizers],
            "completed_step_count": self._completed_step_count,
            "epoch_loss_sum": self._epoch_loss_sum,
            "epoch_results": [tuple(result) for result in self.epoch_results],
        }
        temporary_path = path.with_name(generate_unique_id())
        with temporary_path.open(
            "wb"
        ) as file:  # given a path, torch.save reports a full disk as RuntimeError
            torch.save(state, file)
        temporary_path.replace(path)

    def _load_checkpoint(self, path: Path) -> None:
        try:
            state = torch.load(path, map_location="cpu")
        except RuntimeError, EOFError, OSError, pickle.UnpicklingError:
            raise LidrecError(f"{path}: this checkpoint is corrupt. Delete it and rerun.") from None
        self.network.load_state_dict(state["network"])
        for optimizer, optimizer_state in zip(self._optimizers, state["optimizers"], strict=True):
            optimizer.load_state_dict(optimizer_state)
        self._completed_step_count = state["completed_step_count"]
        self._epoch_loss_sum = state["epoch_loss_sum"]
        self.epoch_results = [EpochResult(*values) for values in state["epoch_results"]]
