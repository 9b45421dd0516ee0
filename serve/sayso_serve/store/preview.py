"""Builds a job's one-line preview."""

import unicodedata
from typing import Any

LENGTH = 80


def build_preview(messages: list[dict[str, Any]]) -> str:
    """`messages` are in their stored form."""
    message = ([each for each in messages if each["role"] == "user"] or messages)[-1]
    text = "".join(
        part["text"]
        if part["type"] == "text"
        else f" [{part['type'].removeprefix('input_')}] {part.get('transcript') or ''} "
        for part in message["content"]
    ).strip()
    # PostgreSQL takes no NUL, and a terminal would obey the other control characters.
    start = "".join(" " if unicodedata.category(c) == "Cc" else c for c in text[: 100 * LENGTH])
    line = " ".join(start.split())
    return line if len(line) <= LENGTH else line[: LENGTH - 1] + "…"
