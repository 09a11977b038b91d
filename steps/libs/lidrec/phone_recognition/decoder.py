"""Exact Viterbi search of a phone loop, with a lattice of the paths near the best one.

The loop consists of *units*, the distinct three-state HMMs, connected at *junctions*. A monophone loop has
one junction. A triphone loop has one for each pair of a preceding and a following phone. For each unit and
end time, the forward pass finds the best start time (Ortmanns, Ney and Aubert, 1997). The lattice may also
keep alternative start times, if they score higher than both adjacent ones. These belong to other phone
sequences, which rescoring may prefer, whereas the remaining start times only shift a boundary.

With a `frame_step` above 1, each row of log-likelihoods stands for that many frames, and phones start and end
only between rows. The HMMs still advance once per frame. In this module, times count rows.
"""

from typing import NamedTuple

import numpy as np

from lidrec.io.kaldi_lattice import Lattice
from lidrec.utils.arrays import Indices, Mask, Matrix, Vector, check_indices, check_shape
from lidrec.utils.jit import compile_inline, compile_kernel

STATES_PER_PHONE = 3
SILENCE_INDEX = 0  # phone indices start at 0; a lattice label is the phone index plus 1

_EXPECTED_ARCS_PER_FRAME = 32  # the initial size of the arc buffer
_EXTRA_START_FRAMES = 10  # alternative start times are searched up to this far before the best one


class PhoneLoopGraph(NamedTuple):
    """Unit u is entered from `junctions[offsets[2u]:offsets[2u + 1]]`, and exits to the next such range."""

    phones: Indices  # [unit_count]
    pdf_ids: Indices  # [STATES_PER_PHONE, unit_count]
    loop_scores: Matrix  # [STATES_PER_PHONE, unit_count]: log probability of the self-loop
    exit_scores: Matrix  # [STATES_PER_PHONE, unit_count]: log probability of leaving the state
    offsets: Indices  # [2 * unit_count + 1]
    junctions: Indices
    is_initial: Mask  # [junction_count]
    is_final: Mask  # [junction_count]


class SearchOptions(NamedTuple):
    beam: float = 0.0  # at the acoustic scale of the search
    frame_step: int = 1  # the number of frames that a row of log-likelihoods stands for
    keeps_alternative_starts: bool = False


class _Search(NamedTuple):
    graph: PhoneLoopGraph
    log_likelihoods: Matrix  # [frame_count, pdf_count]
    entry_scores: Vector  # [unit_count]: log phone probabilities, in units of the log-likelihoods
    options: SearchOptions


class _Trellis(NamedTuple):
    forward_scores: Matrix  # [frame_count + 1, junction_count]: of the best path from the start
    backward_scores: Matrix  # [frame_count + 1, junction_count]: of the best path to the end
    unit_scores: Matrix  # [frame_count, unit_count]: of the best path that leaves the unit after the frame
    start_frames: Indices  # [frame_count, unit_count]: where that path entered the unit


def build_phone_loop(pdf_table: Indices, self_loop_probabilities: Vector) -> PhoneLoopGraph:
    """Build the decoding graph.

    Args:
        pdf_table: pdf ids by [left phone, phone, right phone, state]. The contexts that share a unit must be
            the product of a set of left phones and a set of right phones, as decision trees make them.
        self_loop_probabilities: [pdf_count].
    """
    context_count, phone_count = pdf_table.shape[:2]
    unit_phones, unit_pdf_ids, junction_lists = [], [], []
    for phone in range(phone_count):
        context = phone % context_count
        pdf_ids_by_context = pdf_table[:, phone].reshape(-1, STATES_PER_PHONE)
        units, unit_by_context = np.unique(pdf_ids_by_context, axis=0, return_inverse=True)
        for unit, pdf_ids in enumerate(units):
            uses_unit = unit_by_context.reshape(context_count, context_count) == unit
            unit_phones.append(phone)
            unit_pdf_ids.append(pdf_ids)
            junction_lists.append(np.flatnonzero(uses_unit.any(axis=1)) * context_count + context)
            junction_lists.append(context * context_count + np.flatnonzero(uses_unit.any(axis=0)))
    state_pdf_ids = np.ascontiguousarray(np.transpose(unit_pdf_ids), np.uint32)
    loop_probabilities = self_loop_probabilities[state_pdf_ids].astype(np.float64)
    preceding_phones, following_phones = np.divmod(np.arange(context_count**2), context_count)
    return PhoneLoopGraph(
        phones=np.array(unit_phones),
        pdf_ids=state_pdf_ids,
        loop_scores=np.log(loop_probabilities),
        exit_scores=np.log1p(-loop_probabilities),
        offsets=np.cumsum([0, *map(len, junction_lists)]).astype(np.uint32),
        junctions=np.concatenate(junction_lists).astype(np.uint32),
        is_initial=preceding_phones == SILENCE_INDEX,
        is_final=following_phones == SILENCE_INDEX,
    )


