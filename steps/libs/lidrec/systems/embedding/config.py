"""Options of the systems on a pretrained encoder."""

import json
import shutil
from dataclasses import dataclass
from pathlib import Path

from lidrec.config.options import option


@dataclass(frozen=True)
class PretrainedConfig:
    layer: int = option(0, "layer whose frames are stored; 0: chosen by cross-validation", low=0, high=200)
    dim: int = option(128, "dimensions of the stored frames", low=8, high=2048)
    decoder: bool = option(True, "use Whisper's first decoder step; false: stop at the stored layer")
    num_gauss: int = option(0, "Gaussians over the frames; 0: from 128 for an hour to 512", low=0, high=16384)
    posterior_scale: float = option(0.2, "scale of the log-likelihoods in posteriors", low=0.01, high=1)
    copies: int = option(1, "most perturbed copies of train that are encoded", low=1, high=32)
    pprlm: bool = option(False, "also run PPRLM on the encoder's frames")


def is_whisper(encoder: str) -> bool:
    """Whether the value of --encoder names a Whisper model, as far as is known before any download."""
    try:
        return bool(json.loads(Path(encoder, "config.json").read_bytes())["model_type"] == "whisper")
    except OSError, ValueError, KeyError, TypeError:
        return "whisper" in encoder.lower()


def needs_pytorch(encoder: str, requests_gpu: bool) -> bool:
    """Whether stage 9 needs the `encoder` extra: for the wav2vec 2.0 family, or to use a GPU."""
    return requests_gpu or bool(shutil.which("nvidia-smi")) or not is_whisper(encoder)
