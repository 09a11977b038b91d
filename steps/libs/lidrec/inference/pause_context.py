"""Extension of speech spans into the pauses around them, for a model that was trained without a VAD."""

import itertools
from collections.abc import Iterable, Mapping, Sequence

from lidrec.features.vad import FRAMES_PER_SECOND
from lidrec.segmentation.chunking import convert_to_frames
from lidrec.segmentation.segments import Span

type ExtendedEdges = Mapping[tuple[str, int], int]  # by utterance id and an edge's frame: its new frame


def compute_extended_edges(speech: Sequence[Span], frame_count: int, context_seconds: float) -> ExtendedEdges:
    """Move each edge of one utterance's `speech` outward by up to `context_seconds`.

    Edges stay within the utterance's `frame_count`, and meet in the middle of a short pause.
    """
    context = convert_to_frames(context_seconds)
    spans = [(key, convert_to_frames(start), convert_to_frames(end)) for key, start, end in speech]
    pause_middles = [(earlier[2] + later[1]) // 2 for earlier, later in itertools.pairwise(spans)]
    limits = [0, *pause_middles, frame_count]
    edges = {}
    for index, (key, start, end) in enumerate(spans):
        edges[key, start] = max(start - context, limits[index])
        edges[key, end] = min(end + context, limits[index + 1])
    return edges


def extend_spans(spans: Iterable[Span], edges: ExtendedEdges) -> tuple[Span, ...]:
    """Apply `edges` to `spans`. A cut within speech stays, so that no span gains speech."""

    def move_edge(key: str, time: float) -> float:
        frame = convert_to_frames(time)
        return edges.get((key, frame), frame) / FRAMES_PER_SECOND

    return tuple((key, move_edge(key, start), move_edge(key, end)) for key, start, end in spans)
