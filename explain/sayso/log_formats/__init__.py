"""Converts other tools' logs into sayso's request format. Input and output are plain JSON data.

A new format is one function from a log entry to OpenAI-style messages, listed in `messages.CONVERTERS`.
"""

from sayso.log_formats.body import find_foreign_fields, is_request_body, normalize_request
from sayso.log_formats.messages import is_log_entry

__all__ = ["find_foreign_fields", "is_log_entry", "is_request_body", "normalize_request"]
