"""The fastest peer to generate: llama.cpp's server, with float16 weights, 32 slots and its prompt cache.

Compile it for the machine. conda-forge's build uses no AVX, and is several times slower.
"""

import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import psutil
import requests

from testkit.servers import start_server, write_gguf

SLOTS, SLOT_TOKENS = 32, 384


@contextmanager
def start_llama_server(program, model):
    """Yields a fresh server's URL."""
    with tempfile.TemporaryDirectory() as directory:
        write_gguf(model, weights := Path(directory, "model.gguf"), half=True)
        command = [program, "-m", weights, "-np", SLOTS, "-c", SLOTS * SLOT_TOKENS, "-t", psutil.cpu_count()]
        with start_server(command, Path(directory, "log")) as url:
            yield url


@contextmanager
def start_llama_generator(program, model):
    """Yields a function like `PaddedBaseline.answers`, on a fresh server."""
    with start_llama_server(program, model) as url:

        def answers(prompts, max_new_tokens):
            def answer(row):
                body = {"prompt": prompts[row], "n_predict": max_new_tokens, "temperature": 0, "top_k": 1}
                reply = requests.post(url.removesuffix("/v1") + "/completion", json=body, timeout=3600)
                return reply.json()["content"]

            order = sorted(range(len(prompts)), key=prompts.__getitem__)  # for its prompt cache
            with ThreadPoolExecutor(SLOTS) as threads:
                found = dict(zip(order, threads.map(answer, order), strict=True))
            return [found[row] for row in range(len(prompts))]

        answers([[1, 2, 3]], 2)
        yield answers
