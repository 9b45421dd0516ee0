"""How many tokens the model may generate for a request."""

from typing import NamedTuple

from sayso.backend import Model
from sayso.players import PromptOptions
from sayso.players.conversation import LoggedAnswer
from sayso.schema import Request
from sayso.schema.request import DEFAULT_ANSWER_TOKENS, DEFAULT_REASONING_TOKENS

BYTES_PER_TOKEN = 4


class TokenLimit(NamedTuple):
    max_new_tokens: int
    reasoning_tokens: int  # beside those


async def find_token_limit(
    request: Request, model: Model, options: PromptOptions, compared_with: LoggedAnswer | None
) -> TokenLimit:
    """The limit leaves room for the given answer that generated ones are `compared_with`."""
    limit = request.max_new_tokens or DEFAULT_ANSWER_TOKENS
    if request.verbatim:
        return TokenLimit(limit, 0)
    if compared_with and (token_count := await _count_tokens(model, options, compared_with)) > limit:
        limit = token_count * 3 // 2
    return TokenLimit(limit, 0 if request.max_new_tokens else DEFAULT_REASONING_TOKENS)


async def _count_tokens(model: Model, options: PromptOptions, answer: LoggedAnswer) -> int:
    if "logprobs" in model.description.capabilities:
        return len((await model.backend.encode(answer.text, options, answer.tool_calls)).ids)
    return max(len(str(answer).split()), len(str(answer).encode()) // BYTES_PER_TOKEN)
