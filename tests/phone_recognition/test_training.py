"""Viterbi training, on frames drawn from a known HMM."""

import numpy as np
import pytest

from lidrec.phone_recognition import training
from lidrec.phone_recognition.acoustic_model import expand_frames
from lidrec.phone_recognition.alignment import compute_edit_distance
from lidrec.phone_recognition.decoder import SearchOptions
from lidrec.phone_recognition.lattice import find_best_path
from lidrec.phone_recognition.training import TrainingIteration, estimate_recognizer, plan_iterations

PHONES = ("<sil>", "a", "b", "c", "d")


def generate_examples(seed, example_count, coarticulation=0.0):
    """Each state has two modes. `coarticulation` moves a phone's first state toward the preceding phone."""
    rng = np.random.default_rng(seed)
    means = np.random.default_rng(0).normal(0, 1.2, (5, 3, 2, 8))
    examples = []
    for index in range(example_count):
        phones = np.array([0, *(np.cumsum(rng.integers(1, 4, 10)) % 4 + 1), 0])
        centers = means[phones] + means[phones, 1:2, :1]
        centers[1:, 0] += coarticulation * means[phones[:-1], 2, :1]
        frames = np.repeat(centers.reshape(-1, 2, 8), rng.integers(1, 5, 36), axis=0)
        frames = frames[np.arange(len(frames)), rng.integers(2, size=len(frames))]
        examples.append(training.TrainingExample(frames + rng.normal(size=frames.shape), phones, index % 2))
    return examples


def run_iterations(state, examples, iterations):
    rng = np.random.default_rng(0)
    for iteration in iterations:
        shards = (examples[0::2], examples[1::2])
        accumulators = (training.accumulate_statistics(state, PHONES, iteration, shard) for shard in shards)
        state = training.update_state(state, training.sum_accumulators(accumulators), iteration, rng)
    return state


def train_monophones(examples):
    iterations = [TrainingIteration("flat_start"), *plan_iterations("align", 10, 15, 45)]
    return run_iterations(training.create_flat_start(5, 8, 2), examples, iterations)


def evaluate_state(state, examples):
    """Return the phone error rate, and the best paths' mean acoustic cost per phone."""
    recognizer = estimate_recognizer(state, PHONES)
    error_count = cost = 0
    for frames, phones, _ in examples:
        log_likelihoods = recognizer.acoustic_model.compute_log_likelihoods(expand_frames(frames))
        best_path = find_best_path(recognizer.decode_lattice(log_likelihoods, 0.1, SearchOptions()), 0.1)
        error_count += compute_edit_distance(phones, best_path.labels - 1)
        cost += best_path.costs[:, 1].mean()
    return error_count / (12 * len(examples)), cost / len(examples)


def concatenate_parameters(recognizer):
    model = recognizer.acoustic_model
    arrays = (
        model.weights,
        model.means,
        model.variances,
        recognizer.self_loop_probabilities,
        recognizer.unigram_costs,
    )
    return np.concatenate([array.ravel() for array in arrays])


@pytest.fixture(scope="module")
def monophones():
    return train_monophones(generate_examples(1, 150))


def test_flat_start_finds_the_phones(monophones):
    assert 40 <= monophones["pdf_offsets"][-1] <= 50
    assert evaluate_state(monophones, generate_examples(2, 30))[0] < 0.03


def test_triphones_model_the_context():
    examples, test_examples = generate_examples(1, 300, 2.0), generate_examples(2, 30, 2.0)
    monophones = train_monophones(examples)
    iterations = [TrainingIteration("tie", 27), *plan_iterations("align", 5, 27, 60)]
    triphones = run_iterations(monophones, examples, iterations)
    assert triphones["pdf_table"].shape == (5, 5, 5, 3) and triphones["pdf_table"].max() == 26
    assert len(np.unique(triphones["pdf_table"][:, 0])) == 3  # silence is context-independent
    error_rate, cost = evaluate_state(triphones, test_examples)
    assert error_rate < 0.05 and cost < evaluate_state(monophones, test_examples)[1]


def test_retraining_adapts_a_warm_start_without_transcripts(monophones):
    recognizer = estimate_recognizer(monophones, PHONES)
    state = training.create_warm_start(recognizer, 2)
    resumed_parameters = concatenate_parameters(estimate_recognizer(state, PHONES, 1))
    np.testing.assert_allclose(resumed_parameters, concatenate_parameters(recognizer), atol=0.05)

    shifted = [example._replace(frames=example.frames + 0.9) for example in generate_examples(2, 130)]
    untranscribed = [example._replace(transcript=None) for example in shifted[30:]]
    adapted = run_iterations(state, untranscribed, [TrainingIteration("retrain")] * 3)
    before, after = evaluate_state(state, shifted[:30]), evaluate_state(adapted, shifted[:30])
    assert after[0] <= before[0] and after[1] < 0.95 * before[1]


@pytest.mark.parametrize("fold_0_count", [20, 58, 60])
def test_held_out_model_ignores_its_fold_however_large(monophones, fold_0_count):
    examples = generate_examples(3, 60)
    other_examples = [example._replace(fold=1) for example in examples[fold_0_count:]]
    parameters = []
    for seed in (4, 5):
        fold_0_examples = [example._replace(fold=0) for example in generate_examples(seed, fold_0_count)]
        state = run_iterations(monophones, fold_0_examples + other_examples, [TrainingIteration("align")])
        parameters.append(
            [concatenate_parameters(estimate_recognizer(state, PHONES, fold)) for fold in (0, 1)]
        )
    (first_without_0, first_without_1), (second_without_0, second_without_1) = parameters
    assert np.isfinite(first_without_0).all()
    np.testing.assert_allclose(first_without_0, second_without_0, rtol=1e-6)
    assert not np.allclose(first_without_1, second_without_1, rtol=1e-2)
