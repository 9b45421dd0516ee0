"""Bodies past each limit: a route, a function that builds the body, and what the refusal says."""

import json

import numpy as np

from testkit import user_message
from testkit.audio_files import audio_bytes_part, encode_audio


def build_body(**fields):
    return json.dumps({"messages": "Hi", "model": "echo"} | fields).encode()


def build_with_list(field, item, count):
    return b'{"messages": "Hi", "%s": [%s]}' % (field.encode(), b",".join([item] * count))


def build_nested(depth):
    return b'{"messages": "Hi", "tools": [' + b'{"a":' * depth + b"1" + b"}" * depth + b"]}"


def build_keys(count):
    return {f"k{index}": 1 for index in range(count)}


REANALYZE = f"/v1/jobs/{'0' * 32}/reanalyze"
OVERSIZED = {
    "1M messages": ("/v1/jobs", lambda: build_with_list("messages", b"{}", 10**6), "JSON values"),
    "40 MB of messages": ("/v1/jobs", lambda: build_with_list("messages", b"{}", 13 * 10**6), "JSON values"),
    "50,000 messages": ("/v1/jobs", lambda: build_with_list("messages", b"{}", 50_000), "10000 messages"),
    "190,000 roles": ("/v1/jobs", lambda: build_with_list("roles", b"1", 190_000), "roles.0"),
    "190,000 tools": ("/v1/plan", lambda: build_with_list("tools", b"1", 190_000), "tools.0"),
    "190,000 bits": ("/v1/plan", lambda: build_with_list("coalition", b"2", 190_000), "at most 2000"),
    "150,000 fields": ("/v1/jobs", lambda: build_body(**build_keys(150_000)), "10000 keys"),
    "9,000 bad parts": (
        "/v1/jobs",
        lambda: build_body(messages=user_message(*[{"text": ""} | build_keys(18)] * 9000)),
        "k0",
    ),
    "bookkeeping": ("/v1/jobs", lambda: build_body(messages=[{"role": "x"} | build_keys(18)] * 9000), "role"),
    "150,000 changes": (REANALYZE, lambda: json.dumps(build_keys(150_000)).encode(), "10000 keys"),
    "190,000 labels": (
        "/v1/jobs",
        lambda: build_body(value={"name": "label_margin", "labels": [1] * 190_000}),
        "at most 100",
    ),
    "200 levels": ("/v1/jobs", lambda: build_nested(200), "nested more than 64"),
    "200 levels of options": (REANALYZE, lambda: build_nested(200), "nested more than 64"),
    "60 MB of text": ("/v1/jobs", lambda: build_body(messages="a " * 30_000_000), "2000000 characters"),
    "3M characters": ("/v1/jobs", lambda: build_body(messages="a" * 3_000_000), "2000000 characters"),
    "900,000 words": ("/v1/jobs", lambda: build_body(messages="a " * 900_000), "more than 2000"),
    "400,000 sentences": (
        "/v1/jobs",
        lambda: build_body(messages="Ab. " * 400_000, players="sentences"),
        "more than 2000",
    ),
    "600,000 JSON fields": (
        "/v1/jobs",
        lambda: build_body(messages=str([0] * 600_000), players="fields"),
        "more than 2000",
    ),
    "601 s of audio": (
        "/v1/jobs",
        lambda: build_body(
            messages=user_message(
                audio_bytes_part(encode_audio(np.zeros(601 * 16_000), 16_000, "flac", "flac"))
            )
        ),
        "at most 600 s",
    ),
}
