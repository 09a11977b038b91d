"""Options of voice activity detection (VAD) and of the cepstral front ends."""

from dataclasses import dataclass

from lidrec.config.options import option


@dataclass(frozen=True)
class VadConfig:
    method: str = option(
        "neural", "neural rejects music and noise; energy needs no download", choices=("neural", "energy")
    )
    model: str = option(
        "", "the silero-vad wheel, for hosts without network access; empty: download it", path=True
    )


@dataclass(frozen=True)
class MfccConfig:
    num_ceps: int = option(7, "cepstra, C0 included", low=2, high=128)
    sample_rate: int = option(
        8000, "Hz; audio is resampled to it", choices=(8000, 16000, 24000, 32000, 48000)
    )
    num_mel_bins: int = option(23, "mel filters", low=2, high=128)
    low_freq: float = option(100.0, "lower edge of the mel filters, Hz", low=0, high=1000)
    high_freq: float = option(3800.0, "upper edge of the mel filters, Hz", low=2000, high=24000)
    sdc: tuple[int, ...] = option((1, 3, 7), "shifted deltas: spread d, shift P, blocks k", low=1, high=20)
    rasta: bool = option(True, "RASTA filtering")
    norm_vars: bool = option(True, "CMVN normalizes variances as well as means")
    power: float = option(
        0.13, "exponent that compresses the filterbank energies; 0: the logarithm", low=0, high=1
    )
    pitch: bool = option(True, "add pitch and voicing to the cepstra")
    vtln: float = option(
        0.25,
        "with --mfcc.pitch, warp frequencies by the median pitch to this power; 0: no VTLN",
        low=0,
        high=0.5,
    )


@dataclass(frozen=True)
class PlpConfig:
    low_freq: float = option(100.0, "lower edge of the mel filters, Hz", low=0, high=1000)
    high_freq: float = option(3800.0, "upper edge of the mel filters, Hz", low=2000, high=4000)
    norm_vars: bool = option(True, "CMVN normalizes variances as well as means")
    vtln: float = option(
        0.25, "warp frequencies by the median pitch to this power; 0: no VTLN", low=0, high=0.5
    )
