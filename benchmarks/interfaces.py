"""How long the client commands take, and each view of a small and of the largest result.

python -m benchmarks.interfaces [--only commands|views]
"""

import argparse
import io
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from rich.console import Console

from benchmarks.harness import describe_machine
from sayso import Client
from sayso.schema import MAX_PLAYERS
from sayso.views.terminal import show_result
from sayso_serve.background import service
from sayso_serve.config import Config
from sayso_serve.local import Local

MOCK = {"models": {"mock": {"kind": "mock"}}}
RUNS = 9
ANSWER_TOKENS = 64


def measure_median_seconds(work, runs=RUNS):
    """By the clock, and of child processes' CPU. A first run warms the caches, and is not counted."""
    work()
    taken = []
    for _ in range(runs):
        clock, cpu = time.perf_counter(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        work()
        taken.append(
            (time.perf_counter() - clock, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - cpu)
        )
    return [statistics.median(column) for column in zip(*taken, strict=True)]


def commands(directory):
    print("| Command, from start to exit | Seconds | Its own CPU seconds |\n|---|---|---|")
    with service(MOCK, directory, subprocess.DEVNULL) as running:
        (job := Client(running.url).submit("Name a fruit")).wait(progress=False)
        env = os.environ | {"SAYSO_URL": running.url}
        for line in (
            "--help",
            "jobs list",
            "jobs show ID",
            "plan Thanks",
            "explain Thanks --json",
            "explain Thanks",
        ):
            command = [Path(sys.executable).with_name("sayso"), *line.replace("ID", job.id).split()]
            clock, cpu = measure_median_seconds(
                lambda c=command: subprocess.run(c, env=env, capture_output=True, check=True)
            )
            print(f"| `sayso {line}` | {clock:.2f} | {cpu:.2f} |")


def create_result(players):
    """Real players with random values, also by token: a view's cost depends on their number alone."""
    with Local(Config(**MOCK)) as local:
        result = local.explain(" ".join(f"word{i}" for i in range(players)), budget=2, progress=False)
    by_token = np.random.default_rng(0).normal(size=(ANSWER_TOKENS, players))
    values, tokens = by_token.sum(0), [f" token{i}" for i in range(ANSWER_TOKENS)]
    numbers = {"values": values, "low": values - 4, "high": values + 4}
    numbers |= {"token_values": by_token, "token_margins": abs(by_token) / 3}
    text = {"answer": "".join(tokens), "answer_tokens": tokens}
    return result.model_copy(update=text | {name: array.tolist() for name, array in numbers.items()})


def time_views(result, directory, page):
    def print_result(is_screen):
        show_result(Console(file=io.StringIO(), force_terminal=is_screen, width=100), result)

    def wait_for_frame():
        page.evaluate("new Promise(done => requestAnimationFrame(() => setTimeout(done)))")

    def open_page():
        page.goto((directory / "r.html").as_uri())
        wait_for_frame()

    def select_next_token():
        page.locator(".answer .said").press("ArrowRight")
        wait_for_frame()

    works = {
        "terminal": lambda: print_result(True),
        "pipe": lambda: print_result(False),
        **{
            f"save as .{end}": lambda end=end: result.save(directory / f"r.{end}")
            for end in ("json", "csv", "png", "html")
        },
        "open the HTML in Chromium": open_page,
        "recolour it for a token": select_next_token,
    }
    return {name: measure_median_seconds(work, 3)[0] for name, work in works.items()}


def views(directory):
    from testkit.browser import launch_chromium

    with launch_chromium() as browser:
        small, large = (
            time_views(create_result(n), directory, browser.new_page()) for n in (12, MAX_PLAYERS)
        )
    print(f"| View, in milliseconds | 12 players | {MAX_PLAYERS:,} players |\n|---|---|---|")
    for name in small:
        print(f"| {name} | {1000 * small[name]:.0f} | {1000 * large[name]:.0f} |")
    print(f"\nThe larger HTML file has {(directory / 'r.html').stat().st_size / 1e6:.1f} MB.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["commands", "views"])
    only = parser.parse_args().only
    print(describe_machine())
    for part in (commands, views):
        if only in (None, part.__name__):
            print()
            with tempfile.TemporaryDirectory() as scratch:
                part(Path(scratch))
