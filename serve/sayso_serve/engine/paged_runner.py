"""The model runner for CUDA: paged attention, CUDA graphs and multi-step decoding."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import torch
from torch import Tensor

from sayso_serve.engine.attention import ATTENTION_NAME
from sayso_serve.engine.attention.paged import PagedAttentionContext
from sayso_serve.engine.batch import SchedulerOutput, count_tokens
from sayso_serve.engine.cuda_graphs import DecoderGraphs
from sayso_serve.engine.model_adapter import ModelAdapter
from sayso_serve.engine.model_runner import ModelOutput, ModelRunner, PassInputs
from sayso_serve.engine.sampler import select_greedy_tokens


class PagedModelRunner(ModelRunner):
    """No method waits for the device. Passes run eagerly until `capture_graphs` has been called."""

    def __init__(self, adapter: ModelAdapter, slot_count: int) -> None:
        super().__init__(adapter, slot_count)
        self._context = PagedAttentionContext(self.kv_cache)
        self._graphs: DecoderGraphs | None = None

    def capture_graphs(self, sizes: list[int]) -> None:
        self._graphs = DecoderGraphs(self._adapter, self._context, sizes)

    def execute_model(self, batch: SchedulerOutput) -> list[ModelOutput]:
        with self._start_pass(batch) as inputs:
            return [ModelOutput(batch.spans, self._compute_logits(inputs))]

    def decode_steps(self, batch: SchedulerOutput) -> Tensor:
        with self._start_pass(batch) as inputs:
            steps = [select_greedy_tokens(self._compute_logits(inputs))]
            while len(steps) < batch.step_count:
                torch.clamp(steps[-1], min=0, out=inputs.arguments["input_ids"][0, : len(batch.decode)])
                inputs.arguments["position_ids"][0, : len(batch.decode)].add_(1)
                self._context.advance_step()
                steps.append(select_greedy_tokens(self._compute_logits(inputs)))
        return torch.stack(steps, 1)

    @contextmanager
    def _start_pass(self, batch: SchedulerOutput) -> Iterator[PassInputs]:
        spans, graphs, padded_size = [span for _, span in batch.spans], self._graphs, None
        if graphs and self._context.can_pad(spans):
            padded_size = graphs.find_padded_size(count_tokens(batch.spans) // batch.step_count)
        # A media encoder runs here, with the model's own attention and decoder.
        inputs = self._build_inputs(batch.spans, self._context, padded_size)
        self._context.prepare_pass(spans, batch.step_count, padded_size)
        replay = graphs.replace_decoder() if graphs and padded_size else nullcontext()
        with self._adapter.use_attention(ATTENTION_NAME), replay:
            yield inputs
