"""Tokenizes many texts that share sentences, and each distinct sentence once.

A text is cut between a full stop and a space. If no token spans such a boundary, no merge crosses it, and
the pieces' tokens join to exactly the whole text's.
"""

import re
from collections.abc import Collection
from itertools import chain
from typing import Any

_BOUNDARY = ". "
#: With a space as plain text, as SentencePiece writes it and as byte-level BPE writes it.
_BOUNDARY_IN_TOKEN = re.compile("\\.[ \u2581\u0120]")
#: Precedes every piece but the first, as some tokenizers treat the start of a text differently.
_ANCHOR = "a."
_PROBE = "Dr. Who left.  It's 3. 14 o'clock. . \n\n. «Größe»... 你好. e\u0301. \t{0}. {0} 'll. "


class PiecewiseTokenizer:
    """Raises NotImplementedError for a tokenizer on which cutting could change a token."""

    def __init__(self, tokenizer: Any) -> None:
        if not getattr(tokenizer, "is_fast", False):
            raise NotImplementedError("the tokenizer is not from the tokenizers library")
        if match := _BOUNDARY_IN_TOKEN.search("\n".join(tokenizer.get_vocab())):
            raise NotImplementedError(f"a token contains {match[0]!r}")
        self._tokenizer = tokenizer
        self._anchor_length = len(self._encode_plainly([_ANCHOR])[0])
        texts = [_PROBE.format(tokenizer.eos_token or "")[start:] for start in range(8)]
        if self.encode_batch(texts) != self._encode_plainly(texts):
            raise NotImplementedError("the pieces of a probe text give other tokens than the whole text")

    def encode_batch(self, texts: list[str]) -> list[list[int]]:
        """Without added special tokens. Nothing is kept from one call to the next."""
        pieces = [text.split(_BOUNDARY) for text in texts]
        first_texts = [each[0] + "." * (len(each) > 1) for each in pieces]
        first_ids = self._encode_distinct(set(first_texts), "", "")
        middle_ids = self._encode_distinct(set(chain(*(each[1:-1] for each in pieces))), _ANCHOR + " ", ".")
        last_ids = self._encode_distinct({each[-1] for each in pieces if len(each) > 1}, _ANCHOR + " ", "")
        encoded = []
        for first, each in zip(first_texts, pieces, strict=True):
            encoded.append(ids := first_ids[first].copy())
            for piece in each[1:-1]:
                ids += middle_ids[piece]
            if len(each) > 1:
                ids += last_ids[each[-1]]
        return encoded

    def _encode_distinct(self, pieces: Collection[str], prefix: str, suffix: str) -> dict[str, list[int]]:
        start = self._anchor_length if prefix else 0
        encoded = self._encode_plainly([prefix + piece + suffix for piece in pieces]) if pieces else []
        return {piece: ids[start:] for piece, ids in zip(pieces, encoded, strict=True)}

    def _encode_plainly(self, texts: list[str]) -> list[list[int]]:
        options = {"return_attention_mask": False, "return_token_type_ids": False, "verbose": False}
        ids: list[list[int]] = self._tokenizer(texts, add_special_tokens=False, **options)["input_ids"]
        return ids
