"""The prompt is the one that the model would get, and an answer is scored where its template puts one."""

import asyncio
import datetime
from functools import cache

import pytest
from transformers import AutoModelForCausalLM, AutoTokenizer

from sayso import Refused, coordinator
from sayso.backend import Model
from sayso.errors import JobFailed
from sayso.schema import PlanRequest
from sayso_serve.auxiliary_models import AuxiliaryModelSet
from sayso_serve.engine import DecodeTask
from testkit import reference, text_part, tiny_models, user_message
from tests.support import MemoryRecorder, create_test_backend, explain
from tests.support.logs import HOURS_CALL, QUESTION, build_result, read_log
from tests.support.templates import TEMPLATES

START = "<|start|>user\nWhy?<|end|><|start|>assistant\n"
CHANNEL_START = "<|start|>user<|message|>Why?<|end|><|start|>assistant"
NO_THINKING = "<think>\n\n</think>\n\n"


@pytest.fixture(scope="module")
def get_directory(tmp_path_factory):
    @cache
    def save_checkpoint(name):
        directory = tmp_path_factory.mktemp(name)
        tiny_models.create_text_model("llama").save_pretrained(directory)
        tiny_models.create_tokenizer("<|channel|>", "<|message|>", template=TEMPLATES[name]).save_pretrained(
            directory
        )
        return str(directory)

    return save_checkpoint


@pytest.fixture(scope="module")
def load(get_directory):
    return cache(lambda name: create_test_backend(kind="transformers", model=get_directory(name)))


def get_plan(backend, messages, **fields):
    async def plan():
        model = await Model.from_backend(backend, AuxiliaryModelSet({}))
        return await coordinator.plan_request(
            PlanRequest(messages=messages, **{"answer": "So"} | fields), model
        )

    return asyncio.run(plan())


def score_plainly(directory, prompt, answer):
    tokenizer, model = (
        AutoTokenizer.from_pretrained(directory),
        AutoModelForCausalLM.from_pretrained(directory),
    )
    return sum(
        reference.compute_logprobs(
            model, *(tokenizer.encode(each, add_special_tokens=False) for each in (prompt, answer))
        )
    )


def test_developer_turn_becomes_a_system_turn_where_the_template_skips_it(load):
    log = read_log("developer_role")
    as_system = log | {
        "messages": [log["messages"][0] | {"role": "system"}, log["messages"][1]],
        "roles": ["system", "user"],
    }
    result = explain(load("no-developer"), log)
    assert result.values == pytest.approx(explain(load("no-developer"), as_system).values, abs=1e-4)
    assert all(result.values)
    assert "<|start|>developer" in get_plan(load("plain"), log["messages"]).prompt


def test_later_system_turn_joins_the_first_where_the_template_drops_it(load):
    messages = [
        {"role": "system", "content": "One."},
        *user_message("Why?"),
        {"role": "system", "content": "Two."},
    ]
    plan = get_plan(load("first-system-only"), messages, roles=["system"])
    assert plan.prompt == "<|start|>system\nOne.\n\nTwo.<|end|>" + START
    assert "joined at the start" in plan.warnings[0]


def test_content_and_arguments_take_the_form_that_the_template_reads(load):
    assert get_plan(load("parts-only"), "Why?").prompt == START
    log = [QUESTION, HOURS_CALL, build_result("c1")]
    assert 'hours{"day":"Sun"}' in get_plan(load("text-arguments"), log).prompt
    assert 'hours {"day": "Sun"}' in get_plan(load("plain"), log).prompt


@pytest.mark.parametrize(
    ("name", "messages", "fields", "cause"),
    [
        ("no-tool-role", [QUESTION, HOURS_CALL, build_result("c1")], {}, "messages.2: .*tool text 'closed'"),
        ("channels", [QUESTION], {"tools": [{"name": "hours"}], "roles": ["tools"]}, "roles: .*tools text"),
        (
            "may-think",
            [QUESTION, {"role": "assistant", "content": "<think> Hm. </think> Yes."}, QUESTION],
            {"roles": ["assistant"]},
            "messages.1: .*2 of the players",
        ),
    ],
)
def test_player_that_never_reaches_the_prompt_is_refused(load, name, messages, fields, cause):
    with pytest.raises(Refused, match=cause):
        get_plan(load(name), messages, **fields)


