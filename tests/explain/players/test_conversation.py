"""Which answer is explained, and what a coalition's conversation holds."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sayso import Refused, audio_part
from sayso.views.terminal import render_text
from testkit import pinned_part, text_part, user_message
from tests.support import MemoryRecorder, create_game, create_test_backend, explain
from tests.support.logs import HOURS_CALL, LOGS, QUESTION, build_result

TOOLS = [
    {"type": "function", "function": {"name": name, "description": f"Gives the {name}"}}
    for name in ("hours", "price")
]


@pytest.fixture
def echo():
    return create_test_backend(kind="mock_audio")


def assistant_message(content, **fields):
    return {"role": "assistant", "content": content, **fields}


def drop_usage(result):
    return result.model_dump(exclude={"usage", "reasoning"})


def test_last_assistant_message_is_the_answer(echo):
    expected = drop_usage(explain(echo, "red green", answer="green"))
    log = [*user_message("red green"), assistant_message("green")]
    assert drop_usage(explain(echo, log)) == drop_usage(explain(echo, log, answer="green")) == expected
    assert explain(echo, log, explain_final_message=False).answer == "red green green"


@pytest.mark.parametrize(
    "answer",
    [
        "<think>red red</think>\n\ngreen",
        "red red\n</think>\n\ngreen",
        " <Thinking>red red</Thinking> green",
        "<seed:think>red red</seed:think>green",
        "[THINK]red red[/THINK]green",
        "◁think▷red red◁/think▷green",
        "<|channel>thought\nred red<channel|>green",
        "<|channel|>analysis<|message|>red red<|end|><|start|>assistant<|channel|>final<|message|>green",
    ],
)
def test_inline_reasoning_is_not_part_of_the_answer(echo, answer):
    result = explain(echo, [*user_message("red green"), assistant_message(answer)])
    assert drop_usage(result) == drop_usage(explain(echo, "red green", answer="green"))
    assert result.reasoning == "red red"


def test_answer_that_mentions_a_tag_stays_whole(echo):
    for answer in ("Close it with </think> please", "Use <think>a</think> tags"):
        assert explain(echo, "red", answer=answer).answer == answer


@pytest.mark.parametrize(
    ("messages", "fields", "cause"),
    [
        ([QUESTION, assistant_message("Yes.")], {"answer": "No."}, "answer: it is ambiguous"),
        (
            [QUESTION, assistant_message("<think>They ask")],
            {},
            "messages.1: .*during or right after its reasoning",
        ),
        ([QUESTION, assistant_message(None, reasoning="They ask")], {}, "messages.1: .*its reasoning"),
        ([QUESTION, assistant_message("")], {}, "messages.1: .*it is empty"),
        ([QUESTION], {"continue_final_message": True}, "continue_final_message: "),
        ([QUESTION], {"value": {"name": "auto", "foil": "x"}}, "value.foil: "),
        (user_message(audio_part(LOGS / "big_endian.wav")), {}, "big-endian"),
    ],
)
def test_request_without_one_answer_is_refused(echo, messages, fields, cause):
    with pytest.raises(Refused, match=cause):
        explain(echo, messages, **fields)


def test_cut_off_answer_is_reported_and_a_given_answer_gets_room(echo):
    words = " ".join(f"w{index}" for index in range(70))
    own = explain(echo, words, players="messages")
    assert (own.answer_truncated, "cut off at the limit of 64" in own.warnings[0]) == (True, True)
    for limit in (None, 8):
        result = explain(echo, words, players="messages", answer=words, max_new_tokens=limit)
        assert (result.grand_value, result.answer_truncated) == (pytest.approx(1), False)
        assert ["limit was raised" in warning for warning in result.warnings] == ([True] if limit else [])


@pytest.mark.parametrize(
    ("present", "variants"),
    [
        ("11111", ["suau"]),
        ("00001", ["u", "suau"]),
        ("11011", ["suu", "suau"]),
        ("00111", ["au", "uau", "suau"]),
        ("11100", ["suau"]),
        ("11000", ["su", "suau"]),
        ("00000", ["u", "suau"]),
    ],
)
def test_emptied_turns_are_left_out_while_the_conversation_stays_valid(present, variants):
    roles = ["system", "user", "assistant", "user"]
    messages = [
        {"role": role, "content": said} for role, said in zip(roles, ["s", "u", "a", "b c"], strict=True)
    ]
    mask = [bit == "1" for bit in present]
    prompt = create_game(messages, roles=roles)[0].render(mask)
    assert ["".join(turn.role[0] for turn in turns) for turns in prompt.list_turn_variants()] == variants
    assert len(create_game(messages, roles=roles, empty_turns="keep")[0].render(mask).turns) == 4


def test_tool_call_and_its_result_are_never_left_out():
    game, _ = create_game(
        [QUESTION, HOURS_CALL | {"content": "Wait"}, build_result("c1")], roles=["user", "assistant", "tool"]
    )
    assert [(turn.role, turn.text) for turn in game.render([False] * 6).turns] == [
        ("user", ""),
        ("assistant", ""),
        ("tool", ""),
    ]


def test_tool_definitions_are_players_and_calls_are_shown():
    log = [QUESTION, HOURS_CALL, build_result("c1"), HOURS_CALL]
    fields = {"tools": TOOLS, "roles": ["tools", "tool"]}
    game, players = create_game(log, **fields)
    assert [player.name for player in players] == ["hours", "price", None]
    assert [game.render([first, second, True]).tools for first, second in [(1, 1), (0, 1), (0, 0)]] == [
        TOOLS,
        TOOLS[1:],
        None,
    ]
    result = explain(create_test_backend(kind="mock"), log, **fields)
    assert result.usage.evaluations == 8
    assert all(result.texts[p.message][p.start : p.end] == p.text for p in result.players)
    assert [(call.message, call.result_message) for call in result.tool_calls] == [(1, 2), (None, None)]
    assert result.answer == 'hours({"day":"Sun"})'
    assert 'Call: hours({"day":"Sun"})\nResult of hours:\nclosed' in render_text(result)


def test_logged_reasoning_holds_players_only_on_request(echo):
    log = [*user_message("red"), assistant_message("green", reasoning="It is green. Not blue.")]
    assert [player.text for player in explain(echo, log).players] == ["red"]
    result = explain(echo, log, roles=["user", "reasoning"])
    assert [player.text for player in result.players] == ["red", "It is green.", "Not blue."]
    assert (result.roles, result.ranking()[0]) == (["user", "reasoning"], 1)
    assert "holds none" in explain(echo, "red", roles=["user", "reasoning"]).warnings[0]


def test_lines_are_players():
    game, players = create_game("a. b\r\n\r\nc\n  d", players="lines")
    assert [player.text for player in players] == ["a. b", "c", "d"]
    assert game.render([True, False, True]).turns[0].text == "a. b\r\n\r\nd"
    assert game.render([False, True, True]).turns[0].text.endswith("c\n  d")


def test_json_fields_are_players_beside_pinned_text_and_prose():
    document = '{"open": false, "days": [{"name": "Sun"}, 7]}'
    messages = [
        *user_message("Open? Say so."),
        *user_message(pinned_part("Data: "), text_part(document), pinned_part(".")),
    ]
    game, players = create_game(messages, players="fields")
    assert [(player.name, player.text) for player in players] == [
        (None, "Open?"),
        (None, "Say so."),
        ("open", '"open": false'),
        ("days[0].name", '"name": "Sun"'),
        ("days[1]", "7"),
    ]
    assert game.render([1, 1, 0, 0, 1]).turns[1].text == 'Data: {"days": [7]}.'
    replaced, _ = create_game(document, players="fields", absence={"replace": '"'})
    assert json.loads(replaced.render([0, 1, 0]).turns[0].text) == {
        "open": '"',
        "days": [{"name": "Sun"}, '"'],
    }


STRINGS = st.text('a"\\,]}: é\n', max_size=4)
DOCUMENTS = st.recursive(
    st.none() | st.floats(allow_nan=False) | STRINGS,
    lambda inner: (
        st.lists(inner, min_size=1, max_size=3) | st.dictionaries(STRINGS, inner, min_size=1, max_size=3)
    ),
    max_leaves=8,
)


def list_leaves(value):
    if not isinstance(value, dict | list):
        return [value]
    return [
        leaf for item in (value.values() if isinstance(value, dict) else value) for leaf in list_leaves(item)
    ]


@given(st.lists(DOCUMENTS, min_size=1, max_size=3), st.sampled_from([None, 0, 2]), st.randoms())
def test_every_coalition_of_fields_is_json_with_its_own_values(document, indent, rng):
    source = f" {json.dumps(document, indent=indent, ensure_ascii=False)}\n"
    game, _ = create_game(source, players="fields")
    mask = [rng.random() < 0.5 for _ in range(game.size)]
    assert game.render([True] * game.size).turns[0].text == source
    expected = [leaf for leaf, is_present in zip(list_leaves(document), mask, strict=True) if is_present]
    assert list_leaves(json.loads(game.render(mask).turns[0].text)) == expected


def test_auto_is_named_in_the_result_and_kept_by_a_resumed_job(echo):
    recorder = MemoryRecorder()
    assert explain(echo, "a b", recorder).value == {"name": "tfidf_cosine"}
    recorder.setup.default_value.name = "word_error_rate"
    assert explain(echo, "a b", MemoryRecorder(recorder)).value == {"name": "word_error_rate"}
