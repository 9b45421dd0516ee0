"""The benchmarks' workloads, timers, and a fresh service with an empty cache for each measurement."""

import argparse
import json
import platform
import resource
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from sayso import Client
from sayso_serve.background import service
from testkit import ROOT
from testkit.processes import list_processes

WORKLOADS = ROOT / "benchmarks" / "workloads"


def load_workload(name):
    return json.loads((WORKLOADS / f"{name}.json").read_bytes())


def describe_machine():
    return f"{platform.machine()}, {psutil.cpu_count()} cores"


def run_parts(description, parts):
    """A command that runs the functions that it is given the names of, or all."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("parts", nargs="*", help=", ".join(parts))
    print(f"float32, {describe_machine()}.")
    for part in map(parts.__getitem__, parser.parse_args().parts or parts):
        print(f"\n{part.__doc__}", flush=True)
        part()


@contextmanager
def start_fresh_service(model, **settings):
    """Yields a client, and a function that gives the model replica's peak memory in GB."""
    own = {} if "kind" in settings else {"kind": "transformers", "dtype": "float32", "gpus": 0}
    config = {"models": {"model": {"model": model, **own, **settings}}}
    with (
        tempfile.TemporaryDirectory() as directory,
        service(config, Path(directory)) as running,
        Client(running.url) as client,
    ):
        children = psutil.Process(running.process.pid).children(recursive=True)
        replica = max(children, key=lambda child: child.memory_info().rss)
        yield client, lambda: _read_peak_bytes(replica) / 1e9


def _read_peak_bytes(process):
    if not psutil.LINUX:
        return process.memory_info().rss  # the nearest that other systems tell
    status = Path(f"/proc/{process.pid}/status").read_text()
    return 1024 * int(status.split("VmHWM:")[1].split()[0])


def read_own_peak_gb():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1024 if psutil.LINUX else 1) / 1e9


def time_job(client, request):
    """Seconds from submission to result, the result, and the coalitions."""
    started = time.perf_counter()
    job = client.submit(**request)
    result = job.wait(progress=False)
    return time.perf_counter() - started, result, list(job.coalitions())


def measure_seconds(function, *arguments, **options):
    started = time.perf_counter()
    function(*arguments, **options)
    return time.perf_counter() - started


def measure_resident_megabytes(pid):
    total = 0
    for process in list_processes(pid):
        with suppress(psutil.Error):
            total += process.memory_info().rss
    return total / 1e6
