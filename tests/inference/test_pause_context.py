import pytest

from lidrec.inference.pause_context import compute_extended_edges, extend_spans

SPEECH = [("a", 0.3, 2.0), ("a", 2.4, 3.0), ("a", 7.0, 9.5)]
FRAME_COUNT = 1000


@pytest.mark.parametrize(
    ("context_seconds", "expected"), [(0, SPEECH), (1, [("a", 0, 2.2), ("a", 2.2, 4), ("a", 6, 10)])]
)
def test_spans_extend_up_to_the_middle_of_a_pause_and_the_ends_of_the_utterance(context_seconds, expected):
    edges = compute_extended_edges(SPEECH, FRAME_COUNT, context_seconds)
    assert list(extend_spans(SPEECH, edges)) == expected


def test_cut_within_speech_and_other_utterances_are_not_extended():
    edges = compute_extended_edges(SPEECH, FRAME_COUNT, 1)
    assert extend_spans([("a", 7.0, 8.0), ("b", 7.0, 9.5)], edges) == (("a", 6, 8), ("b", 7, 9.5))
