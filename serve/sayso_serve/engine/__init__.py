"""Runs token sequences through a stock transformers model, and computes shared prefixes once."""

from sayso_serve.engine.engine import Engine
from sayso_serve.engine.tasks import DecodeTask, EmbedTask, MediaInput, ModelInput, ScoreTask, Task

__all__ = ["DecodeTask", "EmbedTask", "Engine", "MediaInput", "ModelInput", "ScoreTask", "Task"]
