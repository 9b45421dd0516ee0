"""The interactive view in a browser, as a saved file and in a notebook's frame."""

import re

import pytest
from playwright.sync_api import expect

from sayso.schema import Interaction
from tests.support.browser import drag_selection, play_word, read_shown_values
from tests.support.logs import HOURS_CALL, QUESTION, build_result


@pytest.fixture
def show_result(page, tmp_path):
    def open_saved(result):
        result.save(path := tmp_path / "result.html")
        page.goto(path.as_uri())
        expect(page.locator(".player")).to_have_count(sum(1 + len(each.also) for each in result.players))

    return open_saved


def approx_values(values):
    return pytest.approx(values, abs=0.006 * max(map(abs, values)))


def read_colours(page):
    page.emulate_media(reduced_motion="reduce")
    return page.locator(".player").evaluate_all("all => all.map(x => getComputedStyle(x).backgroundColor)")


def test_saved_page_shows_the_players_and_asks_for_nothing(show_result, page, scored):
    show_result(scored)
    assert page.locator(".player").all_text_contents() == [player.text for player in scored.players]
    assert page.locator(".turns .said").text_content() == scored.texts[0]
    assert read_shown_values(page) == approx_values(scored.values)
    expect(page.locator(".curve .ranked").first).to_have_attribute("points", re.compile(r"^[\d., ]+$"))
    assert page.requested == [page.url]


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_colour_follows_sign_and_size_and_uncertainty_is_hatched(show_result, page, local, scheme):
    numbers = {"values": [2, 0.5, -2, 1, 0], "low": [1, 0.4, -3, -1, 0], "high": [3, 0.6, -1, 3, 0]}
    page.emulate_media(color_scheme=scheme)
    show_result(local.explain("a b c d e", model="echo").model_copy(update=numbers))
    strong, weak, against = (
        [*map(float, re.findall(r"[\d.]+", each)), 1][:4] for each in read_colours(page)[:3]
    )
    assert strong[0] > strong[2]  # orange
    assert against[0] < against[2]  # blue
    assert strong[3] > weak[3] > 0
    assert page.locator(".player.uncertain").all_text_contents() == ["d"]
    page.locator(".player").nth(3).hover()
    expect(page.get_by_role("tooltip")).to_contain_text(re.compile(r"\+1\.00.*−1\.00 to \+3\.00.*Uncertain"))


def test_selecting_a_part_of_the_answer_gives_its_values(show_result, page, scored):
    show_result(scored)
    before, tokens = read_colours(page), page.locator(".token")
    drag_selection(page, tokens.nth(1), tokens.nth(2))
    expect(page.locator(".token.chosen")).to_have_count(2)
    start = len(scored.answer_tokens[0])
    part = scored.for_span((start, start + len("".join(scored.answer_tokens[1:3]))))
    assert read_shown_values(page) == approx_values(part.values)
    assert read_colours(page) != before
    page.locator(".player").first.hover()
    interval = re.search(r"interval (\S+) to ([−+\d.]+)", page.get_by_role("tooltip").inner_text()).groups()
    assert [float(end.replace("−", "-")) for end in interval] == pytest.approx(
        [part.low[0], part.high[0]], abs=0.006 * max(map(abs, part.values))
    )
    page.get_by_role("button", name="Show the whole answer").click()
    assert read_colours(page) == before


def test_keyboard_reaches_players_and_spans(show_result, page, scored):
    show_result(scored)
    for key in ("Tab", "ArrowRight", "ArrowRight"):
        page.keyboard.press(key)
    expect(page.locator(".tooltip .who")).to_have_text("two")
    for key in ("Tab", "Home", "Shift+ArrowRight"):
        page.keyboard.press(key)
    assert read_shown_values(page) == approx_values(
        scored.for_span((0, len("".join(scored.answer_tokens[:2])))).values
    )
    page.keyboard.press("Escape")
    assert read_shown_values(page) == approx_values(scored.values)


