"""Turns queries about coalitions into tasks for the engine."""

import asyncio
import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import cycle
from typing import Any

import numpy as np

from sayso.backend import (
    Answer,
    AnswerPosition,
    Backend,
    Description,
    Embeddings,
    Evaluation,
    Inspection,
    Outcome,
    Query,
)
from sayso.errors import Refused
from sayso.estimators import Masks
from sayso.players import Game, Prompt, PromptOptions
from sayso.players.json_fields import build_player_limit_error
from sayso.schema import MAX_PLAYERS, ModelIdentity, ToolCall, Usage
from sayso_serve.backends.transformers.generation import Generation, build_stop_check
from sayso_serve.backends.transformers.piecewise import PiecewiseTokenizer
from sayso_serve.backends.transformers.prompt_encoder import PromptEncoder
from sayso_serve.config import TransformersConfig
from sayso_serve.engine import EmbedTask, Engine, MediaInput, ModelInput, ScoreTask, Task
from sayso_serve.engine.cpu_runner import create_thread_pool
from sayso_serve.engine.dither import DITHER_COUNT
from sayso_serve.engine.tasks import combine_futures

log = logging.getLogger(__name__)

HALF_PRECISION_WARNING = (
    "{id} runs in {dtype} with the prefix cache on. Cached results can differ from `kv_cache: false`, "
    "because rounding can flip a near-tied token. Set `dtype: float32` for matching results."
)


