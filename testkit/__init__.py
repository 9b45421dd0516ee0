"""Models, inputs, references and servers that both the tests and the benchmarks use."""

import os
import shutil
from pathlib import Path
from unittest import SkipTest

ROOT = Path(__file__).parents[1]
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
GPT2 = "openai-community/gpt2"
WHISPER = "openai/whisper-tiny"
ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
NLI = "cross-encoder/nli-MiniLM2-L6-H768"


def require_program(name):
    """The path of a system program. Without it the test is skipped, except in CI."""
    path = shutil.which(name)
    if not path:
        raise (FileNotFoundError if os.environ.get("CI") else SkipTest)(f"{name} is not installed")
    return path


def user_message(*parts):
    """One user message, whose plain strings become text parts."""
    return [{"role": "user", "content": [text_part(p) if isinstance(p, str) else p for p in parts]}]


def text_part(content, **fields):
    return {"type": "text", "text": content, **fields}


def pinned_part(content):
    return text_part(content, explain=False)
