"""Models for testing a client or a deployment. They need no weights and no torch."""

import asyncio
import hashlib
import json
import os
from dataclasses import replace

from sayso.audio import Clip, find_voiced_runs
from sayso.backend import Answer, Backend, Description, Evaluation, Outcome, Query, build_answer_from_words
from sayso.estimators import Masks
from sayso.players import Game, Media, Prompt
from sayso.schema import ModelIdentity, Usage
from sayso_serve.config import MockConfig
from sayso_serve.fairness import FairSemaphore

_WORDS = "ash bay cove dune elm fern glen heath isle loch moor oak pine reed stone vale".split()


class Mock(Backend):
    """Answers with eight words, chosen by the SHA-256 of the whole prompt."""

    def __init__(self, config: MockConfig) -> None:
        self._delay, self._crash_on = config.delay, config.crash_on
        self._busy = FairSemaphore(1)

    async def describe(self) -> Description:
        return Description(
            ModelIdentity(id="mock"),
            frozenset({"text"}),
            chunk_size=16 if self._delay else 256,
            max_inflight_chunks=2,
        )

    async def generate_answer(self, prompt: Prompt, query: Query) -> tuple[Answer, Usage]:
        words = self._generate_words(prompt)
        answer = build_answer_from_words(" ".join(words[: query.max_new_tokens]))
        answer.is_truncated = len(words) > query.max_new_tokens
        return answer, Usage()

    async def evaluate(self, game: Game, masks: Masks, query: Query) -> Evaluation:
        async def evaluate_mask(mask: list[bool]) -> Outcome:
            if self._delay:
                async with self._busy:
                    await asyncio.sleep(self._delay)
            prompt = game.render(mask)
            if self._crash_on and any(self._crash_on in turn.text for turn in prompt.turns):
                os._exit(1)
            return Outcome(answer=" ".join(self._generate_words(prompt)[: query.max_new_tokens]))

        return Evaluation(await asyncio.gather(*map(evaluate_mask, masks.tolist())), Usage())

    def _generate_words(self, prompt: Prompt) -> list[str]:
        content: list[object] = [[[turn.fields, turn.text] for turn in prompt.turns], prompt.tools]
        if prompt.reasoning:
            content.append([prompt.reasoning])
        digest = hashlib.sha256(json.dumps(content, sort_keys=True).encode()).digest()
        return [_WORDS[byte % len(_WORDS)] for byte in digest[:8]]


class MockAudio(Mock):
    """Echoes the messages' words, with one token for each voiced run of each clip, in order."""

    async def describe(self) -> Description:
        return replace(
            await super().describe(),
            identity=ModelIdentity(id="mock_audio"),
            capabilities=frozenset({"text", "audio"}),
            audio_players="runs",
        )

    def _generate_words(self, prompt: Prompt) -> list[str]:
        parts = [*(part for turn in prompt.turns for part in turn.parts), prompt.reasoning or ""]
        return [
            word
            for part in parts
            for word in (part.split() if isinstance(part, str) else _hash_voiced_runs(part))
        ]


def _hash_voiced_runs(clip: Media) -> list[str]:
    assert isinstance(clip, Clip)
    runs = (clip.samples[start:end].astype("<i2") for start, end in find_voiced_runs(clip))
    return ["a" + hashlib.sha256(run.tobytes()).hexdigest()[:12] for run in runs]
