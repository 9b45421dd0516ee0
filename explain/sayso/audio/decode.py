"""From a file's bytes to a clip. 16-bit WAV needs only the standard library; the rest needs PyAV."""

import io
import sys
import wave
from collections.abc import Iterator
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from sayso.audio.clip import MIN_SECONDS, Clip, Samples
from sayso.audio.runs import estimate_noise_level
from sayso.errors import describe_missing_extra

MAX_SECONDS = 600
#: The sample rate of models' inputs. A small file can hold gigabytes at a higher rate.
MODEL_RATE = 16_000
MAX_SAMPLES = MAX_SECONDS * MODEL_RATE
SAMPLE_RATES = range(4_000, 192_001)

#: Only containers that hold their own audio: a playlist format could open other files or addresses.
_CONTAINERS = "wav,w64,aiff,caf,mp3,flac,ogg,mov,aac,matroska"
#: A WAV writer that cannot seek, such as one on a pipe, declares a size at least this large.
_UNKNOWN_SIZE = 0x7FFF0000


def decode_audio(data: bytes, max_seconds: float = MAX_SECONDS, max_samples: int = MAX_SAMPLES) -> Clip:
    """Mix the file down to mono 16-bit samples. A `ValueError` says why it cannot be.

    It keeps its own rate, unless a compressed file then has more than `max_samples`.
    """
    if not data:
        raise ValueError("the clip is empty")
    if data.startswith(b"RIFX"):  # FFmpeg reads its samples in the wrong byte order
        raise ValueError("it is a big-endian WAV file (RIFX); save it as ordinary WAV or as FLAC")
    samples, rate = _read_plain_wav(data, max_seconds) or _read_any(data, max_seconds, max_samples)
    if not len(samples):
        raise ValueError("the clip is empty")
    if len(samples) < round(MIN_SECONDS * rate):
        raise ValueError(
            f"the clip is {len(samples) / rate:.3f} s long, and must be at least {MIN_SECONDS} s"
        )
    return Clip(samples, rate, estimate_noise_level(samples, rate))


def _check_duration(frames: int, rate: int, max_seconds: float) -> None:
    if rate not in SAMPLE_RATES:
        raise ValueError(
            f"the sample rate, {rate} Hz, is not between {SAMPLE_RATES[0]} and {SAMPLE_RATES[-1]}"
        )
    if frames > max_seconds * rate:
        raise ValueError(f"the clip is too long: a request takes at most {MAX_SECONDS} s of audio")


def _read_plain_wav(data: bytes, max_seconds: float) -> tuple[Samples, int] | None:
    try:
        with wave.open(io.BytesIO(data)) as file:
            channels, width, rate, declared, *_ = file.getparams()
            raw = file.readframes(declared)
            # From Python 3.15 on, `wave` also opens files of floats.
            is_float = sys.version_info >= (3, 15) and file.getformat() == wave.WAVE_FORMAT_IEEE_FLOAT
    except wave.Error, EOFError, RuntimeError:
        return None
    frames = len(raw) // (width * channels)
    if frames < declared < _UNKNOWN_SIZE // (width * channels):
        raise ValueError(f"the file is cut short: it holds {frames} of its {declared} samples")
    if width != 2 or is_float:
        return None
    _check_duration(frames, rate, max_seconds)
    samples = np.frombuffer(raw, np.int16, frames * channels).reshape(frames, channels)
    blocks = np.split(samples, range(2**20, frames, 2**20))
    return np.concatenate(
        [block.mean(1, dtype=np.float32).round().astype(np.int16) for block in blocks]
    ), rate


def _read_any(data: bytes, max_seconds: float, max_samples: int) -> tuple[Samples, int]:
    blocks, sample_count, rate = [], 0, 0
    for block, rate in _decode_blocks(data, max_seconds, None):
        blocks.append(block)
        if (sample_count := sample_count + len(block)) > max_samples and rate > MODEL_RATE:
            blocks.clear()
            blocks, rate = [block for block, _ in _decode_blocks(data, max_seconds, MODEL_RATE)], MODEL_RATE
            break
    peak = np.max([0, *(np.abs(block).max(initial=0) for block in blocks)]).astype(np.float32)
    if not np.isfinite(peak):
        raise ValueError("the file is corrupt: it holds samples that are not numbers")
    scale = 32768 / max(1, peak)  # float files may go past full scale
    scaled = [(block * scale).round().clip(-32768, 32767).astype(np.int16) for block in blocks]
    return np.concatenate([np.zeros(0, np.int16), *scaled]), rate


def _decode_blocks(
    data: bytes, max_seconds: float, rate: int | None
) -> Iterator[tuple[NDArray[np.floating], int]]:
    """Mono floats and their rate, which is the file's own unless `rate` is given."""
    try:
        import av
    except ImportError:
        raise ValueError(
            "it is not 16-bit WAV, and " + describe_missing_extra("any other format", "audio")
        ) from None
    frame_count = 0
    try:
        with av.open(io.BytesIO(data), "r", options={"format_whitelist": _CONTAINERS}) as container:
            if not container.streams.audio:
                raise ValueError("the file has no audio track")
            stream = container.streams.audio[0]
            # Fail before decoding. Other containers only estimate the duration, and these include codec
            # padding.
            if (
                container.format.name.startswith(("flac", "ogg", "mov"))
                and stream.duration
                and stream.time_base
            ):
                _check_duration(
                    int(stream.duration * stream.time_base * MODEL_RATE), MODEL_RATE, max_seconds + 0.5
                )
            resampler = av.AudioResampler("flt", rate=rate)
            for frame in chain(container.decode(audio=0), [None]):  # None flushes the resampler
                if frame:
                    _check_duration(
                        frame_count := frame_count + frame.samples, frame.sample_rate, max_seconds
                    )
                for block in resampler.resample(frame):
                    yield block.to_ndarray().reshape(block.samples, -1).mean(1), block.sample_rate
    except av.FFmpegError:
        raise ValueError("the file is corrupt, or is not WAV, MP3, FLAC, OGG, M4A or WebM") from None
