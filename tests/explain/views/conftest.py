from pathlib import Path

import pytest

from sayso import Result
from sayso_serve.config import Config
from sayso_serve.local import Local
from testkit import user_message
from testkit.audio_files import audio_bytes_part, encode_wav, generate_tones
from tests.support.browser import browser, page  # noqa: F401


@pytest.fixture(scope="package")
def local(checkpoints):
    models = {"echo": {"kind": "mock_audio"}, "tiny": {"kind": "transformers", "model": checkpoints("llama")}}
    with Local(Config(models=models)) as local:
        yield local


@pytest.fixture(scope="package")
def scored(local):
    """An estimate, with values by token."""
    prompt, answer = "🧑‍🚀 one two 三四 five six seven", "It opened in 1932."
    return local.explain(prompt, model="tiny", value="answer_logprob", answer=answer, budget=64, curves=True)


@pytest.fixture(scope="package")
def spoken(local):
    clip = audio_bytes_part(encode_wav(generate_tones(300, 500, 700, rate=48_000), 48_000))
    return local.explain(user_message("Hear 🎧", clip, "please"), model="echo")


@pytest.fixture(scope="package")
def hostile(local):
    """Its prompt and its answer are the same text, which every view must leave as text."""
    text = (
        "=1+1 </script><img src=x onerror=window.hacked=1> <!--<script> "
        '\x1b]0;title\x07 \x9b2J \u202eabc $\\frac$ @SUM(A1) "the result" [bold]'
    )
    result = local.explain(text, model="echo", answer=text, budget=40)
    return result.model_copy(update={"warnings": [text]})


@pytest.fixture(scope="package")
def released():
    """Written by the first release: it has spoken players, and no recordings, roles or intervals by token."""
    return Result.load(Path(__file__).with_name("released.json"))
