"""Tones, synthetic speech, and both as files."""

import base64
import io
import subprocess

import av
import numpy as np
import soundfile

from sayso.audio import Clip, decode_audio
from testkit import require_program

RATE = 16_000


def generate_tones(*frequencies, rate=RATE, seconds=0.3, pause=0.15):
    """Floats: each tone between pauses."""
    t = np.arange(round(seconds * rate)) / rate
    quiet = np.zeros(round(pause * rate))
    return np.concatenate(
        [quiet, *(part for f in frequencies for part in (0.5 * np.sin(2 * np.pi * f * t), quiet))]
    )


def encode_wav(signal, rate=RATE):
    return Clip((signal * 32767).round().astype(np.int16), rate, 0).encode_wav()


def encode_audio(signal, rate, container, codec, layout="mono"):
    buffer = io.BytesIO()
    channels = np.tile(signal.astype(np.float32), (av.AudioLayout(layout).nb_channels, 1))
    if codec == "mp3":  # PyAV 19.2's MP3 encoder raises MemoryError when it is flushed
        soundfile.write(buffer, channels.T, rate, format="MP3")
        return buffer.getvalue()
    with av.open(buffer, "w", format=container) as file:
        stream = file.add_stream(codec, rate=rate, layout=layout)
        frame = av.AudioFrame.from_ndarray(channels, format="fltp", layout=layout)
        frame.sample_rate, frame.pts = rate, 0
        file.mux([*stream.encode(frame), *stream.encode(None)])
    return buffer.getvalue()


def audio_bytes_part(data, **fields):
    """A content part."""
    return {
        "type": "input_audio",
        "input_audio": {"data": base64.b64encode(data).decode(), "format": "wav"},
        **fields,
    }


def synthesize_speech(sentence, voice="en-us"):
    """A WAV file as espeak-ng writes it to a pipe, with no size in its header."""
    command = [require_program("espeak-ng"), "-v", voice, "-s", "135", "--stdout", sentence]
    return subprocess.run(command, capture_output=True, check=True).stdout


def synthesize_words(words, pause=0.12):
    """Words spoken one by one: a WAV file, and when each word truly sounds."""
    parts, times, at = [], [], 0
    for word in words:
        clip = decode_audio(synthesize_speech(word))
        loud = np.flatnonzero(np.abs(clip.samples) > 300)
        quiet = np.zeros(round(pause * clip.rate))
        parts += [quiet, clip.samples[loud[0] : loud[-1]] / 32768]
        times.append(((at + len(quiet)) / clip.rate, (at := at + len(quiet) + len(parts[-1])) / clip.rate))
    return encode_wav(np.concatenate([*parts, quiet]), clip.rate), times
