"""Turns queries about coalitions into calls to the model's server."""

import asyncio
import hashlib
import json
import re
from collections.abc import Sequence
from contextlib import suppress

from sayso.backend import (
    Answer,
    AnswerPosition,
    Backend,
    Description,
    Evaluation,
    Inspection,
    Outcome,
    Query,
    build_answer_from_words,
)
from sayso.errors import Refused, Unavailable
from sayso.estimators import Masks
from sayso.players import Game, Prompt, PromptOptions
from sayso.schema import Capability, ModelIdentity, ToolCall, Usage
from sayso_serve.backends.api.dialects import DIALECTS
from sayso_serve.backends.api.generation import Generator
from sayso_serve.backends.api.requests import build_conversation
from sayso_serve.backends.api.scoring import Scorer
from sayso_serve.backends.api.server import Server
from sayso_serve.backends.api.template import join_texts
from sayso_serve.config import ApiConfig

_LOOKS_LIKE_CONTROL = re.compile(r"<[|｜][^\s<>]{1,40}[|｜]>|</?s>|\[/?INST\]|<(?:start|end)_of_turn>")
_SCORING_SERVERS = "vLLM, SGLang and llama.cpp"


class ApiBackend(Backend):
    def __init__(self, config: ApiConfig) -> None:
        self._config, self._server = config, Server(config)
        self._generator = Generator(self._server)
        self._use_dialect(config.teacher_forcing or "")
        self._revision: str | None = None
        self._identified = False

    async def describe(self) -> Description:
        config, outage = self._config, None
        capabilities: set[Capability] = {"text"}
        server = "LM Studio" if config.kind != "api" else "its server"
        hints: dict[Capability, str] = {
            "logprobs": f"{server} cannot score a given answer, as {_SCORING_SERVERS} can",
            "embeddings": "configure a sentence `encoder`",
            "audio": f"{server} takes no audio; set `audio: transcript` for the model to read the words",
        }
        try:
            await self._identify_server()
        except Unavailable as error:
            outage = error.message
        if self._generator.scorer:
            capabilities.add("logprobs")
        if config.audio:
            capabilities.add("transcript" if config.audio == "transcript" else "audio")
        warnings = []
        if config.extra_body.get("temperature", 0) != 0:
            warnings.append("This model's answers are sampled, so another run would give other values.")
        settings = [config.base_url, config.audio, config.extra_body]
        if config.chat_template_kwargs:
            settings.append(config.chat_template_kwargs)
        return Description(
            ModelIdentity(id=config.model, revision=self._revision, settings=_compute_digest(*settings)),
            frozenset(capabilities),
            hints,
            tuple(warnings),
            chunk_size=config.concurrency,
            max_inflight_chunks=3,
            scores_audio=False,
            noise="randomness",
            outage=outage,
        )

    async def inspect_prompt(
        self, prompt: Prompt, answer_tokens: int, position: AnswerPosition
    ) -> Inspection:
        options, warnings = prompt.options, []
        starts_answer = options.continue_final_message or prompt.reasoning is not None
        if starts_answer and (prompt.media or not await self._get_scorer()):
            field = "continue_final_message" if options.continue_final_message else "roles"
            raise Refused(
                f"the start of an answer can be given only to {_SCORING_SERVERS}, without audio or other "
                "media",
                field=field,
            )
        if not options.chat_template:
            if prompt.media or prompt.tools:
                raise Refused("without it, a server takes neither media nor tools", field="chat_template")
            return Inspection(join_texts(prompt))
        if match := _LOOKS_LIKE_CONTROL.search(str(prompt)):
            warnings.append(f"The model's server may read {match[0]} as a control token, and not as text.")
        sent = json.dumps(
            build_conversation(prompt.turns, prompt.tools, with_media_data=False),
            ensure_ascii=False,
            indent=2,
        )
        return Inspection(sent, None, tuple(warnings))

    async def render(self, prompt: Prompt) -> str | None:
        if (
            (scorer := await self._get_scorer())
            and not prompt.media
            and await scorer.template.is_visible(prompt.options)
        ):
            with suppress(LookupError, TypeError):
                return await scorer.template.render_text(prompt, "start")
        return None

    async def check_generation(self, prompt: Prompt) -> Usage:
        await self._get_scorer()
        await self._generator.check_prompt_is_whole(prompt, usage := Usage())
        return usage

    async def generate_answer(self, prompt: Prompt, query: Query) -> tuple[Answer, Usage]:
        usage, scorer = Usage(), await self._get_scorer()
        reply = await self._generator.generate(
            prompt, query, usage, **(scorer.dialect.with_ids if scorer else {})
        )
        answer = (scorer and await scorer.encode_reply(reply, prompt)) or build_answer_from_words(
            str(reply.answer)
        )
        answer.is_truncated, answer.reasoning = reply.is_truncated, reply.answer.reasoning
        answer.tool_calls = reply.answer.tool_calls
        return answer, usage

    async def evaluate(self, game: Game, masks: Masks, query: Query) -> Evaluation:
        usage = Usage()
        await self._get_scorer()
        calls = [
            asyncio.create_task(self._evaluate_prompt(game.render(mask), query, usage))
            for mask in masks.tolist()
        ]
        try:
            return Evaluation(await asyncio.gather(*calls), usage)
        finally:
            for call in calls:
                call.cancel()

    async def encode(self, text: str, options: PromptOptions, tool_calls: Sequence[ToolCall] = ()) -> Answer:
        return await (await self._require_scorer()).encode(text, options, tool_calls)

    async def close(self) -> None:
        await self._server.close()

    async def _evaluate_prompt(self, prompt: Prompt, query: Query, usage: Usage) -> Outcome:
        outcome = Outcome()
        if query.max_new_tokens:
            outcome.answer = str((await self._generator.generate(prompt, query, usage)).answer)
        for name, answer in query.score.items():
            outcome.logprobs[name] = await (await self._require_scorer()).score(prompt, answer, usage)
        return outcome

    async def _get_scorer(self) -> Scorer | None:
        if not self._identified:  # a replica need not have been asked to describe itself
            await self._identify_server()
        return self._generator.scorer

    async def _require_scorer(self) -> Scorer:
        if not (scorer := await self._get_scorer()):
            raise Refused("the model's server cannot score a given answer", field="value")
        return scorer

    async def _identify_server(self) -> None:
        """Learn from the server's list of models what it is, and which weights stand behind the name."""
        listed = [] if self._config.teacher_forcing is False else await self._server.list_models()
        # llama.cpp serves its one model under any name.
        for entry in [entry for entry in listed if entry.get("id") == self._config.model] or listed[:1]:
            self._use_dialect(owner := str(entry.get("owned_by")))
            if owner in ("vllm", "llamacpp", "llama.cpp"):  # SGLang's `root` only repeats the model's name
                meta = entry.get("meta")
                size = meta.get("size") if isinstance(meta, dict) else None
                self._revision = _compute_digest(entry.get("root") or entry.get("id"), size)
        self._identified = True

    def _use_dialect(self, name: str) -> None:
        if name in DIALECTS and not self._generator.scorer:
            self._generator.scorer = Scorer(DIALECTS[name](self._server), self._config)


def _compute_digest(*parts: object) -> str:
    """A result shows whether these have changed, and not what they are."""
    return hashlib.sha256(json.dumps(parts, default=str, sort_keys=True).encode()).hexdigest()[:16]
