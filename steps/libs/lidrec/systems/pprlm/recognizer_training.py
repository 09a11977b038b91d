"""Training the GMM phone recognizers of a plan together, iteration by iteration."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from lidrec.errors import LidrecError
from lidrec.phone_recognition import training
from lidrec.phone_recognition.decoder import STATES_PER_PHONE
from lidrec.phone_recognition.phone_set import encode_transcripts
from lidrec.phone_recognition.training import (
    NO_FOLD,
    TrainingExample,
    TrainingIteration,
    TrainingState,
    plan_iterations,
)
from lidrec.systems.feature_dir import FeatureDir
from lidrec.systems.pprlm.config import PhonesConfig
from lidrec.systems.pprlm.extractor import FRAMES_PER_SECOND, ParallelRecognizers, upsample_frames
from lidrec.systems.pprlm.recognizer_dir import RecognizerSummary, TrainedRecognizers, format_error_rate
from lidrec.systems.pprlm.training_plan import RecognizerPlan, RecognizerTrainingSet
from lidrec.systems.pprlm.transcripts import TrainingUtterance, sum_original_durations
from lidrec.systems.trainer_base import Accumulator, ArrayTrainer
from lidrec.utils.arrays import Matrix

_MIN_FRAMES_PER_GAUSSIAN = 100
_MAX_GAUSSIANS_PER_SPEAKER = 15  # beyond one per pdf; more would model the speakers' voices
_MIN_SAMPLED_GAUSSIANS = 300  # an iteration reads the frames for at least this many Gaussians
_FINAL_SAMPLE_FACTOR = 6  # the iteration whose estimate is kept reads this many times the frames
_TRIPHONE_GAUSSIAN_FACTOR = 2.5  # relative to the monophone recognizer
_SHARD_SECONDS = 3600.0
_MAX_SECONDS_IN_ONE_JOB = 36 * 3600.0  # of the largest iteration, summed over the recognizers


class IterationTask(NamedTuple):
    iteration: TrainingIteration
    utterances: Sequence[TrainingUtterance]


class _RecognizerSchedule(NamedTuple):
    name: str
    phones: tuple[str, ...]
    features: FeatureDir  # of the transcribed utterances
    tasks: list[IterationTask]
    initial_state: TrainingState

    @property
    def max_task_duration(self) -> float:
        return max(sum(utterance.speech_duration for utterance in task.utterances) for task in self.tasks)

    @property
    def shard_count(self) -> int:
        return max(math.ceil(self.max_task_duration / _SHARD_SECONDS), 2)


def _compute_max_gaussian_count(utterances: Sequence[TrainingUtterance], pdf_count: int) -> int:
    frame_count = FRAMES_PER_SECOND * sum(utterance.speech_duration for utterance in utterances)
    speaker_count = len({utterance.speaker for utterance in utterances})
    speaker_limit = pdf_count + _MAX_GAUSSIANS_PER_SPEAKER * speaker_count
    return int(min(frame_count / _MIN_FRAMES_PER_GAUSSIAN, speaker_limit))


def _plan_schedule(
    training_set: RecognizerTrainingSet, retraining: Sequence[TrainingUtterance], config: PhonesConfig
) -> list[TrainingIteration]:
    """List a recognizer's iterations, from the flat start to any on the `retraining` utterances."""
    pdf_count = STATES_PER_PHONE * len(training_set.phones)
    gaussian_count = min(config.num_gauss, _compute_max_gaussian_count(training_set.utterances, pdf_count))
    if training_set.is_synthetic:  # most Gaussians are added on real speech
        gaussian_count = min(gaussian_count, 2 * pdf_count)
    single_gaussian_iteration_count = config.num_iters // 6
    iterations = [TrainingIteration("flat_start")]
    iterations += [TrainingIteration("align")] * single_gaussian_iteration_count
    growth_iteration_count = config.num_iters - single_gaussian_iteration_count
    iterations += plan_iterations("align", growth_iteration_count, pdf_count, gaussian_count)
    if training_set.is_triphone:
        gaussian_count = int(_TRIPHONE_GAUSSIAN_FACTOR * gaussian_count)
        leaf_count = max(min(config.num_leaves, gaussian_count // 2), pdf_count)
        iterations.append(TrainingIteration("tie", leaf_count))
        iterations += plan_iterations("align", config.num_iters // 2, leaf_count, gaussian_count)
    iterations.append(TrainingIteration("validate"))

    if training_set.is_synthetic:
        final_count = min(config.num_gauss, _compute_max_gaussian_count(retraining, pdf_count))
        initial_count = max(gaussian_count, pdf_count)
        iterations += plan_iterations("retrain", config.synthetic_iters, initial_count, final_count)
    elif retraining and not training_set.is_triphone:
        iterations += [TrainingIteration("retrain")] * config.retrain_iters
    return iterations


def _assign_utterances(
    iterations: Sequence[TrainingIteration],
    gaussian_count: int,
    training_set: RecognizerTrainingSet | None,
    retraining: Sequence[TrainingUtterance],
    config: PhonesConfig,
) -> Iterator[IterationTask]:
    """Give each iteration the next utterances, as many as its Gaussians need.

    So the training time does not grow with the corpus. `gaussian_count` is the initial model's.
    """
    transcribed = training_set.utterances if training_set else ()
    transcribed_cycle, retraining_cycle = itertools.cycle(transcribed), itertools.cycle(retraining)
    for iteration, next_iteration in itertools.pairwise([*iterations, None]):
        assert iteration is not None
        if iteration.kind == "validate":
            yield IterationTask(iteration, training_set.validation_utterances if training_set else ())
            continue
        sampled_gaussian_count: float = max(gaussian_count, _MIN_SAMPLED_GAUSSIANS)
        if iteration.kind == "tie":
            sampled_gaussian_count = max(_TRIPHONE_GAUSSIAN_FACTOR * config.num_gauss, _MIN_SAMPLED_GAUSSIANS)
        duration = sampled_gaussian_count * config.frames_per_gauss / FRAMES_PER_SECOND
        if next_iteration is None or next_iteration.kind == "validate":
            duration *= _FINAL_SAMPLE_FACTOR
        if iteration.kind == "retrain":
            candidates = itertools.islice(retraining_cycle, len(retraining))
        else:
            candidates = itertools.islice(transcribed_cycle, len(transcribed))
        utterances = []
        for utterance in candidates:
            utterances.append(utterance)
            duration -= utterance.speech_duration
            if duration <= 0:
                break
        yield IterationTask(iteration, utterances)
        gaussian_count = max(gaussian_count, iteration.gaussian_count)


class RecognizerTrainer(ArrayTrainer):
    """The model is each recognizer's `TrainingState`, by name. A shard is a part of one recognizer's task.

    Args:
        features: of the plan's real speech.
        synthetic_features: of the plan's synthetic speech; not read if it has none.
        pretrained: recognizers from the phone corpus, which precede the plan's in the output. Those that use
            GMMs are retrained for --phones.retrain-iters iterations.
    """

    def __init__(
        self,
        plan: RecognizerPlan,
        features: FeatureDir,
        synthetic_features: FeatureDir,
        pretrained: TrainedRecognizers | None,
        config: PhonesConfig,
        seed: int,
    ) -> None:
        self._plan = plan
        self._features = features
        self._pretrained = pretrained
        self._config = config
        self._seed = seed
        self._fold_count = 1 + max([NO_FOLD, *(utterance.fold for utterance in self._list_utterances())])
        self._schedules = [
            *(self._schedule_retraining(pretrained.by_held_out_fold[NO_FOLD]) if pretrained else ()),
            *(self._schedule_training(data, synthetic_features) for data in plan.training_sets),
        ]
        self.iteration_count = max((len(schedule.tasks) for schedule in self._schedules), default=0)
        self.shards = {
            f"{index}-{part}": schedule.max_task_duration / schedule.shard_count
            for index, schedule in enumerate(self._schedules)
            for part in range(schedule.shard_count)
        }
        self.fits_in_one_job = sum(self.shards.values()) < _MAX_SECONDS_IN_ONE_JOB
        self.summaries: list[RecognizerSummary] = []  # of the plan's recognizers, after `write_model`

    def _list_utterances(self) -> Iterator[TrainingUtterance]:
        """Yield the plan's utterances of real speech."""
        yield from self._plan.retraining_utterances
        for training_set in self._plan.training_sets:
            if not training_set.is_synthetic:
                yield from training_set.utterances

    def _schedule_training(
        self, training_set: RecognizerTrainingSet, synthetic_features: FeatureDir
    ) -> _RecognizerSchedule:
        features = synthetic_features if training_set.is_synthetic else self._features
        retraining, phone_count = self._plan.retraining_utterances, len(training_set.phones)
        iterations = _plan_schedule(training_set, retraining, self._config)
        pdf_count = STATES_PER_PHONE * phone_count
        tasks = list(_assign_utterances(iterations, pdf_count, training_set, retraining, self._config))
        dim = features.read_frames(training_set.utterances[0].chunk_ids[0]).shape[1]
        state = training.create_flat_start(phone_count, dim, self._fold_count)
        return _RecognizerSchedule(training_set.name, tuple(training_set.phones), features, tasks, state)

    def _schedule_retraining(self, pretrained: ParallelRecognizers) -> Iterator[_RecognizerSchedule]:
        iterations = [TrainingIteration("retrain")] * self._config.retrain_iters
        retraining = self._plan.retraining_utterances
        for name, recognizer in zip(pretrained.names, pretrained.recognizers, strict=True):
            if iterations and name not in pretrained.hybrid_names and not recognizer.is_triphone:
                gaussian_count = len(recognizer.acoustic_model.weights)
                tasks = list(_assign_utterances(iterations, gaussian_count, None, retraining, self._config))
                state = training.create_warm_start(recognizer, self._fold_count)
                yield _RecognizerSchedule(name, recognizer.phones, self._features, tasks, state)

    def initialize_model(self) -> Accumulator:
        return {schedule.name: schedule.initial_state for schedule in self._schedules}

    def accumulate(self, model: Accumulator, shard: str, iteration_index: int) -> Accumulator:
        index, part = map(int, shard.split("-"))
        schedule = self._schedules[index]
        if iteration_index >= len(schedule.tasks):
            return {}
        iteration, utterances = schedule.tasks[iteration_index]
        utterances = utterances[part :: schedule.shard_count]
        features = self._features if iteration.kind == "retrain" else schedule.features
        transcripts = encode_transcripts((utterance.transcript for utterance in utterances), schedule.phones)
        examples = (
            TrainingExample(
                read_utterance_frames(features, utterance),
                transcript if len(transcript) else None,
                utterance.fold,
            )
            for utterance, transcript in zip(utterances, transcripts, strict=True)
        )
        return training.accumulate_statistics(model[schedule.name], schedule.phones, iteration, examples)

    def update(
        self, model: Accumulator, accumulators: Iterable[Accumulator], iteration_index: int
    ) -> Accumulator:
        accumulators = iter(accumulators)
        updated_model = dict(model)
        for index, schedule in enumerate(self._schedules):
            sums = training.sum_accumulators(itertools.islice(accumulators, schedule.shard_count))
            if iteration_index >= len(schedule.tasks):
                continue
            iteration = schedule.tasks[iteration_index].iteration
            if iteration.kind == "flat_start" and not sums["phone_counts"].any():
                raise LidrecError(
                    f"Cannot train the phone recognizer {schedule.name}: every transcript has more HMM "
                    "states than its audio has frames. Check that each transcript belongs to its utterance."
                )
            rng = np.random.default_rng([self._seed, index, iteration_index])
            updated_model[schedule.name] = training.update_state(model[schedule.name], sums, iteration, rng)
        return updated_model

    def _estimate_recognizers(self, model: Accumulator, held_out_fold: int) -> ParallelRecognizers:
        recognizers_by_name, dnn, hybrid_names = {}, None, tuple[str, ...]()
        if self._pretrained:
            pretrained = self._pretrained.by_held_out_fold[NO_FOLD]
            recognizers_by_name = dict(zip(pretrained.names, pretrained.recognizers, strict=True))
            dnn, hybrid_names = pretrained.dnn, pretrained.hybrid_names
        for name, phones, *_ in self._schedules:
            recognizers_by_name[name] = training.estimate_recognizer(model[name], phones, held_out_fold)
        names = tuple(sorted(recognizers_by_name, key=lambda name: recognizers_by_name[name].is_triphone))
        return ParallelRecognizers(
            names=names,
            recognizers=tuple(recognizers_by_name[name] for name in names),
            frame_shift_seconds=self._features.frontend.frame_shift_seconds,
            prior_weight=self._config.prior_weight,
            beam=self._config.beam,
            dnn=dnn,
            hybrid_names=hybrid_names,
            frame_step=self._config.frame_step,
            keeps_alternative_starts=True,
        )

    def write_model(self, model: Accumulator, output_dir: Path) -> None:
        folds_by_speaker: dict[str, set[int]] = defaultdict(set)
        for utterance in self._list_utterances():
            folds_by_speaker[utterance.speaker].add(max(utterance.fold, NO_FOLD))
        for speaker in self._pretrained.folds_by_speaker if self._pretrained else ():
            folds_by_speaker[speaker].add(NO_FOLD)
        self.summaries = [_summarize_recognizer(data, model[data.name]) for data in self._plan.training_sets]
        trained = TrainedRecognizers(
            {fold: self._estimate_recognizers(model, fold) for fold in range(NO_FOLD, self._fold_count)},
            {speaker: sorted(folds) for speaker, folds in sorted(folds_by_speaker.items())},
            [*(self._pretrained.summaries if self._pretrained else ()), *self.summaries],
        )
        trained.write(output_dir, self._features.frontend)


def read_utterance_frames(features: FeatureDir, utterance: TrainingUtterance) -> Matrix:
    """Read [frame_count, dim], at FRAMES_PER_SECOND."""
    frames = np.concatenate([features.read_frames(chunk_id) for chunk_id in utterance.chunk_ids])
    return upsample_frames(frames, features.frontend.frame_shift_seconds)


def _summarize_recognizer(training_set: RecognizerTrainingSet, state: TrainingState) -> RecognizerSummary:
    note = " (synthetic speech)" if training_set.is_synthetic else ""
    return RecognizerSummary(
        name=training_set.name,
        minutes=round(sum_original_durations(training_set.utterances) / 60),
        phone_count=len(training_set.phones),
        gaussian_count=int(state["pdf_offsets"][-1]),
        gmm_error_rate=format_error_rate(*state["errors"]),
        languages=",".join(training_set.languages) + note,
    )
