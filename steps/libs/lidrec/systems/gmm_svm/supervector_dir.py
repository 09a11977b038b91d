"""A set's supervectors: those of long segments are stored, and the others are computed on demand."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from lidrec.gmm.supervector import SupervectorExtractor
from lidrec.io.kaldi_table import ScpReader
from lidrec.segmentation.segments import Segment
from lidrec.systems.feature_dir import FeatureDir
from lidrec.systems.stored_statistics import StoredStatistics
from lidrec.utils.arrays import Vector


class SupervectorDir:
    """The output of steps/extract_supervectors.py in `path`, and the inputs for other segments."""

    def __init__(
        self,
        path: Path,
        extractor: SupervectorExtractor,
        features: FeatureDir,
        posteriors_dir: Path,
        *,
        cache_all_chunks: bool = False,
    ) -> None:
        self._reader = ScpReader(path / "vectors.scp")
        self._extractor = extractor
        self._statistics = StoredStatistics(
            extractor.ubm, features, posteriors_dir, cache_all_chunks=cache_all_chunks
        )

    def get_supervector(self, segment: Segment) -> Vector:
        if segment.id in self._reader:
            return self._reader.read_vector(segment.id)
        return self._extractor.extract_vector(self._statistics.accumulate_segment(segment))

    def iterate_supervectors(self, shard: str, segments: Sequence[Segment]) -> Iterator[Vector]:
        """A `VectorSource`."""
        return map(self.get_supervector, segments)