@compile_inline
def _get_entry_score(graph: PhoneLoopGraph, junction_scores: Vector, unit: int) -> float:
    """Return the best of `junction_scores` among the junctions from which `unit` is entered."""
    score = -np.inf
    for i in range(graph.offsets[2 * unit], graph.offsets[2 * unit + 1]):
        score = max(score, junction_scores[graph.junctions[i]])
    return score


@compile_kernel
def _run_forward_pass(search: _Search, trellis: _Trellis) -> None:
    """Fill all of `trellis` but its backward scores."""
    graph, log_likelihoods, entry_scores, options = search
    unit_count, offsets, junctions = len(entry_scores), graph.offsets, graph.junctions
    unit_scores, start_frames = trellis.unit_scores, trellis.start_frames
    # Row 0 is a unit's non-emitting entry, and rows 1 to 3 are its states.
    scores = np.full((STATES_PER_PHONE + 1, unit_count), -np.inf)
    starts = np.zeros((STATES_PER_PHONE + 1, unit_count), np.int64)
    emissions = np.empty((STATES_PER_PHONE, unit_count))
    for t in range(len(log_likelihoods)):
        frame = log_likelihoods[t]
        entry_junction_scores = trellis.forward_scores[t]
        exit_junction_scores = trellis.forward_scores[t + 1]
        for unit in range(unit_count):
            scores[0, unit] = _get_entry_score(graph, entry_junction_scores, unit)
            starts[0, unit] = t
        for state in range(STATES_PER_PHONE):
            for unit in range(unit_count):
                emissions[state, unit] = frame[graph.pdf_ids[state, unit]]
        for _ in range(options.frame_step):
            for state in range(STATES_PER_PHONE, 0, -1):
                state_scores, predecessor_scores = scores[state], scores[state - 1]
                state_starts, predecessor_starts = starts[state], starts[state - 1]
                loop_scores, state_emissions = graph.loop_scores[state - 1], emissions[state - 1]
                transition_scores = graph.exit_scores[state - 2] if state > 1 else entry_scores
                for unit in range(unit_count):
                    looped = state_scores[unit] + loop_scores[unit]
                    entered = predecessor_scores[unit] + transition_scores[unit]
                    looped_start, entered_start = state_starts[unit], predecessor_starts[unit]
                    state_starts[unit] = entered_start if entered > looped else looped_start
                    state_scores[unit] = (entered if entered > looped else looped) + state_emissions[unit]
            for unit in range(unit_count):
                scores[0, unit] = -np.inf
        for unit in range(unit_count):
            score = scores[STATES_PER_PHONE, unit] + graph.exit_scores[STATES_PER_PHONE - 1, unit]
            unit_scores[t, unit] = score
            start_frames[t, unit] = starts[STATES_PER_PHONE, unit]
            for i in range(offsets[2 * unit + 1], offsets[2 * unit + 2]):
                exit_junction_scores[junctions[i]] = max(exit_junction_scores[junctions[i]], score)


