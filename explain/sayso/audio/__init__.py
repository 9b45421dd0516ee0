"""Recordings: decoding them, finding their voiced runs, and removing spans of them."""

from sayso.audio.clip import Clip
from sayso.audio.decode import MAX_SAMPLES, MAX_SECONDS, decode_audio
from sayso.audio.runs import find_voiced_runs

__all__ = ["MAX_SAMPLES", "MAX_SECONDS", "Clip", "decode_audio", "find_voiced_runs"]
