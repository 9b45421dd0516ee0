"""Tokenizing and teacher forcing, which OpenAI's API lacks and which each server offers in its own way.

A reply that is not as expected raises `LookupError` or `TypeError`.
"""

import re
from abc import ABC, abstractmethod
from typing import Any, ClassVar

from sayso.backend import Answer
from sayso.schema import Usage
from sayso_serve.backends.api.replies import Json, add_usage
from sayso_serve.backends.api.requests import TEMPLATE_FIELDS
from sayso_serve.backends.api.server import Server


class Dialect(ABC):
    """`body` is always that of a chat completion."""

    #: Fields that make a chat completion tell the ids that it generated.
    with_ids: ClassVar[Json] = {}

    def __init__(self, server: Server) -> None:
        self._server = server

    def get_generated_ids(self, choice: Json) -> list[int]:
        raise LookupError

    async def render_ids(self, body: Json) -> list[int]:
        # Unlike its chat completions, vLLM's /tokenize takes these only among the template's variables.
        variables = {name: body[name] for name in TEMPLATE_FIELDS if body.get(name) is not None}
        variables |= body.get("chat_template_kwargs") or {}
        body = body | ({"chat_template_kwargs": variables} if variables else {})
        return list((await self._post("/tokenize", **body))["tokens"])

    async def render_text(self, body: Json) -> str:
        return await self.detokenize(await self.render_ids(body))

    async def tokenize(self, text: str, add_special_tokens: bool = False) -> list[int]:
        return list(
            (await self._post("/tokenize", prompt=text, add_special_tokens=add_special_tokens))["tokens"]
        )

    async def tokenize_rendered(self, text: str) -> list[int]:
        """The inverse of `render_text`."""
        return await self.tokenize(text)

    @abstractmethod
    async def detokenize(self, ids: list[int]) -> str:
        """With the special tokens."""

    @abstractmethod
    async def score(self, ids: list[int], answer: Answer, usage: Usage) -> list[tuple[int, float]]:
        """The token and its log-probability at each position of `answer`, as the server reports them."""

    async def _post(self, path: str, **body: Any) -> Json:
        return await self._server.post(path, body, at_root=True)


class Vllm(Dialect):
    """The prompt's ids and the answer's go in as one prompt, and `prompt_logprobs` scores it.

    Sending the answer as a last message would tokenize it anew, and lose its stop token.
    """

    with_ids = {"return_token_ids": True}

    def __init__(self, server: Server) -> None:
        super().__init__(server)
        server.takes_salt = True

    def get_generated_ids(self, choice: Json) -> list[int]:
        return list(choice["token_ids"])

    async def detokenize(self, ids: list[int]) -> str:
        return str((await self._post("/detokenize", tokens=ids))["prompt"])

    async def score(self, ids: list[int], answer: Answer, usage: Usage) -> list[tuple[int, float]]:
        body = {"prompt": ids + answer.ids, "max_tokens": 1, "temperature": 0, "prompt_logprobs": 0}
        completion = await self._server.post("/completions", body)
        add_usage(usage, completion)
        rows = completion["choices"][0]["prompt_logprobs"][len(ids) :]
        return [(token, row[str(token)]["logprob"]) for token, row in zip(answer.ids, rows, strict=False)]


class Sglang(Dialect):
    """A completion with `echo` scores its prompt.

    It names the tokens by their texts, and not by their ids.
    """

    def __init__(self, server: Server) -> None:
        super().__init__(server)
        server.takes_salt = True

    async def detokenize(self, ids: list[int]) -> str:
        return str((await self._post("/detokenize", tokens=ids, skip_special_tokens=False))["text"])

    async def score(self, ids: list[int], answer: Answer, usage: Usage) -> list[tuple[int, float]]:
        body = {"prompt": ids + answer.ids, "max_tokens": 1, "temperature": 0, "echo": True, "logprobs": 1}
        completion = await self._server.post("/completions", body)
        add_usage(usage, completion)
        logprobs, positions = (
            completion["choices"][0]["logprobs"],
            slice(len(ids), len(ids) + len(answer.ids)),
        )
        if not _keep_ascii_words("".join(logprobs["tokens"][positions])).startswith(
            _keep_ascii_words(answer.text)
        ):
            raise LookupError
        return list(zip(answer.ids, logprobs["token_logprobs"][positions], strict=False))


