"""Roughly what a coalition costs the model, in tokens. It follows from the request alone."""

import numpy as np

from sayso.coordinator.limits import BYTES_PER_TOKEN
from sayso.estimators import Cost
from sayso.players.conversation import TOOLS_ROLE, get_entries, get_logged_answer
from sayso.schema import Player, Request, TextPart

_TEMPLATE_TOKENS = 5  # between the last message and the answer


def estimate_cost(request: Request, players: list[Player], max_new_tokens: int) -> Cost | None:
    """None where an absent player takes as many tokens as a present one."""
    entries = get_entries(request)
    has_media = any(not isinstance(part, TextPart) for entry in entries for part in entry.content)
    if has_media or request.absence != "delete":
        return None
    player_tokens = np.array([_estimate_tokens(player.text) for player in players])
    first = players[0]
    start = 0 if entries[first.message].role == TOOLS_ROLE else first.message  # tools precede all messages
    suffix = "".join(entry.text for entry in entries[start:])[int(first.start) :]
    answer = _estimate_tokens(str(logged)) if (logged := get_logged_answer(request)) else max_new_tokens
    return Cost(
        player_tokens, max(0, _estimate_tokens(suffix) - player_tokens.sum()) + _TEMPLATE_TOKENS + answer
    )


def _estimate_tokens(text: str) -> float:
    return len(text.encode()) / BYTES_PER_TOKEN
