"""The engines that a user could assemble instead, timed on the coalitions that sayso chose.

A peer pays for tokenizing and for the model, and gets the coalitions and the estimator for free. Each step
goes to the engine and the settings that are fastest at it, so the total is that of the best stack.
"""

import gc
import importlib.util
import time
from contextlib import contextmanager
from typing import NamedTuple

import torch
from transformers import ContinuousBatchingConfig, GenerationConfig

from benchmarks.harness.comparison import render_conversations
from benchmarks.harness.padded_baseline import PaddedBaseline, SharedPrefixBaseline


class Timing(NamedTuple):
    seconds: float
    name: str
    output: list


class ContinuousBatching:
    """transformers' own, as `generate_batch` runs it, with its start-up left out. It cannot score."""

    def __init__(self, manager):
        self._manager = manager

    def generate(self, prompts, max_new_tokens):
        ids, answers = self._manager.add_requests(inputs=prompts, max_new_tokens=max_new_tokens), {}
        while len(answers) < len(ids):
            result = self._manager.get_result(timeout=1)
            if (result and result.error) or not (result or self._manager.is_running()):
                raise RuntimeError(result.error if result else "the generation thread has stopped")
            if result and result.is_finished():
                answers[result.request_id] = result.generated_tokens
        return [answers[request_id] for request_id in ids]


class Vllm:
    """With prefix caching. vLLM recomputes the whole prompt of a request for prompt log-probabilities."""

    def __init__(self, checkpoint, dtype):
        import vllm

        self._options = vllm.SamplingParams
        self._engine = vllm.LLM(
            checkpoint,
            dtype=dtype,
            enable_prefix_caching=True,
            max_model_len=8192,
            gpu_memory_utilization=0.4,
        )

    def generate(self, prompts, max_new_tokens):
        return [
            list(each.outputs[0].token_ids) for each in self._run_prompts(prompts, max_tokens=max_new_tokens)
        ]

    def score(self, prompts, answer):
        outputs = self._run_prompts([prompt + answer for prompt in prompts], max_tokens=1, prompt_logprobs=0)
        return [
            sum(
                row[token].logprob
                for row, token in zip(each.prompt_logprobs[-len(answer) :], answer, strict=True)
            )
            for each in outputs
        ]

    def _run_prompts(self, prompts, **options):
        self._engine.reset_prefix_cache()
        inputs = [{"prompt_token_ids": prompt} for prompt in prompts]
        return self._engine.generate(inputs, self._options(temperature=0, **options), use_tqdm=False)


def has_vllm():
    return importlib.util.find_spec("vllm") is not None


class PeerEngines:
    """`checkpoint` has the tokenizer and, unless `model` is given, the weights. vLLM always needs those."""

    def __init__(self, checkpoint, device="cpu", dtype="float32", model=None):
        self.padded = PaddedBaseline(checkpoint, device, dtype, model)
        self._shared_prefix = SharedPrefixBaseline(checkpoint, model=self.padded.model)
        self._vllm = Vllm(checkpoint, dtype) if has_vllm() else None
        self._is_cuda = device == "cuda"
        self.timings = []

    def time_job(self, request, result, coalitions):
        """The best stack's seconds, its description, and its agreement with sayso."""
        tokenizer, self.timings = self.padded.tokenizer, []
        masks = [[1] * len(result.players)] + [row.mask for row in coalitions]
        chats = render_conversations(request, result.players, masks)
        started = time.perf_counter()
        full, *prompts = self.padded.encode_all(chats)
        steps = [Timing(time.perf_counter() - started, "", [])]
        if request.value.name != "answer_logprob":
            steps.append(self._time_generation(prompts, request.max_new_tokens))
            texts = tokenizer.batch_decode(steps[-1].output, skip_special_tokens=True)
            same = sum(
                text.rstrip("\ufffd") == row.answer for text, row in zip(texts, coalitions, strict=True)
            )
            agreement = f"{same} of {len(texts)} answers equal"
        else:
            if not request.answer:
                steps.append(self._time_generation([full], request.max_new_tokens))
            answer = (
                steps[1].output[0]
                if steps[1:]
                else tokenizer.encode(request.answer, add_special_tokens=False)
            )
            steps.append(self._time_fastest("score", prompts, answer))
            differences = [
                abs(value - row.value) for value, row in zip(steps[-1].output, coalitions, strict=True)
            ]
            agreement = f"values within {max(differences):.0e}"
        return sum(step.seconds for step in steps), ", then ".join(step.name for step in steps[1:]), agreement

    def _time_generation(self, prompts, max_new_tokens):
        timings = [self._time_fastest("generate", prompts, max_new_tokens)]
        # Its prefix cache cannot be cleared, so the warm-up's prompts begin with another token.
        warmup = [[prompt[0] + 1, *prompt[1:]] for prompt in prompts[: None if self._is_cuda else 1]]
        for use_cuda_graph in [False, True] if self._is_cuda else [False]:
            name = "generate_batch" + " with CUDA graphs" * use_cuda_graph
            with self._skip_on_failure(name), self._start_continuous_batching(use_cuda_graph) as engine:
                engine.generate(warmup, max_new_tokens if use_cuda_graph else 2)
                timings.append(self._time_call(name, engine.generate, prompts, max_new_tokens))
        return min(timings)

    def _time_fastest(self, method, prompts, argument):
        timings = []
        is_prefix_long = len(prompts) > 1 and min(prompts)[:16] == max(prompts)[:16]
        for name, engine in (("padded", self.padded), ("shared prefix", self._shared_prefix))[
            : 1 + is_prefix_long
        ]:
            for size in self._list_batch_sizes(method, prompts):
                engine.score_batch = engine.generate_batch = size
                with self._skip_on_failure(f"{name} by {size}"):
                    getattr(engine, method)(prompts[:2], argument if method == "score" else 2)  # warm-up
                    timings.append(
                        self._time_call(f"{name} by {size}", getattr(engine, method), prompts, argument)
                    )
        if self._vllm:
            timings.append(self._time_call("vLLM", getattr(self._vllm, method), prompts, argument))
        return min(timings)

    def _list_batch_sizes(self, method, prompts):
        if not self._is_cuda:
            sizes = [8] if method == "score" else [64]
        elif max(map(len, prompts)) > 1000:  # a few such prompts saturate the GPU
            sizes = [4, 16] if method == "score" else [32, 64]
        else:
            sizes = [32, 64, 128, 256] if method == "score" else [128, 256]
        return sorted({min(size, len(prompts)) for size in sizes})

    def _time_call(self, name, function, *arguments):
        started = time.perf_counter()
        output = function(*arguments)
        self.timings.append(Timing(time.perf_counter() - started, name, output))
        return self.timings[-1]

    @contextmanager
    def _start_continuous_batching(self, use_cuda_graph):
        # With no network it cannot fetch its Flash kernels, and uses masks that grow with a pass's tokens.
        settings = ContinuousBatchingConfig(
            page_size=16, max_batch_tokens=2048, max_memory_percent=0.4, use_cuda_graph=use_cuda_graph
        )
        generation = GenerationConfig(do_sample=False, eos_token_id=self.padded.tokenizer.eos_token_id)
        with self.padded.model.continuous_batching_context_manager(
            generation, continuous_batching_config=settings, timeout=5, warmup=False
        ) as manager:
            yield ContinuousBatching(manager)

    @contextmanager
    def _skip_on_failure(self, name):
        try:
            yield
        except (RuntimeError, MemoryError) as error:
            print(f"    {name} failed: {str(error).splitlines()[0][:120]}", flush=True)
            gc.collect()
            torch.cuda.empty_cache()
