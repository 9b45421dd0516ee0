"""The service's home page in a browser."""

import json
import re

import pytest
import requests
from playwright.sync_api import expect

from sayso import Result
from testkit.audio_files import encode_wav, generate_tones
from tests.support.browser import browser, drag_selection, page, play_word, read_shown_values  # noqa: F401


@pytest.fixture
def home(page, running):  # noqa: F811
    page.goto(running.url)
    expect(page.get_by_label("Message", exact=True)).to_be_focused()
    yield page
    assert all(address.startswith((running.url, "blob:")) for address in page.requested)


def write_prompt(home, text, model):
    home.locator("[name=model]").select_option(model)
    home.get_by_label("Message", exact=True).fill(text)


def get_shown_job(home, client):
    home.wait_for_url(re.compile("/jobs/"))
    return client.job(home.url.rpartition("/")[2])


def test_prompt_is_planned_explained_by_span_saved_found_again_and_deleted(home, client, tmp_path):
    write_prompt(home, "Zebras </script><img src=x onerror=window.hacked=1>", "pair")
    expect(home.locator("#cost")).to_contain_text("16 coalitions · 4 players · exact")
    expect(home.locator("[name=value]")).to_have_value("answer_logprob")
    home.get_by_text("More options").click()
    home.get_by_label("Answer to explain").fill("They run far away")
    home.keyboard.press("Control+Enter")
    result = (job := get_shown_job(home, client)).wait()

    drag_selection(home, home.locator(".token").nth(0), home.locator(".token").nth(1))
    expect(home.locator(".token.chosen")).to_have_count(2)
    part = result.for_span((0, len("".join(result.answer_tokens[:2]))))
    assert read_shown_values(home) == pytest.approx(part.values, abs=0.006 * max(map(abs, part.values)))

    with home.expect_download() as saving:
        home.get_by_role("button", name="Save as HTML").click()
    result.save(tmp_path / "r.html")
    assert saving.value.path().read_bytes() == (tmp_path / "r.html").read_bytes()
    with home.expect_download() as saving:
        home.get_by_role("button", name="JSON").click()
    assert Result.load(saving.value.path()) == result

    home.goto(client.url)
    home.get_by_label("Find a job").fill("zebras")
    home.get_by_role("link", name="Zebras </script><img").click()
    expect(home.locator(".player")).to_have_text([player.text for player in result.players])
    assert (home.locator("img").count(), home.evaluate("window.hacked")) == (1, None)  # the logo
    home.once("dialog", lambda dialog: dialog.accept())
    home.get_by_role("button", name="Delete").click()
    expect(home.locator("#jobs")).to_have_text("No job matches.")
    assert job.id not in [each.id for each in client.jobs()]


def test_uploaded_recording_is_explained_and_a_click_plays_a_word(home, client):
    recording = {
        "name": "tones.wav",
        "mimeType": "audio/wav",
        "buffer": encode_wav(generate_tones(300, 500, 700)),
    }
    home.locator("#audio-file").set_input_files(recording)
    expect(home.locator("[name=model]")).to_have_value("echo")
    expect(home.locator("#cost")).to_contain_text("3 players")
    home.get_by_role("button", name="Explain").click()
    word = get_shown_job(home, client).wait().players[2]
    expect(home.locator(".play")).to_be_visible()
    heard = play_word(home, home.locator(".word").nth(2))
    assert heard == pytest.approx([word.start, word.end - word.start, 0.5], abs=0.02)


def test_estimates_show_while_a_job_runs_and_it_can_be_cancelled(home, client):
    request = {"messages": [{"role": "user", "content": "a b c d e f g h i j k l"}], "budget": 4000}
    write_prompt(home, json.dumps(request), "slow")
    expect(home.locator("#cost")).to_contain_text("4,000 coalitions · 12 players")
    home.get_by_role("button", name="Explain").click()
    job = get_shown_job(home, client)
    expect(home.locator(".whisker").first).to_be_visible()
    expect(home.locator(".player").last).to_have_text("l")
    home.reload()
    expect(home.locator(".player").last).to_have_text("#12")
    home.get_by_role("button", name="Cancel").press("Enter")
    expect(home.locator("#job-state")).to_contain_text("Cancelled")
    assert job.status().state == "cancelled"


def test_pasted_requests_options_leave_with_it(home):
    write_prompt(home, '{"messages": "a b", "answer": "Yes", "players": "sentences"}', "mock")
    expect(home.get_by_label("Answer to explain")).to_have_value("Yes")
    expect(home.locator("#cost")).to_contain_text("1 player")
    write_prompt(home, "Another prompt", "mock")
    expect(home.get_by_label("Answer to explain")).to_have_value("")


def test_refusal_and_an_unknown_job_give_their_causes(home, client):
    write_prompt(home, "  ", "mock")
    expect(home.locator("#cost")).to_contain_text("nothing to explain")
    home.goto(f"{client.url}/jobs/unknown")
    expect(home.locator("#job-error")).to_have_text(
        requests.get(f"{client.url}/v1/jobs/unknown").json()["detail"]
    )


def test_only_the_pages_own_files_are_served(running):
    assert "frame-ancestors 'none'" in requests.get(running.url).headers["Content-Security-Policy"]
    assert requests.get(f"{running.url}/static/%2e%2e/html.py").status_code == 404
