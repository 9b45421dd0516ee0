"""`Result.get_citations`, on results with given token values."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sayso import Refused
from sayso.views.terminal import render_text
from tests.support import create_test_backend, explain


@pytest.fixture(scope="module")
def plain():
    return explain(
        create_test_backend(kind="mock"), "It rained. We left. She stayed. Night fell.", players="sentences"
    )


def add_token_values(result, tokens, values, margin=0.1):
    """`values` is (tokens, players). Each token's base value is -30."""
    values = np.array(values, float).reshape(len(tokens), 4)
    update = {
        "value": {"name": "answer_logprob"},
        "answer": "".join(tokens),
        "answer_tokens": tokens,
        "token_values": values.tolist(),
        "token_margins": np.full_like(values, margin).tolist(),
        "token_base_values": [-30.0] * len(tokens),
        "token_grand_values": (values.sum(1) - 30).tolist(),
    }
    return result.model_copy(update=update)


@pytest.mark.parametrize(
    ("values", "margin", "expected"),
    [
        ([0.5, 12, 2, -1], 0.1, [1]),
        ([8, 0, 0, 12], 0.1, [3, 0]),
        ([5, 4.4, 0, 4], 0.1, [0, 1, 3]),  # one fact, stated three times
        ([9, 0, -8, 0], 0.1, [0]),  # beside a distractor
        ([2.9, 2, 2, 0], 0.1, []),  # only the topic
        ([9, 0, 0, 0], 10, []),
        ([-9, 0, 0, 0], 0.1, []),
    ],
)
def test_sources_of_one_sentence(plain, values, margin, expected):
    (citation,) = add_token_values(plain, ["They went home."], values, margin).get_citations()
    assert citation.source_indices == expected


def test_each_sentence_gets_its_own_tokens_and_is_printed_as_text(plain):
    tokens, zeros = ["We", " went.", " It was", " [red]\x1b[2Jlate.", "\n", "Then rain.", ""], [0] * 4
    result = add_token_values(
        plain, tokens, [[0, 3, 0, 0], [0, 3, 0, 0], zeros, zeros, zeros, [9, 0, 0, 0], [0, 0, 0, 9]]
    )
    assert [(each.text, each.source_indices) for each in result.get_citations()] == [
        ("We went.", [1]),
        ("It was [red]\x1b[2Jlate.", []),
        ("Then rain.", [0]),
    ]
    printed = render_text(result)
    assert all(text in printed for text in ("We went. [#2]", "It was [red]", "late. [no source]"))
    assert "\x1b" not in printed


@given(
    st.lists(st.sampled_from(["", " ", ". ", "A", "é", "\n", "你。", "1."]), max_size=12), st.integers(0, 99)
)
def test_citations_cover_the_answer_in_order(plain, tokens, seed):
    result = add_token_values(plain, tokens, np.random.default_rng(seed).normal(0, 5, (len(tokens), 4)))
    citations = result.get_citations()
    assert all(result.answer[each.start : each.end] == each.text for each in citations)
    assert "".join("".join(each.text for each in citations).split()) == "".join(result.answer.split())


def test_result_without_token_values_names_the_value_function(plain):
    with pytest.raises(Refused, match="value: citations need the token values of answer_logprob"):
        plain.get_citations()
    assert "Citations" not in render_text(plain)
