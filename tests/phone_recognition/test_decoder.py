"""The decoder and forced alignment, against exhaustive search."""

import itertools

import numpy as np
import pytest

from lidrec.errors import LidrecError
from lidrec.io.kaldi_lattice import Lattice
from lidrec.phone_recognition.acoustic_model import expand_frames
from lidrec.phone_recognition.alignment import align_frames, compute_edit_distance, get_pdf_sequence
from lidrec.phone_recognition.decoder import SearchOptions, build_phone_loop, decode_lattice
from lidrec.phone_recognition.lattice import compute_expected_counts, compute_state_times, find_best_path
from lidrec.phone_recognition.tree import tie_states

MONOPHONE_TABLE = np.arange(9).reshape(1, 3, 1, 3)


def compute_best_alignment_score(log_likelihoods, pdf_ids, loop_probabilities):
    """Try every division of the frames among the states `pdf_ids`."""
    frame_count, scores = len(log_likelihoods), []
    for boundaries in itertools.combinations(range(1, frame_count), len(pdf_ids) - 1):
        durations = np.diff([0, *boundaries, frame_count])
        transitions = (durations - 1) * np.log(loop_probabilities[pdf_ids]) + np.log1p(
            -loop_probabilities[pdf_ids]
        )
        scores.append(
            log_likelihoods[np.arange(frame_count), np.repeat(pdf_ids, durations)].sum() + transitions.sum()
        )
    return max(scores)


def make_triphone_table(rng):
    stats = np.array(
        [expand_frames(rng.normal(rng.normal(size=2), 1, (200, 2))).sum(axis=0) for _ in range(81)]
    )
    return tie_states(np.arange(81), stats, 3, 22)[0]


def enumerate_paths(lattice, state=0):
    if state == len(lattice.final_costs) - 1:
        yield []
    for arc in np.flatnonzero(lattice.sources == state):
        for arcs in enumerate_paths(lattice, lattice.targets[arc]):
            yield [arc, *arcs]


