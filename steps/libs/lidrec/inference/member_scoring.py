"""From audio chunks to the raw scores of a model's members."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from lidrec.inference.model_bundle import Member
from lidrec.systems.parts import FRAMES_TABLE, Frontend
from lidrec.utils.arrays import Matrix, Vector
lazy from lidrec.features.encoder_frontend import EncoderFrontend

type ChunkAudio = Mapping[int, Vector]  # the same speech by sample rate
type SegmentStatistics = dict[tuple[Frontend, str], Any]  # by front end and Extractor.statistics_key


def sum_statistics(chunk_statistics: Iterable[SegmentStatistics]) -> SegmentStatistics:
    """Return the statistics of a segment, given those of its chunks."""
    totals: SegmentStatistics = {}
    for statistics in chunk_statistics:
        for key, value in statistics.items():
            totals[key] = totals[key] + value if key in totals else value
    return totals


class MemberScorer:
    """Runs members' components. Members that share a front end or statistics share that computation."""

    def __init__(self, members: Mapping[str, Member]) -> None:
        self._members = dict(members)
        self.sample_rates = {member.frontend.sample_rate for member in members.values()}

    def prepare_for_fork(self) -> None:
        """Load an encoder's weights, so that worker processes share them and do not each make a copy."""
        for member in self._members.values():
            if isinstance(member.frontend, EncoderFrontend):
                member.frontend.network.prepare_for_fork()

    def accumulate_statistics(self, audio: ChunkAudio) -> SegmentStatistics:
        """Return the statistics of one chunk, which is given at each of `sample_rates`."""
        tables_by_frontend: dict[Frontend, dict[str, Matrix]] = {}
        statistics: SegmentStatistics = {}
        for frontend, extractor, _ in self._members.values():
            if frontend not in tables_by_frontend:
                (tables,) = frontend.compute_tables([audio[frontend.sample_rate]])
                tables[FRAMES_TABLE] = frontend.compute_frames(tables["feats"], tables["vad"])
                tables_by_frontend[frontend] = tables
            key = frontend, extractor.statistics_key
            if key not in statistics:
                chunk_input = tables_by_frontend[frontend][extractor.input_table]
                statistics[key] = extractor.accumulate_statistics(chunk_input)
        return statistics

    def compute_scores(self, statistics: SegmentStatistics, speech_duration: float) -> dict[str, Matrix]:
        """Return each member's raw scores [1, language_count] for one segment."""
        scores = {}
        for name, (frontend, extractor, backend) in self._members.items():
            vector = extractor.extract_vector(statistics[frontend, extractor.statistics_key])
            scores[name] = backend.compute_scores(vector[None], np.array([speech_duration]))
        return scores
