"""Keeps an API key out of what a server says, which may echo it in any encoding."""

import re

_NGRAM_LENGTH = 6
#: Escapes and base64 mix digits, letters and signs in long runs. Words and numbers do not.
_HARMLESS = re.compile(
    r"""[(\[{'"`]*(?:[a-zA-Z]?[a-z_'-]{0,28}|[A-Z_]{1,16}|\d{1,9}|[\w./:-]{1,10})[)\]}'"`.,:;!?]*"""
)


def redact_key(text: str, key: str | None) -> str:
    """Only words and numbers stay, and none that shares an n-gram with the key."""
    if not key:
        return text
    letters = _keep_letters(key)
    size = max(1, min(_NGRAM_LENGTH, len(letters)))
    ngrams = {letters[start : start + size] for start in range(len(letters) - size + 1)}

    def contains_ngram(part: str) -> bool:
        return any(ngram in _keep_letters(part) for ngram in ngrams)

    words = [
        word if _HARMLESS.fullmatch(word) and not contains_ngram(word) else "[redacted]"
        for word in text.split()
    ]
    return "[redacted]" if contains_ngram(" ".join(words).replace("[redacted]", "0")) else " ".join(words)


def _keep_letters(text: str) -> str:
    return re.sub(r"[\W_]", "", text).lower()
