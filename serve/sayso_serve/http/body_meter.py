"""Measures a JSON body as it arrives, so that one past a limit is refused before it is parsed.

Parsed, a megabyte of `{},` takes 25 MB, and blocks the event loop meanwhile.
"""

from sayso.errors import Refused
from sayso.log_formats.plain_data import MAX_VALUES
from sayso.schema.request import MAX_CHARACTERS

#: A character has up to 4 bytes, and a log's bookkeeping does not count as its text.
MAX_TEXT_BYTES = 5 * MAX_CHARACTERS
_BLOCK_BYTES = 2**18


class BodyMeter:
    def __init__(self) -> None:
        self._value_count = self._string_count = self._text_bytes = 0
        self._is_in_string = self._is_media_data = False
        self._string_start = b""  # of the latest string, as far as it could be the key `data`
        self._backslash = b""  # an escape's first byte, at the end of the last block

    def feed(self, chunk: bytes) -> None:
        for start in range(0, len(chunk), _BLOCK_BYTES):
            self._feed_block(chunk[start : start + _BLOCK_BYTES])
            # An object's member has two strings, and an empty container is counted once too often.
            if self._value_count > 2 * MAX_VALUES or self._string_count > 2 * MAX_VALUES:
                raise Refused(f"it has more than {MAX_VALUES} JSON values", field="body")
            if self._text_bytes > MAX_TEXT_BYTES:
                raise Refused(
                    f"without its audio, it has more than {MAX_CHARACTERS} characters", field="body"
                )

    def _feed_block(self, block: bytes) -> None:
        # Without the NULs, UTF-16 has the structure of UTF-8.
        block = (self._backslash + block).replace(b"\0", b"").replace(b"\\\\", b"_").replace(b'\\"', b"_")
        self._backslash = b"\\" if block.endswith(b"\\") else b""
        for index, segment in enumerate(block.removesuffix(b"\\").split(b'"')):
            if index:
                self._is_in_string = not self._is_in_string
                if self._is_in_string:
                    self._is_media_data, self._string_start = self._string_start == b"data", b""
                    self._string_count += 1
            if not self._is_in_string:
                self._value_count += segment.count(b",") + segment.count(b"{") + segment.count(b"[")
            elif not self._is_media_data:
                self._string_start = (self._string_start + segment[:5])[:5]
                self._text_bytes += len(segment) - 5 * segment.count(b"\\u")