def _keep_ascii_words(text: str) -> str:
    """What survives when tokens are decoded one at a time."""
    return re.sub(r"[^A-Za-z0-9]", "", text)


class LlamaCpp(Dialect):
    """A grammar allows only the answer's ids, and the server reports probabilities from before the grammar.

    A grammar must never hold a stop token or a part of a character: that can crash the server. Those tokens
    are looked up among the most likely ones at their position.
    """

    with_ids = {"logprobs": True, "top_logprobs": 1}

    def __init__(self, server: Server) -> None:
        super().__init__(server)
        self._is_text: dict[int, bool] = {}

    def get_generated_ids(self, choice: Json) -> list[int]:
        return [entry["id"] for entry in choice["logprobs"]["content"]]

    async def render_ids(self, body: Json) -> list[int]:
        return await self.tokenize_rendered(await self.render_text(body))

    async def render_text(self, body: Json) -> str:
        return str((await self._post("/apply-template", **body))["prompt"])

    async def tokenize(self, text: str, add_special_tokens: bool = False) -> list[int]:
        return list((await self._post("/tokenize", content=text, add_special=add_special_tokens))["tokens"])

    async def tokenize_rendered(self, text: str) -> list[int]:
        return await self.tokenize(text, add_special_tokens=True)  # its template leaves the first token out

    async def detokenize(self, ids: list[int]) -> str:
        return str((await self._post("/detokenize", tokens=ids))["content"])

    async def score(self, ids: list[int], answer: Answer, usage: Usage) -> list[tuple[int, float]]:
        for token in set(answer.ids) - self._is_text.keys():
            piece = await self.detokenize([token])
            as_text = (await self._post("/tokenize", content=piece, parse_special=False))["tokens"]
            is_special = len(as_text) > 1 and piece[0] + piece[-1] in ("<>", "[]")
            self._is_text[token] = bool(piece) and "\ufffd" not in piece and not is_special
        is_plain_text = [
            bool(shown) and self._is_text[token]
            for token, shown in zip(answer.ids, answer.tokens, strict=True)
        ]
        is_plain_text[-1] = False  # it may be a stop token, whatever it shows as
        scored: list[tuple[int, float]] = []
        while (position := len(scored)) < len(is_plain_text):
            before = ids + answer.ids[:position]
            if not is_plain_text[position]:
                scored.append(await self._find_logprob(before, answer.ids[position], usage))
                continue
            run = answer.ids[position : is_plain_text.index(False, position)]
            steps = await self._complete_with_grammar(
                before, " ".join(f"<[{token}]>" for token in run), len(run), 1, usage
            )
            scored += [(steps[i]["id"], steps[i]["logprob"]) for i in range(len(run))]
        return scored

    async def _find_logprob(self, before: list[int], token: int, usage: Usage) -> tuple[int, float]:
        for count in (64, 4096, 2**20):
            top_tokens = (await self._complete_with_grammar(before, '"a"', 1, count, usage))[0][
                "top_logprobs"
            ]
            if logprobs := [entry["logprob"] for entry in top_tokens if entry["id"] == token]:
                return token, logprobs[0]
        raise LookupError

    async def _complete_with_grammar(
        self, ids: list[int], rule: str, length: int, top: int, usage: Usage
    ) -> list[Json]:
        completion = await self._post(
            "/completion",
            prompt=ids,
            grammar=f"root ::= {rule}",
            n_predict=length,
            n_probs=top,
            temperature=0,
        )
        usage.tokens_computed += completion["timings"]["prompt_n"] + length
        usage.tokens_reused += len(ids) - completion["timings"]["prompt_n"]
        return list(completion["completion_probabilities"])


#: By the name in the configuration, and by the `owned_by` that the server gives its models.
DIALECTS: dict[str, type[Dialect]] = {
    "vllm": Vllm,
    "sglang": Sglang,
    "llama.cpp": LlamaCpp,
    "llamacpp": LlamaCpp,
}
