"""The decoder's layers as CUDA graphs, at a few padded sizes.

An eager pass launches hundreds of kernels, and each launch may wait for the GIL, so prefill is replayed too.
The embedding and the head stay eager. That leaves media, dither and a model's logit scale to its own code.
"""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor

from sayso_serve.engine.attention import ATTENTION_NAME
from sayso_serve.engine.attention.paged import PagedAttentionContext
from sayso_serve.engine.merged_linear import has_default_forward
from sayso_serve.engine.model_adapter import ModelAdapter


def list_graph_sizes(max_token_count: int) -> list[int]:
    """Up to 128 tokens a pass is memory-bound, so padding is nearly free there."""
    sizes = [8, 16, 32, 64, 128, 192, *range(256, 1024, 128), *range(1024, max_token_count, 256)]
    return [size for size in sizes if size < max_token_count] + [max_token_count]


class DecoderGraphs:
    """Off CUDA, a replay is an eager call on the same static buffers, so that tests cover the padding."""

    def __init__(self, adapter: ModelAdapter, context: PagedAttentionContext, sizes: list[int]) -> None:
        self._adapter, self._context, self._decoder = adapter, context, adapter.model.get_decoder()
        if self._decoder is adapter.model or not has_default_forward(self._decoder):
            raise NotImplementedError("the model has no separate decoder module on a single device")
        if adapter.has_dynamic_modules:
            raise NotImplementedError("the model has forward hooks, or switches its LoRA adapter")
        self._embedding = adapter.model.get_input_embeddings()
        self._position_ids = torch.zeros(1, max(sizes), dtype=torch.long, device=adapter.device)
        self._inputs = self._embedding(self._position_ids)
        self._outputs: Tensor | None = None
        is_cuda = adapter.device.type == "cuda"
        self._memory_pool = torch.cuda.graph_pool_handle() if is_cuda else None
        # cuBLAS has a workspace for each stream. Sharing one would tie these graphs to another model's.
        self._stream = torch.cuda.Stream() if is_cuda else None
        with adapter.use_attention(ATTENTION_NAME):
            # The largest first, as the others reuse its memory.
            self._graphs = {size: self._capture_graph(size) for size in sorted(sizes, reverse=True)}

    def find_padded_size(self, token_count: int) -> int | None:
        return min((size for size in self._graphs if size >= token_count), default=None)

    @contextmanager
    def replace_decoder(self) -> Iterator[None]:
        """Within it, the model's call of its decoder replays a graph. The pass must be padded."""
        self._decoder.forward = self._replay_decoder
        try:
            yield
        finally:
            del self._decoder.forward

    def _replay_decoder(
        self, input_ids: Tensor | None = None, *, position_ids: Tensor, inputs_embeds: Any = None, **_: Any
    ) -> Any:
        size = position_ids.shape[1]
        self._inputs[:, :size] = self._embedding(input_ids) if inputs_embeds is None else inputs_embeds
        self._position_ids[:, :size] = position_ids
        return self._graphs[size]()

    def _run_decoder(self, size: int) -> Any:
        output = type(self._decoder).forward(
            self._decoder,
            inputs_embeds=self._inputs[:, :size],
            position_ids=self._position_ids[:, :size],
            attention_context=self._context,
            use_cache=False,
        )
        states = output.last_hidden_state
        if self._outputs is None:
            self._outputs = states.new_empty(*self._position_ids.shape, states.shape[-1])
        return type(output)(last_hidden_state=self._outputs[:, :size].copy_(states))

    def _capture_graph(self, size: int) -> Callable[[], Any]:
        if self._memory_pool is None:
            return partial(self._run_without_selection, size)
        self._context.prepare_pass([], padded_size=size)
        self._run_decoder(size)  # compiles the kernels, and allocates the static buffers
        self._context.prepare_pass([], padded_size=size)
        if size == self._inputs.shape[1] or size <= 8:  # a model may take another path for few tokens
            with _forbid_synchronization():
                self._run_decoder(size)
            self._context.prepare_pass([], padded_size=size)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, self._memory_pool, self._stream, capture_error_mode="thread_local"):
            output = self._run_decoder(size)

        def replay_graph() -> Any:
            graph.replay()
            return output

        return replay_graph

    def _run_without_selection(self, size: int) -> Any:
        """As at capture, when no rows are selected for the last MLP."""
        with self._adapter.logits_selector.suspend_selection():
            return self._run_decoder(size)


@contextmanager
def _forbid_synchronization() -> Iterator[None]:
    """A synchronization would abort a capture, and leave torch's allocator in an invalid state.

    torch's mode is the whole process's. It only warns, so that another model's passes go on.
    """
    with warnings.catch_warnings(record=True, action="always") as caught:
        torch.cuda.set_sync_debug_mode("warn")
        try:
            yield
        finally:
            torch.cuda.set_sync_debug_mode("default")
    if found := [each for each in caught if "called a synchronizing" in str(each.message)]:
        raise NotImplementedError(f"its forward pass synchronizes with the host in {found[0].filename}")