class TransformersBackend(Backend):
    def __init__(
        self,
        config: TransformersConfig,
        model: Any,
        prompt_encoder: PromptEncoder,
        identity: ModelIdentity,
        owns_model: bool,
    ) -> None:
        self.prompt_encoder = prompt_encoder
        self._stop_check = build_stop_check(prompt_encoder.tokenizer, model.generation_config.stop_strings)
        memory_fraction = min(config.gpus or 1, 1) if identity.device == "cuda" else 1 / config.replicas.max
        self.engine = Engine(
            model,
            owns_model=owns_model,
            enable_prefix_caching=config.kv_cache,
            cache_bytes=config.cache_size,
            memory_fraction=memory_fraction,
            disabled_fast_paths=config.disabled_fast_paths,
        )
        if not prompt_encoder.takes_media:
            prompt_encoder.piecewise_tokenizer = self.engine.fast_paths.check_path(
                "piecewise_tokenization",
                lambda: PiecewiseTokenizer(prompt_encoder.tokenizer),
                level=logging.INFO,
            )
        # One thread for the tokenizer, which keeps settings between calls. The engine has its own.
        self._tokenizer_pool = create_thread_pool("sayso-tokenizer", 1, cores_per_thread=1)
        self._dither_seeds = cycle(range(1, DITHER_COUNT + 1))
        warnings = []
        if config.kv_cache and identity.dtype != "float32":
            warnings.append(HALF_PRECISION_WARNING.format(**dict(identity)))
            log.warning(warnings[0])
        self._description = Description(
            identity,
            frozenset(prompt_encoder.capabilities),
            hints=prompt_encoder.hints,
            noise="rounding" if identity.dtype != "float32" or self.engine.adapter.is_quantized else None,
            transcribes=model.config.is_encoder_decoder,
            warnings=tuple(warnings),
            fast_paths=self.engine.fast_paths.causes,
            # A queued coalition holds its media's features in memory, so chunks are smaller with media.
            chunk_size=(32 if identity.device == "cpu" else 128) // (4 if prompt_encoder.takes_media else 1),
        )

    async def describe(self) -> Description:
        return self._description

    async def inspect_prompt(
        self, prompt: Prompt, answer_tokens: int, position: AnswerPosition
    ) -> Inspection:
        def inspect_on_thread() -> Inspection:
            self._check_text_length(prompt)
            tokens = len(self.prompt_encoder.encode(prompt, position).ids)
            self._check_length(tokens, answer_tokens)
            return Inspection(
                self.prompt_encoder.render_prompt(prompt, position),
                tokens,
                tuple(self.prompt_encoder.list_warnings(prompt)),
            )

        return await self._run_on_tokenizer_thread(inspect_on_thread)

    async def render(self, prompt: Prompt) -> str:
        return await self._run_on_tokenizer_thread(self.prompt_encoder.render_prompt, prompt)

    async def generate_answer(self, prompt: Prompt, query: Query) -> tuple[Answer, Usage]:
        generation = Generation(
            self.prompt_encoder,
            prompt.options,
            await self._encode_prompt(prompt, "start"),
            query,
            self._stop_check,
        )
        usage = await self._generate([generation], [])
        return await self._run_on_tokenizer_thread(generation.build_answer), usage

    async def evaluate(self, game: Game, masks: Masks, query: Query) -> Evaluation:
        answers = [*query.score.values(), *(query.distributions or ())[:1]]
        positions: set[AnswerPosition] = {answer.position for answer in answers}
        if query.max_new_tokens:
            positions.add("start")
        encoded = {position: await self._encode_coalitions(game, masks, position) for position in positions}
        keys, tasks = [], {}
        for row in range(len(masks)):
            inputs = {position: group[row] for position, group in encoded.items()}
            if query.is_repeat:
                inputs = {
                    position: replace(each, dither_seed=next(self._dither_seeds))
                    for position, each in inputs.items()
                }
            keys.append(
                key := tuple((tuple(each.ids), each.media, each.dither_seed) for each in inputs.values())
            )
            if key not in tasks:
                tasks[key] = _PromptTasks(inputs, query)
                if query.max_new_tokens:
                    tasks[key].generation = Generation(
                        self.prompt_encoder, game.options, inputs["start"], query, self._stop_check
                    )
        generations = [group.generation for group in tasks.values() if group.generation]
        usage = await self._generate(
            generations, [task for group in tasks.values() for task in group.list_scores()]
        )
        return Evaluation(
            await self._run_on_tokenizer_thread(lambda: [tasks[key].build_outcome() for key in keys]), usage
        )

    async def encode(self, text: str, options: PromptOptions, tool_calls: Sequence[ToolCall] = ()) -> Answer:
        return await self._run_on_tokenizer_thread(
            self.prompt_encoder.encode_answer, text, options, tool_calls
        )

    async def find_top_tokens(self, prompt: Prompt, answer: Answer, count: int) -> list[list[int]]:
        task = ScoreTask(await self._encode_prompt(prompt, answer.position), answer.ids, top_k=count)
        await self._run_tasks([task])
        return task.top_token_ids

    async def find_token_offsets(self, texts: list[str]) -> list[list[int]]:
        return await self._run_on_tokenizer_thread(lambda: list(self._iterate_token_offsets(texts)))

    async def embed(self, texts: list[str], contextual: bool) -> Embeddings:
        table = self.engine.adapter.model.get_input_embeddings().weight
        vectors = np.zeros((len(texts), table.shape[1]), np.float32)  # an empty text keeps its zeros
        ids = await self._run_on_tokenizer_thread(
            lambda: [self.prompt_encoder.encode_text(text) for text in texts]
        )
        tasks = {row: EmbedTask(text_ids) for row, text_ids in enumerate(ids) if text_ids}
        if contextual:
            await self._run_tasks(list(tasks.values()))
        for row, task in tasks.items():
            vectors[row] = (
                task.embedding if contextual else table[task.tokens].detach().float().cpu().numpy().mean(0)
            )
        return vectors

    def check_health(self) -> None:
        self.engine.check_health()

    def set_core_count(self, cores: int) -> None:
        self.engine.thread_count = cores

    async def close(self) -> None:
        self._tokenizer_pool.shutdown(cancel_futures=True)
        await asyncio.to_thread(self.engine.close)

    def _iterate_token_offsets(self, texts: list[str]) -> Iterator[list[int]]:
        """Stops as soon as there are too many tokens to be players."""
        token_count = 0
        for text in texts:
            for end in sorted({min(len(text), 64 * MAX_PLAYERS), len(text)}):
                offsets = self.prompt_encoder.find_token_offsets(text[:end])
                if token_count + len(offsets) > 8 * MAX_PLAYERS:  # white space has tokens, and is no player
                    raise build_player_limit_error()
            token_count += len(offsets)
            yield offsets

    def _encode_all(self, game: Game, masks: Masks, position: AnswerPosition) -> list[ModelInput]:
        """Prompts with equal media get one `MediaInput`, and so one run of the encoder."""
        inputs = []
        media_by_hash: dict[bytes, MediaInput] = {}
        for encoded in self.prompt_encoder.encode_batch(map(game.render, masks.tolist()), position):
            if media := encoded.media:
                encoded = replace(encoded, media=media_by_hash.setdefault(media.content_hash, media))
            inputs.append(encoded)
        return inputs

    async def _encode_prompt(self, prompt: Prompt, position: AnswerPosition) -> ModelInput:
        return await self._run_on_tokenizer_thread(self.prompt_encoder.encode, prompt, position)

    async def _encode_coalitions(
        self, game: Game, masks: Masks, position: AnswerPosition
    ) -> list[ModelInput]:
        return await self._run_on_tokenizer_thread(self._encode_all, game, masks, position)

    async def _generate(self, generations: list[Generation], scores: list[ScoreTask]) -> Usage:
        """Run the generations to their ends, with `scores` beside their first tasks."""

        def advance(running: list[Generation]) -> list[Generation]:
            return [
                generation for generation in running if generation.advance(self.engine.sampler.stop_token_ids)
            ]

        usage = await self._run_tasks([*(generation.task for generation in generations), *scores])
        while generations and (generations := await self._run_on_tokenizer_thread(advance, generations)):
            step_usage = await self._run_tasks([generation.task for generation in generations])
            usage.tokens_computed += step_usage.tokens_computed
            usage.tokens_reused += step_usage.tokens_reused
        return usage

    async def _run_tasks(self, tasks: Sequence[Task]) -> Usage:
        for task in tasks:
            self._check_length(len(task.prompt.ids), task.max_length - task.first_logits_position)
        self.engine.submit(tasks)
        try:
            await asyncio.wrap_future(combine_futures(tasks))
        finally:
            for task in tasks:
                task.future.cancel()
        computed = sum(task.uncached_token_count for task in tasks)
        return Usage(
            tokens_computed=computed, tokens_reused=sum(len(task.tokens) for task in tasks) - computed
        )

    def _check_text_length(self, prompt: Prompt) -> None:
        """Refuses a prompt far past the context by its start.

        Tokenizing all of it would hold up other jobs.
        """
        text, context = str(prompt) + str(prompt.tools or ""), self.prompt_encoder.context_length
        if (
            context
            and len(text) > 16 * context
            and (tokens := len(self.prompt_encoder.encode_text(text[: 16 * context]))) > 2 * context
        ):
            raise Refused(
                f"the prompt has more than {tokens} tokens, and the model's context holds {context}",
                field="messages",
            )

    def _check_length(self, prompt: int, answer: int) -> None:
        if (context := self.prompt_encoder.context_length) and prompt + answer > context:
            raise Refused(
                f"the prompt's {prompt} tokens and an answer of {answer} make {prompt + answer}, "
                f"and the model's context holds {context}",
                field="messages",
            )

    async def _run_on_tokenizer_thread[T](self, function: Callable[..., T], *args: Any) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._tokenizer_pool, function, *args)


class _PromptTasks:
    """All that a query asks of one prompt, which `inputs` holds for each position."""

    def __init__(self, inputs: dict[AnswerPosition, ModelInput], query: Query) -> None:
        self.generation: Generation | None = None
        self._scores = {
            name: ScoreTask(inputs[each.position], each.ids) for name, each in query.score.items()
        }
        self._distributions = None
        if query.distributions:
            answer, support = query.distributions
            self._distributions = ScoreTask(inputs[answer.position], answer.ids, support)

    def list_scores(self) -> list[ScoreTask]:
        return [task for task in (*self._scores.values(), self._distributions) if task]

    def build_outcome(self) -> Outcome:
        return Outcome(
            answer=self.generation.get_text() if self.generation else None,
            logprobs={name: [row[0] for row in task.logprobs] for name, task in self._scores.items()},
            distributions=self._distributions.logprobs if self._distributions else None,
        )
