"""The system's Chromium, headless."""

from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

from testkit import require_program

#: With these, Chromium makes no requests of its own.
FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
TIMEOUT_MS = 60_000


@contextmanager
def launch_chromium():
    with sync_playwright() as playwright:
        expect.set_options(timeout=TIMEOUT_MS)
        yield playwright.chromium.launch(executable_path=require_program("chromium"), args=FLAGS)