def test_dropped_content_without_players_is_a_warning(load):
    plan = get_plan(load("no-tool-role"), [QUESTION, HOURS_CALL, build_result("c1")], roles=["user"])
    assert [warning.split(" leaves out ")[1].split(",")[0] for warning in plan.warnings] == [
        "tool calls",
        "message 2 (tool)",
    ]


@pytest.mark.parametrize("name", ["plain", "alternating"])
def test_removing_all_examples_gives_the_zero_shot_prompt(load, name):
    shots = [
        {"role": role, "content": [text_part(role, player=shot)]}
        for shot in "ab"
        for role in ("user", "assistant")
    ]
    assert get_plan(load(name), [*shots, *user_message("Why?")], coalition=[0, 0, 1]).prompt == START


def test_emptied_turn_stays_only_where_the_template_needs_it(load):
    log = read_log("assistant_turns_as_players")
    prompts = [get_plan(load(name), log, coalition=[1, 0, 1]).prompt for name in ("plain", "alternating")]
    assert ["<|start|>assistant\n<|end|>" in prompt for prompt in prompts] == [False, True]


def test_job_keeps_its_date(load):
    backend, today = load("dated"), datetime.date.today()
    assert get_plan(backend, "Why?").prompt == f"Today is {today:%d %b %Y}, in {today.year}. {START}"
    earlier = explain(
        backend, "a b", first := MemoryRecorder(), answer="So", budget=2, template_date="2020-02-29"
    )
    resumed = explain(backend, "a b", MemoryRecorder(first), answer="So")
    same_day = explain(backend, "a b", answer="So", template_date="2020-02-29")
    assert resumed.values == pytest.approx(same_day.values, abs=1e-4)
    assert earlier.grand_value != pytest.approx(explain(backend, "a b", answer="So").grand_value, abs=1e-3)


@pytest.mark.parametrize("thinking", [{}, {"enable_thinking": False}])
@pytest.mark.parametrize(
    ("name", "prompt"),
    [
        ("plain", START),
        ("may-think", START + NO_THINKING),
        ("opens-thinking", START + NO_THINKING),
        ("opens-and-forgets", START + NO_THINKING),
        ("switch-only", START + NO_THINKING),
        ("unknown-tag", START + "<scratch>\n\n</scratch>\n\n"),
        ("channels", CHANNEL_START + "<|channel|>final<|message|>"),
    ],
)
def test_given_answer_and_labels_are_scored_where_an_answer_goes(load, get_directory, name, prompt, thinking):
    assert get_plan(load(name), "Why?", chat_template_kwargs=thinking).prompt == prompt
    yes, no = (score_plainly(get_directory(name), prompt, answer) for answer in ("Yes", "No"))
    fields = {"messages": "Why?", "chat_template_kwargs": thinking}
    assert explain(load(name), answer="Yes", **fields).grand_value == pytest.approx(yes, abs=1e-4)
    margin = explain(
        load(name), value={"name": "label_margin", "labels": ["Yes", "No"], "label": "Yes"}, **fields
    )
    assert (margin.grand_value, margin.answer) == (pytest.approx(yes - no, abs=1e-4), "Yes")


@pytest.mark.parametrize(
    ("name", "prompt"),
    [
        *[
            (name, START + "<think>\nTwo.\n</think>\n\n")
            for name in ("plain", "may-think", "opens-thinking", "opens-and-forgets")
        ],
        (
            "channels",
            CHANNEL_START
            + "<|channel|>analysis<|message|>Two.<|end|><|start|>assistant<|channel|>final<|message|>",
        ),
    ],
)
def test_reasoning_players_go_where_the_template_puts_reasoning(load, name, prompt):
    log = [*user_message("Why?"), {"role": "assistant", "content": "So", "reasoning": "One. Two."}]
    assert get_plan(load(name), log, roles=["reasoning"], coalition=[0, 1]).prompt == prompt
    assert (
        get_plan(load(name), log, roles=["reasoning"], coalition=[0, 0]).prompt
        == get_plan(load(name), "Why?").prompt
    )
    continued = get_plan(load(name), log, roles=["reasoning"], coalition=[0, 1], continue_final_message=True)
    assert continued.prompt == prompt + "So"


