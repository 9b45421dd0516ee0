"""Runs jobs for `benchmarks.host` on a model that takes no time, in this checkout or in release 0.2.1.

The engine plans its passes as on CUDA. What a GPU would do is replaced by a lookup of pseudo-random logits.
It reads one JSON request on each line, and writes the seconds.
"""

import json
import sys
import time
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import torch
from transformers import LlamaModel
from transformers.modeling_outputs import BaseModelOutputWithPast

import sayso
from sayso.estimators import Cost

#: Tokens, logits and padded rows of a pass, and coalitions of a chunk, on a GPU.
PASS_BUDGET, CHUNK_SIZE = (4096, 4096, 512), 128
ANSWER_LENGTH = 32


def load_released(checkpoint):
    from benchmarks.in_process import InProcess
    from sayso_serve.engine import attention, blocks, memory, sparse

    memory.pass_budget = lambda *_: memory.Budget(*PASS_BUDGET)
    local = InProcess(checkpoint, cache_size=2**26)
    local.model = replace(local.model, description=replace(local.model.description, chunk=CHUNK_SIZE))
    sparse.LEAST_ROWS = sys.maxsize
    blocks.torch = SimpleNamespace(from_numpy=torch.from_numpy, where=lambda *_: torch.zeros(1, 1), inf=0)
    attention.BlockAttention.__call__ = lambda self, query, *_: query
    return local.timed_job, local.model.backend.engine.network.model


def load_current(checkpoint):
    from benchmarks.harness.in_process import InProcessModel
    from sayso_serve.engine import memory
    from sayso_serve.engine.kernels import attention

    memory.compute_pass_budget = lambda *_: memory.PassBudget(*PASS_BUDGET)
    local = InProcessModel(checkpoint, cache_size=2**26)
    assert not any(local.model.description.fast_paths.values()), local.model.description.fast_paths
    local.model = replace(local.model, description=replace(local.model.description, chunk_size=CHUNK_SIZE))
    attention.write_cache = attention.compute_attention = lambda *_: None
    return local.time_job, local.model.backend.engine.adapter.model


def remove_arithmetic(model):
    table = torch.randn(1024, 32, generator=torch.Generator().manual_seed(0))
    table[:, :17] = -9  # the special tokens, so that no answer stops early

    def run_decoder(self, input_ids=None, inputs_embeds=None, position_ids=None, **inputs):
        states = self.embed_tokens(input_ids) if inputs_embeds is None else inputs_embeds
        heads = states.view(-1, 4, 2)
        context = inputs.get("attention_context") or inputs["tree"]
        context.attend(heads, heads[:, :1], heads[:, :1], 1.0, None)  # which builds the pass's metadata
        return BaseModelOutputWithPast(last_hidden_state=states + position_ids[..., None])

    LlamaModel.forward = run_decoder
    model.lm_head.forward = lambda states: table[(states[..., 0] * 997).long() % len(table)]
    torch.Tensor.take = lambda self, indices: self.view(-1)[indices % self.numel()]


def time_estimator(player_count, budget):
    """On a synthetic game whose tokens each need two players, and which takes next to no time itself."""
    rng = np.random.default_rng(0)
    slight = rng.normal(0, 0.02, (player_count, ANSWER_LENGTH))
    pairs, cost = (
        rng.integers(min(player_count, 20), size=(ANSWER_LENGTH, 2)),
        Cost(np.ones(player_count), ANSWER_LENGTH),
    )
    started = time.perf_counter()
    sayso.estimate(lambda m: np.tanh(m @ slight) + m[:, pairs].all(2), player_count, budget, cost=cost)
    return time.perf_counter() - started


def main():
    version, checkpoint = sys.argv[1:]
    torch.set_num_threads(1)
    time_job, model = (load_released if version == "released" else load_current)(checkpoint)
    remove_arithmetic(model)
    for request in map(json.loads, sys.stdin):
        print(time_job(request)[0] if isinstance(request, dict) else time_estimator(*request), flush=True)


if __name__ == "__main__":
    main()