@compile_inline
def _list_alternative_starts(
    search: _Search, forward_scores: Matrix, unit: int, best_start: int, end: int, candidates: Matrix
) -> int:
    """Write rows (start, score of the best path through `unit` from there to `end`) from row 1 on.

    This is a Viterbi search backward from `end`. Returns the index after the last row.
    """
    graph, log_likelihoods, entry_scores, options = search
    loop0, loop1, loop2 = graph.loop_scores[0, unit], graph.loop_scores[1, unit], graph.loop_scores[2, unit]
    exit0, exit1, exit2 = graph.exit_scores[0, unit], graph.exit_scores[1, unit], graph.exit_scores[2, unit]
    score0 = score1 = score2 = -np.inf  # of the best path from each HMM state to `end`
    next_score = second_next_score = -np.inf  # of the paths that start one and two rows later
    row_count = 1
    for start in range(end - 1, max(best_start - _EXTRA_START_FRAMES // options.frame_step, -1) - 1, -1):
        path_score = -np.inf
        if start >= 0:
            frame = log_likelihoods[start]
            for _ in range(options.frame_step):
                score0 = max(score0 + loop0, score1 + exit0) + frame[graph.pdf_ids[0, unit]]
                score1 = max(score1 + loop1, score2 + exit1) + frame[graph.pdf_ids[1, unit]]
                score2 = max(score2 + loop2, exit2) + frame[graph.pdf_ids[2, unit]]
                exit2 = -np.inf  # only the last frame leaves the unit
            path_score = _get_entry_score(graph, forward_scores[start], unit) + entry_scores[unit] + score0
        if next_score > max(path_score, second_next_score) and start + 1 != best_start:
            candidates[row_count, 0] = start + 1
            candidates[row_count, 1] = next_score
            row_count += 1
        next_score, second_next_score = path_score, next_score
    return row_count


@compile_kernel
def _collect_arcs(search: _Search, trellis: _Trellis, min_score: float, arcs: Matrix) -> int:
    """Write the rows (source node, target node, unit, score) of the arcs on paths above `min_score`.

    A node is frame * junction_count + junction. Returns the arc count, even if `arcs` is too short.
    """
    forward_scores, backward_scores, unit_scores, start_frames = trellis
    graph = search.graph
    offsets, junctions = graph.offsets, graph.junctions
    frame_count, junction_count = len(unit_scores), forward_scores.shape[1]
    candidates = np.empty((frame_count + 1, 2))  # rows of (start, score of the best path up to `end`)
    arc_count = 0
    for end in range(frame_count, 0, -1):
        remaining_scores = backward_scores[end]
        best_remaining_score = -np.inf
        for junction in range(junction_count):
            best_remaining_score = max(best_remaining_score, remaining_scores[junction])
        if best_remaining_score == -np.inf:
            continue
        for unit in range(unit_scores.shape[1]):
            if unit_scores[end - 1, unit] + best_remaining_score < min_score:
                continue
            best_start = start_frames[end - 1, unit]
            candidates[0, 0] = best_start
            candidates[0, 1] = unit_scores[end - 1, unit]
            candidate_count = 1
            if search.options.keeps_alternative_starts:
                candidate_count = _list_alternative_starts(
                    search, forward_scores, unit, best_start, end, candidates
                )
            for index in range(candidate_count):
                start, prefix_score = int(candidates[index, 0]), candidates[index, 1]
                arc_score = prefix_score - _get_entry_score(graph, forward_scores[start], unit)
                for k in range(offsets[2 * unit + 1], offsets[2 * unit + 2]):
                    target = junctions[k]
                    if prefix_score + remaining_scores[target] < min_score:
                        continue
                    suffix_score = arc_score + remaining_scores[target]
                    for i in range(offsets[2 * unit], offsets[2 * unit + 1]):
                        source = junctions[i]
                        if forward_scores[start, source] + suffix_score < min_score:
                            continue
                        backward_scores[start, source] = max(backward_scores[start, source], suffix_score)
                        if arc_count < len(arcs):
                            # The first frame's junctions merge into one node, and so do the last one's.
                            arcs[arc_count, 0] = start * junction_count + source if start else 0
                            arcs[arc_count, 1] = end * junction_count + (target if end < frame_count else 0)
                            arcs[arc_count, 2] = unit
                            arcs[arc_count, 3] = arc_score
                        arc_count += 1
    return arc_count


def _build_lattice(graph: PhoneLoopGraph, arcs: Matrix, phone_costs: Vector, entry_scores: Vector) -> Lattice:
    """Convert the rows of `_collect_arcs` to a lattice, whose states are the used nodes in time order."""
    nodes = arcs[:, :2].astype(np.int64)
    is_used = np.zeros(nodes.max() + 1, np.bool_)
    is_used[nodes] = True
    state_by_node = np.cumsum(is_used, dtype=np.int32) - 1
    order = np.argsort(nodes[:, 0], kind="stable")
    sources, targets = state_by_node[nodes[order, 0]], state_by_node[nodes[order, 1]]
    units = arcs[order, 2].astype(np.int64)
    phones = graph.phones[units]
    costs = np.column_stack([phone_costs[phones], entry_scores[units] - arcs[order, 3]]).astype(np.float32)
    start_frames, end_frames = nodes[order].T // len(graph.is_initial)
    final_costs = np.full((state_by_node[-1] + 1, 2), np.inf, np.float32)
    final_costs[-1] = 0
    labels = (phones + 1).astype(np.int32)
    return Lattice(sources, targets, labels, costs, (end_frames - start_frames).astype(np.int32), final_costs)


def decode_lattice(
    graph: PhoneLoopGraph,
    log_likelihoods: Matrix,
    phone_costs: Vector,
    acoustic_scale: float,
    options: SearchOptions,
) -> Lattice:
    """Find the paths whose cost is within `options.beam` of the best path's.

    An arc's graph cost is its phone's cost. Its acoustic cost is unscaled, and includes the HMM transitions.

    Args:
        log_likelihoods: [frame_count, pdf_count]. With too few frames for one phone, the lattice is empty.
        phone_costs: [phone_count], negative log probabilities.
        acoustic_scale: the weight of acoustic costs relative to `phone_costs` and the beam.
    """
    check_indices("the graph's pdf ids", graph.pdf_ids, log_likelihoods.shape[1])
    check_shape("phone_costs", phone_costs, (int(graph.phones[-1]) + 1,))
    frame_count, unit_count = len(log_likelihoods), len(graph.phones)
    frame_step = options.frame_step
    if frame_step * frame_count < STATES_PER_PHONE:
        return Lattice.from_single_path(np.zeros(0, np.int32), np.zeros(0, np.int32))

    trellis = _Trellis(
        forward_scores=np.full((frame_count + 1, len(graph.is_initial)), -np.inf),
        backward_scores=np.full((frame_count + 1, len(graph.is_final)), -np.inf),
        unit_scores=np.empty((frame_count, unit_count)),
        start_frames=np.empty((frame_count, unit_count), np.int32),
    )
    trellis.forward_scores[0, graph.is_initial] = 0
    trellis.backward_scores[-1, graph.is_final] = 0
    entry_scores = -phone_costs[graph.phones].astype(np.float64) / acoustic_scale
    search = _Search(graph, log_likelihoods, entry_scores, options)
    _run_forward_pass(search, trellis)

    # The margin keeps the best path despite rounding when the beam is 0.
    min_score = trellis.forward_scores[-1, graph.is_final].max() - options.beam / acoustic_scale - 1e-6
    arcs = np.empty((_EXPECTED_ARCS_PER_FRAME * frame_count, 4))
    while (arc_count := _collect_arcs(search, trellis, min_score, arcs)) > len(arcs):
        arcs = np.empty((arc_count, 4))
    lattice = _build_lattice(graph, arcs[:arc_count], phone_costs, entry_scores)
    return lattice._replace(frame_counts=frame_step * lattice.frame_counts)
