"""Options of the i-vector system."""

from dataclasses import dataclass

from lidrec.config.options import option


@dataclass(frozen=True)
class IvectorConfig:
    dim: int = option(
        0, "dimensions; 0: from 20 to 400, by the number of training segments", low=0, high=1000
    )
    num_iters: int = option(0, "EM iterations; 0: two, or four from 10,000 segments", low=0, high=100)
    frame_weight: float = option(0.25, "weight of a frame in the statistics", low=0.001, high=1)
    max_segments: int = option(20000, "maximum training segments for the extractor", low=100)
    backend: str = option("gaussian", "back end", choices=("gaussian", "net", "pairwise_svm", "linear_svm"))
