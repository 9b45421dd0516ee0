"""A clip as a model's input."""

from fractions import Fraction

import torch

from sayso.audio import Clip
from sayso.errors import require_extra


def convert_to_waveform(clip: Clip, rate: int) -> torch.Tensor:
    """Floats between -1 and 1, at `rate`."""
    samples = torch.tensor(clip.samples, dtype=torch.float32) / 32768
    if clip.rate == rate:
        return samples
    with require_extra("local", "resampling audio"):
        from torchaudio.functional import resample  # it fails to import beside some builds of torch

    # The filter bank grows with the terms of this ratio: to gigabytes for a rate such as 44,101.
    ratio = Fraction(rate, clip.rate).limit_denominator(1000)
    resampled: torch.Tensor = resample(samples, ratio.denominator, ratio.numerator)
    return resampled[: round(clip.seconds * rate)]
