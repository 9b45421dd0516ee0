"""Voiced runs: the segments of a clip between its pauses. They need no model."""

import numpy as np

from sayso.audio.clip import Clip, Samples, find_true_runs

#: A pause is at least this long. Shorter lulls, such as a stop consonant, stay inside a run.
PAUSE_SECONDS = 0.04
#: Anything shorter is a click.
MIN_SECONDS = 0.01


def estimate_noise_level(samples: Samples, rate: int) -> int:
    """Twice the peak of the quietest frames, kept between 40 and 18 dB under the clip's own peak."""
    starts = np.arange(0, len(samples), round(PAUSE_SECONDS / 2 * rate))
    highest, lowest = (each.reduceat(samples, starts).astype(np.int32) for each in (np.maximum, np.minimum))
    peaks = np.maximum(highest, -lowest)
    return max(2, int(np.clip(2 * np.percentile(peaks, 5), peaks.max() / 100, peaks.max() / 8)))


def find_voiced_runs(clip: Clip) -> list[tuple[int, int]]:
    """Each run's first loud sample, and the one after its last."""
    is_loud = (clip.samples > clip.noise) | (clip.samples < -clip.noise)
    # Only the first and the last loud sample of a block can border on a pause, which is longer than a block.
    size = int(PAUSE_SECONDS * clip.rate)
    blocks = np.pad(is_loud, (0, -len(is_loud) % size)).reshape(-1, size)
    rows = np.flatnonzero(blocks.any(1))
    edges = np.column_stack([blocks.argmax(1), size - 1 - blocks[:, ::-1].argmax(1)])[rows]
    loud = np.unique(edges + size * rows[:, None])
    if not len(loud):
        return []
    joined = np.diff(loud) <= PAUSE_SECONDS * clip.rate
    runs = [(int(loud[first]), int(loud[last]) + 1) for first, last in find_true_runs(joined)]
    return [(start, end) for start, end in runs if end - start >= MIN_SECONDS * clip.rate]
