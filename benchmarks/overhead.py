"""What the service and its interfaces add to a model's own time. Name some of the parts, or none for all."""

import itertools
import json
import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from statistics import median

import requests

from benchmarks.harness import load_workload, measure_seconds, run_parts, start_fresh_service, time_job
from benchmarks.harness.comparison import run_baseline
from benchmarks.harness.in_process import InProcessModel
from benchmarks.harness.llama_cpp import SLOTS, start_llama_generator, start_llama_server
from benchmarks.harness.padded_baseline import PaddedBaseline
from sayso import Request
from testkit import SMOL

SAYSO = Path(sys.executable).with_name("sayso")
_numbers = itertools.count(10)


def create_small_job():
    """With a first word of its own, so that no run finds another's prompts in the cache."""
    request = load_workload("other-short-score") | {"budget": 56, "answer": "Yes, you can. " * 3}
    request["messages"][0]["content"] = f"{next(_numbers)}. " + request["messages"][0]["content"]
    return request


def run_through_cli(url, request):
    with tempfile.TemporaryDirectory() as directory:
        (file := Path(directory, "request.json")).write_text(json.dumps(request))
        subprocess.run([SAYSO, "explain", "--url", url, "--file", file], check=True, capture_output=True)


def run_through_http(url, request):
    job = f"{url}/v1/jobs/{requests.post(f'{url}/v1/jobs', json=request).json()['id']}"
    requests.get(job + "/events")
    requests.get(job + "/result").raise_for_status()


def interfaces():
    """One job in-process and through each interface of a service, in five turns: the medians."""
    with start_fresh_service(SMOL) as (client, _), InProcessModel(SMOL) as local:
        client.explain("Warm up", max_new_tokens=2, progress=False)
        ways = {
            "in-process": local.time_job,
            "Python": lambda request: client.explain(**request, progress=False),
            "CLI": partial(run_through_cli, client.url),
            "HTTP": partial(run_through_http, client.url),
        }
        turns = [
            {name: measure_seconds(way, create_small_job()) for name, way in ways.items()} for _ in range(5)
        ]
    for name in ways:
        extra = median(turn[name] / turn["in-process"] for turn in turns) - 1
        print(f"{name:10} {median(turn[name] for turn in turns):5.1f} s  {extra:+.0%}")


def growth():
    """Through a service: a job, and then with ten times its budget."""
    with start_fresh_service(SMOL) as (client, peak):
        for budget in (40, 400):
            seconds, result, _ = time_job(client, create_small_job() | {"budget": budget})
            tokens = result.usage.tokens_computed
            print(f"{budget} coalitions: {seconds:.1f} s, {tokens} tokens, {peak():.2f} GB")


def start():
    """From a new process to a loaded model that has generated a few tokens."""
    plain = f"from benchmarks.harness.padded_baseline import PaddedBaseline; PaddedBaseline({SMOL!r})"
    commands = {
        "transformers": [sys.executable, "-c", plain],
        "sayso explain": [SAYSO, "explain", "Hi", "--model", SMOL, "--max-new-tokens", "4"],
    }
    for name, command in commands.items():
        run = partial(subprocess.run, command, check=True, capture_output=True)
        print(f"{name:14} {median(measure_seconds(run) for _ in range(3)):4.1f} s")
    started = time.perf_counter()
    with start_fresh_service(SMOL) as (client, _):
        client.explain("Hi", max_new_tokens=4, progress=False)
        print(f"{'sayso serve':14} {time.perf_counter() - started:4.1f} s")


def remote():
    """The `api` kind on the llama.cpp server that LLAMA names, beside direct calls to such a server."""
    program, request = os.environ["LLAMA"], load_workload("other-short-generate") | {"budget": 128}
    with (
        start_llama_server(program, SMOL) as url,
        start_fresh_service(SMOL, kind="api", base_url=url, concurrency=SLOTS) as (client, _),
    ):
        seconds, result, coalitions = time_job(client, request)
        scoring = time_job(client, request | {"value": "answer_logprob", "budget": 32})[0]
    with start_llama_generator(program, SMOL) as answers:
        direct, same = run_baseline(PaddedBaseline(SMOL), Request(**request), result, coalitions, answers)
    print(f"sayso {seconds:.1f} s, direct {direct:.1f} s: {seconds / direct - 1:+.0%}, {same}")
    print(f"Scoring 32 coalitions: {scoring:.1f} s")


if __name__ == "__main__":
    run_parts(__doc__, {part.__name__: part for part in (interfaces, growth, start, remote)})
