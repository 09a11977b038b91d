"""Baum-Welch statistics of any segment, from the stored features and frame posteriors."""

from functools import lru_cache
from pathlib import Path

from lidrec.gmm.posteriors import FramePosteriors
from lidrec.gmm.statistics import BaumWelchStats
from lidrec.gmm.ubm import Ubm
from lidrec.io.kaldi_posterior import read_posteriors
from lidrec.io.kaldi_table import ScpReader
from lidrec.segmentation.segments import Segment
from lidrec.systems.feature_dir import FeatureDir
from lidrec.utils.arrays import Matrix

_CACHED_CHUNK_COUNT = 16  # consecutive segments share chunks


class StoredStatistics:
    """Posteriors are stored once per chunk and serve every duration level, since statistics add up."""

    def __init__(
        self, ubm: Ubm, features: FeatureDir, posteriors_dir: Path, *, cache_all_chunks: bool = False
    ) -> None:
        self.ubm = ubm
        self._features = features
        self._posterior_reader = ScpReader(posteriors_dir / "post.scp")
        self._read_cached_chunk = lru_cache(maxsize=None if cache_all_chunks else _CACHED_CHUNK_COUNT)(
            self._read_chunk
        )

    def _read_chunk(self, chunk_id: str) -> tuple[Matrix, FramePosteriors]:
        frames = self._features.read_frames(chunk_id)
        arrays = read_posteriors(self._posterior_reader, chunk_id, len(frames), self.ubm.gmm.gaussian_count)
        return frames, FramePosteriors(*arrays)

    def accumulate_segment(self, segment: Segment) -> BaumWelchStats:
        """Sum the statistics of the chunk parts that `segment` consists of."""
        stats = self.ubm.create_empty_statistics()
        for chunk_id, start_fraction, end_fraction in segment.chunk_parts:
            frames, posteriors = self._read_cached_chunk(chunk_id)
            start = round(start_fraction * len(frames))
            stop = round(end_fraction * len(frames))
            stats.add_frames(frames[start:stop], posteriors.slice_frames(start, stop))
        return stats