@pytest.mark.parametrize(
    ("name", "prompt", "answer"),
    [
        ("plain", START, '<call>hours {"day": "Sun"}</call>'),
        ("opens-thinking", START + NO_THINKING, '<call>hours {"day": "Sun"}</call>'),
        ("channels", CHANNEL_START, ' to=hours<|channel|>commentary<|message|>{"day": "Sun"}'),
        ("no-tool-role", START, 'hours({"day":"Sun"})'),
    ],
)
def test_tool_call_is_scored_as_the_template_writes_it(load, get_directory, name, prompt, answer):
    result = explain(load(name), [*user_message("Why?"), HOURS_CALL])
    assert result.answer == "".join(result.answer_tokens) == answer
    assert result.grand_value == pytest.approx(score_plainly(get_directory(name), prompt, answer), abs=1e-3)
    assert any("scored as plain text" in warning for warning in result.warnings) == (name == "no-tool-role")
    assert [call.name for call in result.tool_calls] == ["hours"]


def test_final_message_can_be_continued(load, get_directory):
    log = [*user_message("Why?"), {"role": "assistant", "content": "It is"}]
    result = explain(load("plain"), log, continue_final_message=True, answer=" so")
    assert result.grand_value == pytest.approx(
        score_plainly(get_directory("plain"), START + "It is", " so"), abs=1e-4
    )


def test_template_variables_come_from_the_configuration_and_the_request(get_directory, load):
    backend = create_test_backend(
        kind="transformers", model=get_directory("may-think"), chat_template_kwargs={"enable_thinking": False}
    )
    fields = {"value": "tfidf_cosine"}
    assert get_plan(backend, "Why?", **fields).prompt == START + NO_THINKING
    assert get_plan(backend, "Why?", chat_template_kwargs={"enable_thinking": True}, **fields).prompt == START
    assert asyncio.run(backend.describe()).identity != asyncio.run(load("may-think").describe()).identity


@pytest.fixture
def script_output(monkeypatch):
    """No random model reasons. This makes the engine's greedy choice spell out `output`, and then stop."""

    def install(backend, prompt_end, output):
        tokenizer = backend.prompt_encoder.tokenizer

        def choose(tasks: list[DecodeTask], _):
            written = [tokenizer.decode(task.tokens).partition(prompt_end)[2] for task in tasks]
            rests = [output.removeprefix(each) + "<|end|>" for each in written]
            return [tokenizer.encode(rest, add_special_tokens=False)[0] for rest in rests]

        monkeypatch.setattr(backend.engine.sampler, "has_processors", True)  # so that the host samples
        monkeypatch.setattr(backend.engine.sampler, "sample_greedy", choose)

    return install


@pytest.mark.parametrize(
    ("name", "prompt_end", "output", "prompt"),
    [
        ("may-think", "assistant\n", "<think>\n%s\n</think>\n\nLima", START + NO_THINKING),
        ("opens-thinking", "<think>\n", "%s\n</think>\n\nLima", START + NO_THINKING),
        ("unknown-tag", "<scratch>\n", "%s</scratch>Lima", START + "<scratch>\n\n</scratch>\n\n"),
    ],
)
def test_own_reasoning_gets_room_and_is_never_the_answer(
    load, get_directory, script_output, name, prompt_end, output, prompt
):
    reasoning = ("It is Lima. " * 25).strip()
    script_output(backend := load(name), prompt_end, output % reasoning)
    result = explain(backend, "Why?")
    assert (result.answer_tokens, result.reasoning, result.answer_truncated) == (
        [*"Lima", ""],
        reasoning,
        False,
    )
    assert result.grand_value == pytest.approx(
        score_plainly(get_directory(name), prompt, "Lima<|end|>"), abs=1e-4
    )
    explain(backend, "Why?", recorder := MemoryRecorder(), value="tfidf_cosine")
    assert [row.outcome.answer for row in recorder.rows] == ["Lima"] * 2
    with pytest.raises(JobFailed, match="max_new_tokens: the model was still reasoning after 100 tokens"):
        explain(backend, "Why?", max_new_tokens=100)
    assert explain(backend, "Why?", verbatim=True).answer == (output % reasoning)[:64]


def test_answer_after_reasoning_has_the_default_limit(load, script_output):
    script_output(backend := load("opens-thinking"), "<think>\n", "Hm. " * 30 + "</think>" + "ab" * 200)
    result = explain(backend, "Why?")
    assert (result.answer, result.answer_truncated) == ("ab" * 32, True)
