"""Starts the service with its default model, finds the source of a logged RAG answer, and stops."""

import json
import tempfile
from pathlib import Path

from rich.console import Console

from sayso import Client
from sayso.views.terminal import show_result
from sayso_serve.background import service

log = json.loads(Path(__file__).with_name("rag_log.json").read_text())
with tempfile.TemporaryDirectory() as directory, service({}, Path(directory)) as running:
    result = Client(running.url).explain(log, players="sentences")
    show_result(Console(), result)
    print(f"The source of 1932: {result.players[result.for_span('1932').ranking()[0]].text}")
