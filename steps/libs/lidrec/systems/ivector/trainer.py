"""Training the total variability matrix on the stored statistics."""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from lidrec.gmm.statistics import BaumWelchStats
from lidrec.segmentation.segments import Segment
from lidrec.systems.ivector.config import IvectorConfig
from lidrec.systems.ivector.total_variability import (
    SEGMENTS_PER_BATCH,
    IvectorExtractor,
    estimate_initial_loadings,
    estimate_loadings,
    initialize_loadings,
)
from lidrec.systems.serialization import save_component
from lidrec.systems.stored_statistics import StoredStatistics
from lidrec.systems.trainer_base import Accumulator, ArrayTrainer, sum_accumulators

_LARGE_SET_SEGMENT_COUNT = 10000  # on fewer segments, more than two EM iterations overfit
_SEGMENTS_PER_DIMENSION = 7
_SEGMENTS_PER_SHARD = 2500
_MAX_SHARD_COUNT = 8  # each shard has a large accumulator
_MAX_SINGLE_JOB_FLOPS = 3e13
_MAX_CACHE_BYTES = 2**30  # statistics up to this size stay in memory between iterations


def _compute_default_rank(segment_count: int) -> int:
    """Return a multiple of 20, from 20 to 400. Above 200, a dimension needs twice as many segments."""
    rank = segment_count // _SEGMENTS_PER_DIMENSION
    return int(np.clip(max(min(rank, 200), rank // 2) // 20 * 20, 20, 400))


class IvectorTrainer(ArrayTrainer):
    """EM on a random sample of up to `config.max_segments` segments."""

    def __init__(
        self, statistics: StoredStatistics, segments: Sequence[Segment], config: IvectorConfig, seed: int
    ) -> None:
        self._statistics = statistics
        self._config = config
        self._seed = seed
        sampled = np.sort(np.random.default_rng(seed).permutation(len(segments))[: config.max_segments])
        segment_count = len(sampled)
        self.rank = config.dim or _compute_default_rank(segment_count)
        self.iteration_count = config.num_iters or (2 if segment_count < _LARGE_SET_SEGMENT_COUNT else 4)

        shard_count = min(
            int(np.clip(segment_count // _SEGMENTS_PER_SHARD, 2, _MAX_SHARD_COUNT)), segment_count
        )
        self._segments_by_shard = {
            str(number): [segments[index] for index in indices]
            for number, indices in enumerate(np.array_split(sampled, shard_count), 1)
        }
        self.shards = {
            shard: sum(segment.speech_duration for segment in shard_segments)
            for shard, shard_segments in self._segments_by_shard.items()
        }

        gaussian_count, feature_dim = statistics.ubm.gmm.means.shape
        flops_per_segment = 2 * gaussian_count * self.rank * (self.rank + 2 * feature_dim)
        self.fits_in_one_job = (
            self.iteration_count * segment_count * flops_per_segment < _MAX_SINGLE_JOB_FLOPS
        )
        self._is_cache_enabled = 4 * segment_count * gaussian_count * feature_dim < _MAX_CACHE_BYTES
        self._stats_by_segment_id: dict[str, BaumWelchStats] = {}

    def _get_statistics(self, segment: Segment) -> BaumWelchStats:
        if not self._is_cache_enabled:
            return self._statistics.accumulate_segment(segment)
        if segment.id not in self._stats_by_segment_id:
            stats = self._statistics.accumulate_segment(segment)
            self._stats_by_segment_id[segment.id] = stats.drop_second_order()
        return self._stats_by_segment_id[segment.id]

    def initialize_model(self) -> IvectorExtractor:
        ubm = self._statistics.ubm
        loadings = initialize_loadings(ubm, self.rank, np.random.default_rng(self._seed))
        return IvectorExtractor(ubm, loadings, self._config.frame_weight)

    def accumulate(self, extractor: IvectorExtractor, shard: str, iteration: int) -> Accumulator:
        accumulator: Accumulator = {}
        run_e_step = (
            extractor.accumulate_expectations if iteration else extractor.accumulate_initial_expectations
        )
        for batch in itertools.batched(self._segments_by_shard[shard], SEGMENTS_PER_BATCH, strict=False):
            run_e_step([self._get_statistics(segment) for segment in batch], accumulator)
        return accumulator

    def update(
        self, extractor: IvectorExtractor, accumulators: Iterable[Accumulator], iteration: int
    ) -> IvectorExtractor:
        run_m_step = estimate_loadings if iteration else estimate_initial_loadings
        return replace(extractor, loadings=run_m_step(sum_accumulators(accumulators)))

    def write_model(self, extractor: IvectorExtractor, output_dir: Path) -> None:
        save_component(extractor, output_dir)
