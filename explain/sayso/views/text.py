"""Users' text and numbers, as every view in Python writes them."""

import math
import re
from collections.abc import Iterable

from sayso.schema import Player, ResultData, Transcript

#: Orange is for the answer and blue against it. The pair stays apart under colour blindness.
POSITIVE_RGB, NEGATIVE_RGB = (240, 140, 40), (70, 150, 230)

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def escape_control_codes(text: str) -> str:
    """The text with its control codes written as escapes, so that none is obeyed."""
    return _CONTROL.sub(lambda code: repr(code[0])[1:-1], text.replace("\r\n", "\n"))


def format_label(player: Player) -> str:
    return f"{player.name}: {player.text}" if player.name and player.name != player.text else player.text


def choose_decimals(values: Iterable[float]) -> int:
    """Three, or as many more as give the largest value two digits."""
    return min(8, max(3, 1 - math.floor(math.log10(max(map(abs, values)) or 1))))


def has_intervals(result: ResultData) -> bool:
    """Even with every coalition evaluated, the model's own noise can leave the values uncertain."""
    return not result.exact or result.low != result.high


def describe_label(result: ResultData) -> str | None:
    if result.value["name"] != "label_margin":
        return None
    others = [other for other in result.value["labels"] if other != result.value["label"]]
    return f"{result.value['label']}, against {', '.join(others)}"


def order_messages(transcript: Transcript) -> list[int]:
    """The indices of `texts`, in the order that the model reads them."""
    return sorted(
        range(len(transcript.texts)), key=lambda index: transcript.roles[index : index + 1] != ["tools"]
    )


def build_caption(result: ResultData) -> str:
    adjective = "Estimated" if has_intervals(result) else "Exact"
    return f"{adjective} {result.estimand.title()} values of {result.value['name']}"
