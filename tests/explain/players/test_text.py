import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from sayso import Refused
from sayso.schema import MAX_PLAYERS
from sayso.splitting import split
from testkit import pinned_part, text_part, user_message
from tests.support import create_game

KINDS = st.sampled_from(list(split.SPLITTERS))
TRICKY = st.lists(
    st.sampled_from([*"ab .\n\t,?好。「」́é\u00a0\u200d\ufeff", "\r\n", "\n\n", "Dr.", "🧑‍🚀"])
).map("".join)
TEXTS = st.text() | TRICKY


def list_labels(messages, **fields):
    return [player.text for player in create_game(messages, **fields)[1]]


def render_without(messages, *absent, **fields):
    game, players = create_game(messages, **fields)
    return game.render([player.text not in absent for player in players]).turns[-1].text


def remove_white_space(content):
    return "".join(content.replace("\ufeff", "").split())


@pytest.mark.parametrize(
    ("kind", "content", "expected"),
    [
        ("words", "Prix : 12 , merci !", ["Prix", ":", "12", ",", "merci", "!"]),
        ("words", "yesterday, can't I?", ["yesterday,", "can't", "I?"]),
        ("words", "请把会议改到周五", list("请把会议改到周五")),
        ("words", "用Python写「诗」。コーヒー", ["用", "Python", "写", "「诗」。", "コーヒー"]),
        ("words", "\ufeffHi 🧑‍🚀", ["Hi", "🧑‍🚀"]),
        (
            "sentences",
            "Dr. Lee paid 3.50 today. 好的。谢谢。",
            ["Dr. Lee paid 3.50 today.", "好的。", "谢谢。"],
        ),
        ("sentences", "it broke. can i return it? thanks", ["it broke.", "can i return it?", "thanks"]),
        ("sentences", 'J. Smith said "Go." "Why?" she asked.', ['J. Smith said "Go."', '"Why?" she asked.']),
        (
            "sentences",
            "See Fig. 3, e.g. The U.S. grew in 1932. No. It did.",
            ["See Fig. 3, e.g. The U.S. grew in 1932.", "No.", "It did."],
        ),
        (
            "sentences",
            "Steps\r\n1. Mix it\r\n2. Bake it\r\nuntil done.",
            ["Steps", "1. Mix it", "2. Bake it\r\nuntil done."],
        ),
        ("sentences", "هل وصل؟ نعم. यह है। ठीक", ["هل وصل؟", "نعم.", "यह है।", "ठीक"]),
        ("paragraphs", "a b\nc\r\n \r\nd\n\n\ne\n", ["a b\nc", "d", "e"]),
        ("messages", " a b\n\nc ", ["a b\n\nc"]),
    ],
)
def test_splitting(kind, content, expected):
    assert list_labels(content, players=kind) == expected


@pytest.mark.parametrize(
    ("messages", "absent", "expected"),
    [
        ("a b c", ["a"], "b c"),
        ("a b c", ["b"], "a c"),
        ("a b c", ["c"], "a b"),
        ("a b c", ["a", "b", "c"], ""),
        ("A) red\nB) blue", ["red"], "A)\nB) blue"),
        ("A) red\nB) blue", ["B)"], "A) red\nblue"),
        ("a\n\nb\nc", ["b"], "a\n\nc"),
        ("if x:\n\treturn 1", ["return"], "if x:\n\t1"),
        ("hello 好ok", ["好"], "hello ok"),
        ("Python写Java", ["写"], "Python Java"),
        ("周五开会", ["五"], "周开会"),
        (user_message(pinned_part("Context: "), "a b", pinned_part("\n\nQ")), ["a", "b"], "Context: \n\nQ"),
        (user_message(pinned_part("Context: "), "a\nb", pinned_part("\n\nQ")), ["b"], "Context: a\n\nQ"),
        (user_message(pinned_part("("), "a b c", pinned_part(")")), ["a", "c"], "(b)"),
        (user_message(pinned_part("say"), "! b"), ["!"], "say b"),
        (user_message("a ", "b ", "c"), ["b"], "a c"),
        (
            user_message(text_part("1=1\n", player="x"), text_part("2=2\n", player="y"), pinned_part("3=")),
            ["1=1\n"],
            "2=2\n3=",
        ),
        (user_message("a", text_part(" b ", player="x"), "c"), [" b "], "a c"),
    ],
)
def test_deleting(messages, absent, expected):
    assert render_without(messages, *absent) == expected


