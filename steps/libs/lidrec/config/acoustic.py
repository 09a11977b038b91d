"""Options of the UBM and its supervectors."""

import math
from dataclasses import dataclass

from lidrec.config.options import option


@dataclass(frozen=True)
class UbmConfig:
    num_gauss: int = option(0, "Gaussians; 0: from 256 for an hour to 1,024 for 100", low=0, high=16384)
    num_iters: int = option(3, "EM iterations at the full size", low=1, high=100)
    frames_per_gauss: int = option(1000, "training frames sampled per Gaussian", low=10, high=1000000)
    near_view: bool = option(True, "half the Gaussians compute posteriors from short-context features only")
    posterior_scale: float = option(0.45, "scale of the log-likelihoods in posteriors", low=0.01, high=1)
    squares: bool = option(True, "MAP-adapt the variances too; false: the means only")


@dataclass(frozen=True)
class SupervectorConfig:
    relevance: float = option(2.0, "MAP relevance factor", low=0.001, high=1000)
    unit_length: bool = option(True, "scale supervectors to length 1")
    min_seconds: float = option(
        20.0, "store the supervectors of dev and test segments with this much speech; 0: all", low=0
    )


def compute_default_gaussian_count(base_gaussian_count: int, speech_hours: float) -> int:
    """Return a power of 2 that doubles with each tenfold of speech, from 1 hour up to 100."""
    return int(2 ** round(math.log2(base_gaussian_count * min(speech_hours, 100) ** 0.3)))
