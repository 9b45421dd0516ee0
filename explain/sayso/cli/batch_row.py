"""One row of a batch file."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from sayso.cli import compose
from sayso.cli.compose import Fields
from sayso.errors import Refused
from sayso.log_formats import is_request_body

#: Fields whose text is taken exactly as it is written.
TEXT_FIELDS = ("prompt", "system", "answer", "transcript")


@dataclass(frozen=True)
class Row:
    number: int
    id: str | None
    #: Gives the row's request or raises `Refused`. It reads any audio anew, so that no batch holds it all.
    fields: Callable[[], Fields]


def create_error_row(number: int, error: Refused) -> Row:
    def raise_error() -> Fields:
        raise error

    return Row(number, None, raise_error)


def convert_prompt_fields(fields: Fields, path: Path) -> Fields:
    """Turn a row's `prompt`, `audio` and `transcript` into its messages."""
    if is_request_body(fields) and isinstance(fields.get("audio"), dict):
        del fields["audio"]  # OpenAI's settings for audio output
    prompt_fields = [fields.pop(name, None) for name in ("prompt", "audio", "transcript")]
    if not all(each is None or isinstance(each, str) for each in prompt_fields):
        raise Refused("it must be text, and so must audio and transcript", field="prompt")
    prompt, audio, transcript = prompt_fields
    if is_request_body(fields):
        if any(prompt_fields):
            raise Refused("give them or a prompt, and not both", field="messages")
        return fields
    if not (prompt or audio):
        raise Refused("the row has none" + (f", only {', '.join(fields)}" if fields else ""), field="prompt")
    try:
        recordings = [path.parent / audio] if audio else []
        return fields | compose.build_prompt_fields(prompt, recordings, [transcript] if transcript else [])
    except (OSError, ValueError) as error:
        raise Refused(str(error), field="audio") from None
