"""Keeps a user's text from becoming control tokens, such as the end of a turn or an audio slot."""

import json
import re
import secrets
from contextlib import suppress
from functools import cached_property
from typing import Any

from tokenizers import Tokenizer


class SpecialTokenEscaper:
    """`escape` the messages, apply the template, then `encode` the result.

    Escaping puts a random marker inside each control token that a user wrote. Those that are left whole
    are then the template's, and a copy of the tokenizer that knows them only by an alias reads the rest
    as plain text.
    """

    def __init__(self, tokenizer: Any, template: str, audio_token: str | None) -> None:
        self._tokenizer, self._audio_token = tokenizer, audio_token
        self._marker = secrets.token_hex(8)
        added = [token for token in tokenizer.added_tokens_decoder.values() if len(token.content.strip()) > 1]
        special = {token.content for token in added if token.special or token.content == audio_token}
        # Some templates mark turns with added tokens that are not declared special.
        self._all = special | {token.content for token in added if token.content in template}
        self._special_pattern, self._pattern = (
            _compile_alternatives(special),
            _compile_alternatives(self._all),
        )

    def escape(self, data: Any, from_model: bool = False) -> Any:
        """A copy of JSON data. The model's own turns keep tokens such as `<think>`, which templates parse."""
        if isinstance(data, str):
            pattern = self._special_pattern if from_model else self._pattern
            return pattern.sub(lambda match: match[0][0] + self._marker + match[0][1:], data)
        if isinstance(data, dict):
            return {self.escape(key): self.escape(value, from_model) for key, value in data.items()}
        return [self.escape(item, from_model) for item in data] if isinstance(data, list) else data

    def escape_json(self, data: Any) -> Any:
        """JSON text can spell a control token with escapes, which a template would decode."""
        with suppress(ValueError, TypeError, RecursionError):
            if (escaped := self.escape(decoded := json.loads(data))) != decoded:
                return json.dumps(escaped, ensure_ascii=False)
        return data

    def escape_placeholder(self, text: str) -> str:
        """Only the audio placeholder, which no clip would fill."""
        token = self._audio_token
        return text.replace(token, token[0] + self._marker + token[1:]) if token else text

    def strip_special(self, text: str) -> str:
        return self._special_pattern.sub("", text)

    def is_escaped(self, text: str) -> bool:
        return self._marker in text

    def restore(self, text: str) -> str:
        return text.replace(self._marker, "")

    def encode(self, text: str, add_special_tokens: bool = False) -> list[int]:
        if not self.is_escaped(text):
            return list(self._tokenizer.encode(text, add_special_tokens=add_special_tokens, verbose=False))
        aliased, original = self._aliased
        alias = self._marker[::-1]
        text = self.restore(self._pattern.sub(lambda match: alias + match[0], text))
        return [original.get(i, i) for i in aliased.encode(text, add_special_tokens=add_special_tokens).ids]

    @cached_property
    def _aliased(self) -> tuple[Tokenizer, dict[int, int]]:
        spec = json.loads(self._tokenizer.backend_tokenizer.to_str()) | {"truncation": None, "padding": None}
        for token in spec["added_tokens"]:
            if token["content"] in self._all:
                token["content"] = self._marker[::-1] + token["content"]
        aliased = Tokenizer.from_str(json.dumps(spec))
        ids = aliased.get_vocab()
        return aliased, {ids[token["content"]]: token["id"] for token in spec["added_tokens"]}


def _compile_alternatives(tokens: set[str]) -> re.Pattern[str]:
    return re.compile("|".join(map(re.escape, sorted(tokens, key=len, reverse=True))) or "(?!)")