def test_click_plays_a_word_from_the_saved_page(show_result, page, spoken):
    show_result(spoken)
    kinds = page.locator(".player").evaluate_all("all => all.map(x => x.tagName)")
    assert kinds == ["MARK", "MARK", "BUTTON", "BUTTON", "BUTTON", "MARK"]
    word = spoken.players[3]
    assert play_word(page, page.locator(".word").nth(1)) == pytest.approx(
        [word.start, word.end - word.start, 0.5], abs=0.02
    )
    assert play_word(page, page.locator(".play"))[:2] == pytest.approx([0, 1.5])


def test_long_document_opens_at_its_strongest_sentence(show_result, page, local):
    result = local.explain("It rained. " * 200, model="echo", players="sentences", budget=2)
    values = [float(i == 150) for i in range(200)]
    pairs = [Interaction(players=(3, 150), value=-0.5, low=-0.6, high=-0.4)]
    show_result(result.model_copy(update={"values": values, "interactions": pairs}))
    expect(page.locator(".player").nth(150)).to_be_in_viewport()
    expect(page.locator(".panel", has_text="Strongest interactions")).to_contain_text("−0.500")
    page.locator(".overview i").nth(2).click()
    expect(page.locator(".player").nth(2)).to_be_focused()
    page.get_by_role("button", name="Show all 200").click()
    assert read_shown_values(page) == values


def test_users_text_stays_text(show_result, page, hostile):
    show_result(hostile)
    for place in (".turns .said", ".answer .said", ".warning"):
        said = page.locator(place).text_content()
        assert "=1+1 </script><img src=x onerror=window.hacked=1> <!--<script>" in said
        assert r"\x1b]0;title\x07 \x9b2J \u202eabc" in said
    page.locator(".player").nth(1).hover()
    expect(page.get_by_role("tooltip")).to_contain_text("</script><img")
    assert (page.locator("img").count(), page.evaluate("window.hacked")) == (0, None)


def test_notebook_shows_several_results_each_at_its_full_height(page, scored, hostile):
    from IPython.core.formatters import DisplayFormatter

    outputs = [DisplayFormatter().format(result)[0] for result in (scored, hostile)]
    assert "Answer: It opened in 1932." in outputs[0]["text/plain"]
    page.set_content("".join(output["text/html"] for output in outputs))
    for frame, result in zip(page.locator("iframe").all(), (scored, hostile), strict=True):
        expect(frame.content_frame.locator(".player")).to_have_count(len(result.players))
        height = frame.content_frame.locator("body").evaluate("body => body.offsetHeight")
        expect(frame).to_have_css("height", f"{height + 1}px")
    assert page.locator("img").count() == 0


def test_result_of_the_first_release_still_shows(show_result, page, released):
    show_result(released)
    expect(page.locator(".word")).to_have_count(2)
    page.locator(".token").first.click()
    assert read_shown_values(page) == approx_values(released.token_values[0])
    expect(page.locator(".legend")).to_contain_text("no intervals")


def test_calls_tools_and_labels_are_shown(page, local, tmp_path):
    log = [QUESTION, HOURS_CALL, build_result("c1"), HOURS_CALL]
    local.explain(log, model="tiny", tools=[{"name": "hours"}], roles=["tools", "tool"]).save(
        tmp_path / "a.html"
    )
    page.goto((tmp_path / "a.html").as_uri())
    expect(page.locator(".role")).to_have_text(["tools", "user", "assistant", "tool", "answer"])
    expect(page.locator(".call, .call-source")).to_have_text(
        ['Calls hours({"day":"Sun"})', "Result of hours"]
    )
    expect(page.locator(".answer .said")).to_have_text('hours {"day": "Sun"}')
    value = {"name": "label_margin", "labels": ["Yes", "No"], "label": "No"}
    local.explain("Is it?", model="tiny", value=value).save(tmp_path / "b.html")
    page.goto((tmp_path / "b.html").as_uri())
    expect(page.locator(".answer .said")).to_have_text("No, against Yes")
