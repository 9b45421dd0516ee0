"""Browser fixtures, and actions on a page."""

import pytest

from testkit.browser import TIMEOUT_MS, launch_chromium
from testkit.processes import wait_until

#: Notes each sound that really starts: its offset, its length, and the peak of its samples.
_RECORD_PLAYBACK = """
window.played = [];
const start = AudioBufferSourceNode.prototype.start;
AudioBufferSourceNode.prototype.start = function (when, offset, seconds) {
  const rate = this.buffer.sampleRate;
  const samples = this.buffer.getChannelData(0).subarray(offset * rate, (offset + seconds) * rate);
  played.push([offset, seconds, samples.reduce((peak, x) => Math.max(peak, x), 0)]);
  return start.call(this, when, offset, seconds);
};
"""


# Playwright keeps an event loop running in this thread, so it must end before another module's tests.
@pytest.fixture(scope="module")
def browser():
    with launch_chromium() as launched:
        yield launched


@pytest.fixture
def page(browser):
    """A fresh tab, whose scripts must raise no error. `page.requested` lists what it asked for."""
    with browser.new_context() as context:
        context.set_default_timeout(TIMEOUT_MS)
        context.add_init_script(_RECORD_PLAYBACK)
        tab, errors = context.new_page(), []
        tab.requested = []
        tab.on("request", lambda request: tab.requested.append(request.url))
        tab.on("pageerror", lambda error: errors.append(error))
        tab.on("console", lambda said: "Content Security Policy" in said.text and errors.append(said.text))
        yield tab
    assert errors == []


def play_word(page, word):
    """Click a spoken word, and give the offset, the length and the peak of what sounds."""
    before = page.evaluate("played.length")
    word.click()
    wait_until(lambda: page.evaluate("played.length") > before)
    return page.evaluate("played.at(-1)")


def drag_selection(page, first, last):
    """Select from the start of one element to the end of another, with the mouse."""
    start, end = first.bounding_box(), last.bounding_box()
    page.mouse.move(start["x"] + 1, start["y"] + start["height"] / 2)
    page.mouse.down()
    page.mouse.move(end["x"] + end["width"] - 1, end["y"] + end["height"] / 2, steps=3)
    page.mouse.up()


def read_shown_values(page):
    """The value in each player's ranked bar, in the players' order."""
    rows = page.locator("tr[data-points]").evaluate_all(
        "rows => rows.map(row => [+row.dataset.points, row.lastChild.textContent])"
    )
    return [float(text.replace("−", "-")) for _, text in sorted(rows)]
