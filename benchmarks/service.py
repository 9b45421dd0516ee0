"""What the service itself costs, on models that only wait: scaling, a short job's wait, and latency."""

import argparse
import statistics
import subprocess
import tempfile
from pathlib import Path

from benchmarks.harness import measure_seconds
from sayso import Client
from sayso_serve.background import service

LONG = " ".join(f"word{number}" for number in range(30))
SHORT = "four players, sixteen coalitions"


def time_explanation(client, prompt, **fields):
    return measure_seconds(client.explain, prompt, progress=False, **fields)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--delay", type=float, default=0.02, help="seconds for each coalition")
    parser.add_argument(
        "--budget", type=int, default=2000, help="of the job that is timed on 1 and 4 replicas"
    )
    parser.add_argument("--repeats", type=int, default=9)
    options = parser.parse_args()
    waits = {"kind": "mock", "delay": options.delay}
    config = {"models": {"mock": {"kind": "mock"}, "one": waits, "four": waits | {"replicas": 4}}}
    with (
        tempfile.TemporaryDirectory() as directory,
        service(config, Path(directory), subprocess.DEVNULL) as (url, _),
        Client(url) as client,
    ):

        def time_short_jobs(model):
            return [time_explanation(client, SHORT, model=model) for _ in range(options.repeats)]

        for model in config["models"]:
            time_explanation(client, LONG, model=model, budget=128)
        trivial = time_short_jobs("mock") + time_short_jobs("mock") + time_short_jobs("mock")
        print(f"a trivial job: median {statistics.median(trivial):.3f} s, worst {max(trivial):.3f} s")

        rest, one, four = (
            time_explanation(client, LONG, model=m, budget=options.budget) for m in config["models"]
        )
        print(f"{options.budget} coalitions: {one:.1f} s on 1 replica, {four:.1f} s on 4, {one / four:.2f}x")
        print(f"the same job with no waiting, which no replica can shorten: {rest:.1f} s")

        for model in ("one", "four"):
            alone = statistics.median(time_short_jobs(model))
            long = client.submit(LONG, model=model, budget=10_000)
            next(event for event in long.events() if event.done > 32)
            beside = time_short_jobs(model)
            assert long.cancel().state == "cancelled", "the long job ended too soon"
            print(
                f"16 coalitions on `{model}`: {alone:.2f} s alone; beside 10,000, "
                f"median {statistics.median(beside) / alone:.2f}x and worst {max(beside) / alone:.2f}x that"
            )


if __name__ == "__main__":
    main()
