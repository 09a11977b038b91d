"""Options of the x-vector systems."""

from dataclasses import dataclass

from lidrec.config.options import option


@dataclass(frozen=True)
class XvectorConfig:
    channels: int = option(
        0, "width of the network; 0: from 96 to 512, by the hours of speech", low=0, high=4096
    )
    num_epochs: int = option(
        0, "passes over train and its copies; 0: by the hours of speech", low=0, high=10000
    )
    crop_seconds: float = option(1.2, "duration of a training example", low=0.5, high=30)
    margin: float = option(0.1, "additive margin of the softmax loss", low=0, high=1)
    num_processes: int = option(1, "training processes under torchrun: one per GPU", low=1, high=64)
    sample_rate: int = option(8000, "Hz; audio is resampled to it for the filterbank", choices=(8000, 16000))
    num_mel_bins: int = option(32, "mel filters", low=8, high=80)
    backend: str = option("gaussian", "back end", choices=("gaussian", "net", "pairwise_svm", "linear_svm"))
