"""A decoded recording, and the edits that make a player absent."""

import base64
import hashlib
import io
import wave
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Samples = NDArray[np.int16]

#: A removed span fades out and back in over this long, inside its own bounds, so that no edit clicks.
FADE_SECONDS = 0.004
#: The shortest clip. Cutting pads with silence up to this, as models and servers reject empty audio.
MIN_SECONDS = 0.1


@dataclass(frozen=True, eq=False)
class Clip:
    samples: Samples  # mono
    rate: int
    #: Samples up to this size are silence. Edits keep it, so that they never move a voiced run.
    noise: int

    @property
    def seconds(self) -> float:
        return len(self.samples) / self.rate

    def __str__(self) -> str:
        return f"[audio, {self.seconds:.2f} s]"

    def remove_spans(self, spans: list[tuple[float, float]], cut: bool) -> Clip:
        """This clip with the spans, in seconds, silenced or cut out. No other sample changes."""
        if not spans:
            return self
        absent = np.zeros(len(self.samples), bool)
        for start, end in spans:
            absent[round(start * self.rate) : round(end * self.rate)] = True
        samples = np.where(absent, 0, self.samples).astype(np.int16)
        keep = ~absent
        for start, end in find_true_runs(absent):
            length = min(round(FADE_SECONDS * self.rate), (end - start) // 2)
            fade = np.cos(np.linspace(0, np.pi / 2, length + 1)[1:]) ** 2
            # Easing the neighbour's own last sample to zero leaves nothing of the absent sound.
            if start > 0:
                samples[start : start + length] = self.samples[start - 1] * fade
                keep[start : start + length] = True
            if end < len(samples):
                samples[end - length : end] = self.samples[end] * fade[::-1]
                keep[end - length : end] = True
        if cut:
            min_sample_count = round(MIN_SECONDS * self.rate)
            samples = np.pad(samples[keep], (0, max(0, min_sample_count - int(keep.sum()))))
        return Clip(samples, self.rate, self.noise)

    def downsample(self, min_rate: int) -> Clip:
        """A smaller copy for listening, at the lowest whole fraction of the rate that `min_rate` allows."""
        step = max((k for k in range(1, self.rate // min_rate + 1) if self.rate % k == 0), default=1)
        blocks = self.samples[: len(self.samples) // step * step].reshape(-1, step)
        return Clip(blocks.mean(1, dtype=np.float32).round().astype(np.int16), self.rate // step, self.noise)

    def encode_base64_wav(self) -> str:
        return base64.b64encode(self.encode_wav()).decode()

    def compute_digest(self) -> bytes:
        return hashlib.sha256(self.encode_wav()).digest()

    def encode_wav(self) -> bytes:
        buffer = io.BytesIO()
        with wave.open(buffer, "wb") as file:
            file.setparams((1, 2, self.rate, 0, "NONE", ""))
            file.writeframes(self.samples.tobytes())
        return buffer.getvalue()


def find_true_runs(flags: NDArray[np.bool_]) -> list[tuple[int, int]]:
    """The start and end of each run of true values."""
    edges = np.flatnonzero(np.diff(flags, prepend=False, append=False)).tolist()
    return list(zip(edges[::2], edges[1::2], strict=True))
