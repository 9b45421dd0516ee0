"""Draft tokens for speculative decoding, by n-gram prompt lookup. `Sampler` verifies them."""

from sayso_serve.engine.tasks import Task

_BIGRAM_DRAFT_LENGTH, _UNIGRAM_DRAFT_LENGTH = 8, 3


def propose_draft_tokens(task: Task) -> list[int]:
    """What followed the latest earlier occurrence of the last two tokens or else of the last one."""
    tokens = task.tokens
    unigram_matches = [index for index in range(1, len(tokens) - 1) if tokens[index] == tokens[-1]]
    if not unigram_matches:
        return []
    bigram_matches = [index for index in unigram_matches if tokens[index - 1] == tokens[-2]]
    length = _BIGRAM_DRAFT_LENGTH if bigram_matches else _UNIGRAM_DRAFT_LENGTH
    start = (bigram_matches or unigram_matches)[-1] + 1
    return tokens[start : start + min(length, task.max_length - len(tokens))]
