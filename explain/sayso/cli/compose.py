"""A request's fields, from a prompt, a file or the options."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from sayso.client import audio_part
from sayso.errors import Refused
from sayso.files import parse_json, read_json
from sayso.log_formats import is_log_entry
from sayso.schema import Request

Fields = dict[str, Any]


def read_option_fields(given: Mapping[str, Any]) -> Fields:
    """The request's fields among those that were given, and `system`."""
    names = (*Request.model_fields, "system")
    fields = {name: value for name in names if (value := given.get(name)) is not None and value is not False}
    if fields.get("value", "").lstrip().startswith("{"):
        fields["value"] = parse_json(fields["value"], "value")
    if "chat_template_kwargs" in fields:
        fields["chat_template_kwargs"] = parse_json(fields["chat_template_kwargs"], "chat_template_kwargs")
    if "roles" in fields:
        fields["roles"] = fields["roles"].replace(",", " ").split()
    if given.get("no_chat_template"):
        fields["chat_template"] = False
    if coalition := given.get("coalition"):
        fields["coalition"] = [int(bit) if bit in "01" else bit for bit in coalition if bit not in ", "]
    return fields


def build_prompt_fields(prompt: str | None, audio: list[Path], transcripts: list[str]) -> Fields:
    if transcripts and len(transcripts) != len(audio):
        raise Refused("give one for each recording, or none", field="transcript")
    parts = [
        audio_part(path, transcript=transcripts[i] if transcripts else None) for i, path in enumerate(audio)
    ]
    text = [{"type": "text", "text": prompt}] if prompt else []
    return {"messages": [{"role": "user", "content": parts + text}]}


def read_file_fields(path: Path) -> Fields:
    return read_document_fields(read_json(path))


def read_document_fields(document: Any) -> Fields:
    """A request, or only its messages."""
    fields = (
        dict(document)
        if isinstance(document, dict) and not is_log_entry(document)
        else {"messages": document}
    )
    if unknown := [name for name in fields if name in ("progress", "idempotency_key", "self")]:
        raise Refused("a request has no such field", field=unknown[0])  # `Client.explain` would take it
    return fields
