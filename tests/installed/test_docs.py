"""The docs' examples, run in order against the service, and the docs' links."""

import json
import re
import shlex
from pathlib import Path

import pytest
from matplotlib import pyplot
from typer.testing import CliRunner

from sayso import Client
from sayso.audio import decode_audio
from sayso.cli import app
from testkit import ROOT
from testkit.audio_files import encode_audio, synthesize_speech

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r'^```(\w+)(?: title="(.+)")?\n((?s:.*?))^```', re.MULTILINE)
#: Other commands install, measure or start something, and have tests of their own.
COMMAND = re.compile(r"^sayso (?:explain|plan|jobs|key) .*", re.MULTILINE)


def iterate_examples(page):
    """Each file, Python block, request and command, as its kind and its text."""
    for language, title, text in BLOCK.findall(page.read_text()):
        if title or language == "python":
            yield title or language, text
        elif language == "json" and '"messages"' in text:
            yield "request", text
        elif language == "sh":
            yield from (("command", line) for line in COMMAND.findall(text))


@pytest.mark.parametrize(
    "doc", [doc for doc in PAGES if any(iterate_examples(doc))], ids=lambda doc: doc.name
)
def test_pages_examples_run(doc, installed, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("SAYSO_URL", "SAYSO_API_KEY"):
        monkeypatch.setenv(name, installed.env[name])
    pyplot.switch_backend("agg")
    if "clip.m4a" in doc.read_text():
        clip = decode_audio(synthesize_speech("Can I bring my dog?"))
        Path("clip.m4a").write_bytes(encode_audio(clip.samples / 32768, clip.rate, "ipod", "aac"))
    names = {}
    for kind, text in iterate_examples(doc):
        text = text.replace("http://127.0.0.1:8000", installed.url)
        if kind == "python":
            exec(compile(text, doc.name, "exec"), names)
        elif kind == "request":
            assert Client().explain(**json.loads(text)).players
        elif kind == "command":
            done = CliRunner().invoke(app, shlex.split(text, comments=True)[1:], catch_exceptions=False)
            assert done.exit_code == 0, f"{text}\n{done.output}"
        else:
            Path(kind).write_text(text)
    pyplot.close("all")


@pytest.mark.parametrize("doc", PAGES, ids=lambda doc: doc.name)
def test_pages_links_resolve(doc):
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", BLOCK.sub("", doc.read_text())):
        target = doc.parent / name if name else doc
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.+)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]
