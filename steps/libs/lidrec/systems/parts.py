"""The three components of a system: a front end, an extractor and a back end.

The recipe and `identify` run the same objects. Each is a frozen dataclass, marked with
`lidrec.utils.arrays.component` and named in `lidrec.systems.registry`, so that a model can store it.
A back end is a `lidrec.classifiers.protocols.Classifier`.
"""

from collections.abc import Sequence
from typing import Any, Protocol, Self

from lidrec.utils.arrays import Mask, Matrix, Vector

FRAMES_TABLE = "frames"


class Frontend(Protocol):
    """Maps audio to frames."""

    @property
    def sample_rate(self) -> int:
        """The sample rate of its input, in Hz."""

    @property
    def frame_shift_seconds(self) -> float: ...

    @property
    def short_context_dim(self) -> int:
        """The number of leading dimensions of a frame that depend on its nearest neighbors alone."""

    @property
    def base_gaussian_count(self) -> int:
        """The default UBM size for one hour of these frames."""

    @property
    def table_names(self) -> tuple[str, ...]:
        """The Kaldi tables that are stored for each chunk: `feats`, `vad` and any others."""

    def compute_tables(self, chunks: Sequence[Vector], /) -> list[dict[str, Matrix]]:
        """Return, for the samples of each chunk, its entry in each of `table_names`."""

    def compute_frames(self, static_features: Matrix, is_speech: Mask, /) -> Matrix:
        """Return the final frames [frame_count, dim], given a chunk's `feats` and `vad` entries."""


class AdditiveStatistics(Protocol):
    """Sufficient statistics: those of a segment are the sum of those of its chunks."""

    def __add__(self, other: Self, /) -> Self: ...


class Extractor[Statistics: AdditiveStatistics = Any](Protocol):
    """Maps frames to statistics, and the summed statistics of a segment to one vector."""

    @property
    def input_table(self) -> str:
        """FRAMES_TABLE for the final frames, or one of the front end's `table_names`."""

    @property
    def statistics_key(self) -> str:
        """Extractors with equal keys and the same front end compute equal statistics, and share them."""

    def accumulate_statistics(self, chunk_input: Matrix, /) -> Statistics:
        """Return the statistics of one chunk, given its entry in `input_table`."""

    def extract_vector(self, statistics: Statistics, /) -> Vector: ...


def implements_frontend[T: Frontend](cls: type[T]) -> type[T]:
    """A class decorator with no effect at run time. It makes mypy check `cls` against Frontend."""
    return cls


def implements_extractor[T: Extractor](cls: type[T]) -> type[T]:
    """A class decorator with no effect at run time. It makes mypy check `cls` against Extractor."""
    return cls
