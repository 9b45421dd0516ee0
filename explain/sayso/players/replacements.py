"""The text that replaces an absent player, in a form that is valid in that player's syntax."""

import html
import json
import re

from sayso.schema.response import Syntax

_KEY = re.compile(r'"(?:[^"\\]++|\\.)*+"\s*+:\s*+')
_CELL = re.compile(r"(?:[^|\\]++|\\.?)++")
_QUOTE_PREFIX = re.compile(r"[>\s]*+")
_START_TAG = re.compile(r"<(\w++)")
_HTML_CELL = re.compile(r"<t[dh]\b", re.IGNORECASE)


def format_replacement(replacement: str, text: str, syntax: Syntax | None) -> str:
    """`text` is the player's own."""
    match syntax:
        case "json_string":
            return json.dumps(replacement, ensure_ascii=False)[1:-1]
        case "json_member" | "json_line":
            key = _KEY.match(text)
            return (key[0] if key else "") + json.dumps(replacement, ensure_ascii=False)
        case "table_row":
            prefix = match[0] if (match := _QUOTE_PREFIX.match(text)) else ""
            cell = " ".join(replacement.replace("|", r"\|").split())
            return prefix + "|" + f" {cell} |" * max(1, len(_CELL.findall(text, len(prefix))))
        case "html":
            return _format_element(html.escape(replacement, quote=False), text)
        case _:
            return replacement


def _format_element(content: str, text: str) -> str:
    tag = _START_TAG.match(text)
    if tag and tag[1].lower() == "tr":
        return "<tr>" + f"<td>{content}</td>" * len(_HTML_CELL.findall(text)) + "</tr>"
    return f"<{tag[1]}>{content}</{tag[1]}>" if tag and text.endswith(f"</{tag[1]}>") else content