def test_replacing_keeps_every_gap():
    assert render_without("a  b\nc", "a", "b", absence={"replace": "_"}) == "_  _\nc"


@pytest.mark.parametrize(
    "content", ["def f():\n\treturn 1\n\n\n  # x  ", "Prix : 12 , merci !", "Łódź costs 5 ₿"]
)
def test_full_coalition_is_the_input(content):
    assert render_without(content) == content


@given(TEXTS, KINDS)
def test_players_cover_all_but_the_white_space_in_order(content, kind):
    pieces = [content[start:end] for start, end in split.SPLITTERS[kind](content)]
    assert remove_white_space("".join(pieces)) == remove_white_space(content)
    assert all(piece and piece == piece.strip() for piece in pieces)


@given(
    st.lists(st.tuples(TEXTS, st.sampled_from([{}, {"explain": False}, {"player": "a"}, {"player": "b"}]))),
    KINDS,
    st.randoms(),
)
def test_coalition_loses_exactly_its_absent_players(parts, kind, rng):
    whole = "".join(content for content, _ in parts)
    try:
        game, players = create_game(
            user_message(*(text_part(content, **how) for content, how in parts)), players=kind
        )
    except Refused:
        assume(False)
    assert game.render([True] * game.size).turns[0].text == whole
    assert all(p.also or whole[p.start : p.end] == p.text for p in players)
    mask = [rng.random() < 0.5 for _ in players]
    places = [
        place for p, present in zip(players, mask, strict=True) if not present for place in (p, *p.also)
    ]
    left = "".join(
        c for i, c in enumerate(whole) if not any(place.start <= i < place.end for place in places)
    )
    rendered = game.render(mask).turns[0].text
    assert remove_white_space(rendered) == remove_white_space(left)
    assert all(content in rendered for content, how in parts if "explain" in how)


@given(
    st.lists(
        st.tuples(st.sampled_from(["ab", "c,", "é"]), st.sampled_from([" ", "\n", " \t"]), st.booleans()),
        min_size=1,
    )
)
def test_deleting_never_glues_words_or_loses_a_line_break_between_them(words):
    game, _ = create_game("".join(word + gap for word, gap, _ in words))
    rendered = game.render([present for *_, present in words]).turns[0].text
    assert rendered.split() == [word for word, _, present in words if present]
    lines = "".join(word * present + gap for word, gap, present in words).split("\n")
    assert [line.split() for line in rendered.split("\n") if line.strip()] == [
        x.split() for x in lines if x.strip()
    ]


def test_few_shot_pairs_as_named_players():
    shots = [text_part(f"Q: {i}+{i}\nA: {2 * i}\n\n", player=f"shot {i}") for i in (1, 2, 3)]
    _, players = create_game(user_message(*shots, pinned_part("Q: 4+4\nA:")))
    assert [(player.name, player.part) for player in players] == [("shot 1", 0), ("shot 2", 1), ("shot 3", 2)]


def test_parts_with_one_name_are_one_player_across_messages_and_roles():
    shot = [
        {"role": role, "content": [text_part(said, player="shot")]}
        for role, said in (("user", "1+1"), ("assistant", "2"))
    ]
    game, players = create_game([*shot, *user_message("2+2")])
    assert [player.text for player in players] == ["1+1 2", "2+2"]
    assert [turn.text for turn in game.render([False, True]).turns] == ["2+2"]


def test_roles_choose_whose_messages_hold_players():
    call = {"id": "1", "type": "function", "function": {"name": "weather", "arguments": "{}"}}
    messages = [
        {"role": "system", "content": "Be brief"},
        {"role": "user", "content": "Weather?"},
        {"role": "assistant", "content": None, "refusal": None, "annotations": [], "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": "12 degrees"},
    ]
    assert list_labels(messages) == ["Weather?", "12", "degrees"]
    assert list_labels(messages, roles=["system", "tool"], players="messages") == ["Be brief", "12 degrees"]


def test_message_is_one_player_around_its_pinned_parts():
    assert list_labels(user_message("a ", pinned_part("b"), " c"), players="messages") == ["a c"]


@pytest.mark.parametrize(
    "messages", [" \n\t", user_message(pinned_part("all of it")), [{"role": "system", "content": "Hi"}]]
)
def test_nothing_to_explain_is_refused(messages):
    with pytest.raises(Refused, match="nothing to explain"):
        create_game(messages)


def test_too_many_players_are_refused():
    with pytest.raises(Refused, match=f"more than {MAX_PLAYERS}"):
        create_game("a " * (MAX_PLAYERS + 1))