@pytest.mark.parametrize("use_triphones", [False, True])
@pytest.mark.parametrize("keeps_alternative_starts", [False, True])
@pytest.mark.parametrize("seed", range(6))
def test_best_path_equals_exhaustive_search(seed, keeps_alternative_starts, use_triphones):
    rng = np.random.default_rng(seed)
    pdf_table = make_triphone_table(rng) if use_triphones else MONOPHONE_TABLE
    loop_probabilities, phone_costs = rng.uniform(0.2, 0.8, pdf_table.max() + 1), rng.uniform(0, 0.3, 3)
    log_likelihoods = rng.normal(0, 4, (rng.integers(8, 13), len(loop_probabilities))).astype(np.float32)
    expected_costs = {}
    for length in range(1, len(log_likelihoods) // 3 + 1):
        for phones in itertools.product(range(3), repeat=length):
            pdf_ids = get_pdf_sequence(pdf_table, np.array(phones))
            score = compute_best_alignment_score(log_likelihoods, pdf_ids, loop_probabilities)
            expected_costs[phones] = phone_costs[list(phones)].sum() - 0.1 * score
    min_cost = min(expected_costs.values())

    options = SearchOptions(2.5, keeps_alternative_starts=keeps_alternative_starts)
    graph = build_phone_loop(pdf_table, loop_probabilities)
    lattice = decode_lattice(graph, log_likelihoods, phone_costs, 0.1, options)
    best_path = find_best_path(lattice, 0.1)
    assert tuple(best_path.labels - 1) == min(expected_costs, key=expected_costs.get)
    assert best_path.costs.sum(axis=0) @ [1, 0.1] == pytest.approx(min_cost, abs=1e-4)

    arcs_within_beam = set()
    for arcs in enumerate_paths(lattice):
        cost = (lattice.costs[arcs] @ [1, 0.1]).sum()
        assert lattice.frame_counts[arcs].sum() == len(log_likelihoods)
        assert cost >= expected_costs[tuple(lattice.labels[arcs] - 1)] - 1e-4
        if cost <= min_cost + 2.5 + 1e-4:
            arcs_within_beam.update(arcs)
    assert len(arcs_within_beam) == len(lattice.labels) > len(best_path.labels)


@pytest.mark.parametrize("frame_step", [1, 2, 3])
def test_arcs_have_exact_scores_and_start_at_every_local_maximum(frame_step):
    rng = np.random.default_rng(frame_step)
    row_count = 18 // frame_step
    loop_probabilities, phone_costs = rng.uniform(0.2, 0.8, 9), rng.uniform(0, 0.3, 3)
    log_likelihoods = rng.normal(0, 4, (row_count, 9)).astype(np.float32)
    arc_scores = np.full((3, row_count + 1, row_count + 1), -np.inf)  # by phone, start and end
    for phone, (start, end) in itertools.product(range(3), itertools.combinations(range(row_count + 1), 2)):
        frames = np.repeat(log_likelihoods[start:end], frame_step, axis=0)
        if len(frames) >= 3:
            pdf_ids = MONOPHONE_TABLE[0, phone, 0]
            arc_scores[phone, start, end] = compute_best_alignment_score(frames, pdf_ids, loop_probabilities)
    forward_scores = np.full(row_count + 1, -np.inf)
    forward_scores[0] = 0
    for end in range(1, row_count + 1):
        path_scores = forward_scores + arc_scores[:, :, end] - phone_costs[:, None] / 0.1
        forward_scores[end] = path_scores.max()

    graph = build_phone_loop(MONOPHONE_TABLE, loop_probabilities)
    lattice = decode_lattice(graph, log_likelihoods, phone_costs, 0.1, SearchOptions(99.0, frame_step, True))
    best_cost = find_best_path(lattice, 0.1).costs.sum(axis=0) @ [1, 0.1]
    assert best_cost == pytest.approx(-0.1 * forward_scores[-1], abs=1e-4)
    times = compute_state_times(lattice) // frame_step
    phones, starts, ends = lattice.labels - 1, times[lattice.sources], times[lattice.targets]
    np.testing.assert_allclose(-lattice.costs[:, 1], arc_scores[phones, starts, ends], atol=1e-4)

    padded = np.pad(path_scores, ((0, 0), (1, 1)), constant_values=-np.inf)
    is_local_maximum = path_scores > np.maximum(padded[:, :-2], padded[:, 2:])
    is_searched = np.arange(row_count + 1) > path_scores.argmax(axis=1)[:, None] - 10 // frame_step
    expected_arcs = {tuple(arc) for arc in np.argwhere(is_local_maximum & is_searched)}
    assert set(zip(phones[ends == row_count], starts[ends == row_count], strict=True)) == expected_arcs
    assert len(expected_arcs) > 3


def test_wide_beam_and_too_few_frames():
    graph = build_phone_loop(np.arange(150).reshape(1, 50, 1, 3), np.full(150, 0.5))
    log_likelihoods = np.random.default_rng(0).normal(size=(60, 150)).astype(np.float32)
    lattice = decode_lattice(graph, log_likelihoods, np.zeros(50), 0.1, SearchOptions(30.0))
    assert len(lattice.labels) > 32 * 60 and compute_state_times(lattice)[-1] == 60
    assert len(decode_lattice(graph, log_likelihoods[:2], np.zeros(50), 0.1, SearchOptions(3.0)).labels) == 0


@pytest.mark.parametrize("actual_phones", [(1, 2), (0, 1, 2), (1, 0, 2, 0), (0, 1, 0, 2, 0)])
def test_alignment_skips_absent_silences(actual_phones):
    transcript = np.array([0, 1, 0, 2, 0])
    expected_pdf_ids = np.repeat(get_pdf_sequence(MONOPHONE_TABLE, np.array(actual_phones)), 2)
    pdf_ids = get_pdf_sequence(MONOPHONE_TABLE, transcript)
    log_likelihoods = np.where(np.arange(9) == expected_pdf_ids[:, None], 0, -9).astype(np.float32)
    alignment = align_frames(log_likelihoods, pdf_ids, np.full(15, 0.5), transcript)
    assert list(pdf_ids[alignment]) == list(expected_pdf_ids)
    assert len(align_frames(log_likelihoods[:5], pdf_ids, np.full(15, 0.5), transcript)) == 0


def test_out_of_range_indices_never_reach_a_kernel():
    narrow_scores = np.zeros((20, 8), np.float32)
    graph = build_phone_loop(MONOPHONE_TABLE, np.full(9, 0.5))
    with pytest.raises(LidrecError, match="pdf ids must be from 0 to 7, not 0 to 8"):
        decode_lattice(graph, narrow_scores, np.zeros(3), 0.1, SearchOptions())
    with pytest.raises(LidrecError, match="columns must be from 0 to 7"):
        align_frames(narrow_scores, np.arange(9), np.full(9, 0.5), np.arange(3))
    lattice = Lattice.from_single_path(np.array([1, 5]), np.array([3, 3]))
    with pytest.raises(LidrecError, match="labels must be from 0 to 4"):
        compute_expected_counts(lattice, 5, 0.1, 0.01)
    with pytest.raises(LidrecError, match="targets must be from 0 to 2"):
        find_best_path(lattice._replace(targets=lattice.targets + 1), 0.1)


@pytest.mark.parametrize(
    "reference, hypothesis, distance",
    [("kitten", "sitting", 3), ("", "ab", 2), ("ab", "", 2), ("flaw", "lawn", 2), ("a", "bbabb", 4)],
)
def test_edit_distance(reference, hypothesis, distance):
    assert (
        compute_edit_distance(np.array(list(reference), "U1"), np.array(list(hypothesis), "U1")) == distance
    )
