"""Logged conversations on real weights."""

import pytest

from sayso.views.terminal import render_text
from sayso_serve.config import Config
from sayso_serve.local import Local
from testkit import SMOL, pinned_part, text_part, user_message
from tests.support.logs import read_log


@pytest.fixture(scope="module")
def local():
    with Local(Config(models={"smol": {"kind": "transformers", "model": SMOL, "gpus": 0}})) as local:
        yield local


def test_logged_reply_is_explained_with_log_probabilities_by_default(local):
    log = read_log("ends_with_answer")
    result = local.explain(log["messages"])
    assert (result.answer, result.value["name"], result.usage.embeddings) == (
        "It is Lima.",
        "answer_logprob",
        0,
    )
    assert result.values[2] == pytest.approx(3.55, abs=0.01)
    assert local.explain(log).values == pytest.approx(result.values, abs=1e-3)


def test_thinking_does_not_leak_the_answers_source(local):
    messages = user_message("The code is 48172. The door is red.", pinned_part(" What is the code?"))
    plain, thought = (
        local.explain(messages, players="sentences", answer=answer)
        for answer in ("48172", "<think>\nThe code is 48172.\n</think>\n\n48172")
    )
    assert thought.values == pytest.approx(plain.values, abs=1e-3)
    assert thought.values[0] > 8 > abs(thought.values[1])


@pytest.mark.parametrize(("name", "expected"), [("already_templated", -7.862), ("raw_completion", -12.915)])
def test_text_can_go_to_the_model_without_its_template(local, name, expected):
    raw, wrapped = (local.explain(read_log(name), chat_template=flag, budget=2) for flag in (False, True))
    assert raw.grand_value == pytest.approx(expected, abs=2e-3)
    assert not any("chat_template: false" in warning for warning in raw.warnings)
    assert any("chat_template: false" in warning for warning in wrapped.warnings) == (
        name == "already_templated"
    )


def test_few_shot_base_value_is_the_zero_shot_prompts(local):
    pairs = [("Great", "positive"), ("Awful", "negative")]
    shots = [
        {"role": role, "content": [text_part(said, player=review)]}
        for review, label in pairs
        for role, said in (("user", review), ("assistant", label))
    ]
    value = {"name": "label_margin", "labels": ["positive", "negative"], "label": "positive"}
    few_shot = local.explain([*shots, *user_message(pinned_part("Dull"))], value=value)
    assert few_shot.base_value == pytest.approx(local.explain("Dull", value=value).grand_value, abs=1e-3)


def test_label_is_shown_and_unlikely_labels_are_reported(local):
    question = "Is this review positive? Not bad at all."
    result = local.explain(question, value={"name": "label_margin", "labels": ["pos", "neg"]}, budget=2)
    assert f"Label: {result.answer}, against " in render_text(result)
    assert "labels are unlikely" in result.warnings[0]
    likely = local.explain(
        "Is Paris in France?", value={"name": "label_margin", "labels": ["Yes", "No"]}, budget=2
    )
    assert not any("unlikely" in warning for warning in likely.warnings)


def test_special_token_in_a_given_answer_is_one_token(local):
    assert local.explain("Peru?", answer="Lima<|im_end|>").answer_tokens[-1] == "<|im_end|>"


def test_configuration_sets_the_default_value_function():
    with Local(Config(models={"m": {"kind": "mock", "value": "word_error_rate"}})) as local:
        assert (
            local.explain("a b").value == local.describe_model().default_value == {"name": "word_error_rate"}
        )
    with pytest.raises(ValueError, match="there is no 'wer'"):
        Config(models={"m": {"kind": "mock", "value": "wer"}})
