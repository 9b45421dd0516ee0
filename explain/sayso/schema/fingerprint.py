"""The form of a request that batch files and idempotency keys store a digest of.

Stored digests must stay valid, so this form leaves out a fixed set of values, whatever the defaults become.
"""

from typing import Any

from sayso.schema.request import Request, parse

#: The settings that reproduce the behaviour of store formats 1 and 2, and of the batch files of that time.
FORMAT_2_SETTINGS: dict[str, Any] = {
    "value": {"name": "tfidf_cosine"},
    "max_new_tokens": 64,
    "explain_final_message": False,
    "empty_turns": "keep",
    "verbatim": True,
}


def dump_for_fingerprint(request: Request) -> dict[str, Any]:
    changed = request.model_dump(mode="json", exclude_defaults=True)
    settings = request.model_dump(mode="json", include=set(FORMAT_2_SETTINGS))
    fields = changed | settings
    return {
        name: fields[name]
        for name in Request.model_fields
        if name in fields and fields[name] != FORMAT_2_SETTINGS.get(name)
    }


def apply_format_2_settings(request: Request) -> Request:
    """What `request` meant before format 3: each of those settings that it does not set itself."""
    settings = parse(Request, {"messages": "", **FORMAT_2_SETTINGS})
    unset = FORMAT_2_SETTINGS.keys() - request.model_fields_set
    return request.model_copy(update={name: getattr(settings, name) for name in unset})
