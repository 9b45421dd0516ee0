"""Many jobs from many clients while the service's processes are killed in turn.

Batches, deletions and a flood of bad requests run beside them. With `--postgresql`, the database is stopped
too.

It fails if a job is lost, duplicated or wrong, or if the service's memory grows.
"""

import argparse
import itertools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, suppress
from pathlib import Path

import numpy as np
import requests

from benchmarks.harness import measure_resident_megabytes
from sayso import Client, Result, SaysoError
from sayso_serve.background import service
from sayso_serve.config import Config
from sayso_serve.keys import generate_key
from sayso_serve.local import Local
from testkit.oversized import OVERSIZED
from testkit.postgres import start_postgres
from testkit.processes import dump_deterministic_fields, find_processes, read_metric

VICTIMS = {
    "model": r"ServeReplica:\S*-mock",
    "explain": r"ServeReplica:\S*:explain",
    "ingress": r"ServeReplica:\S*:ingress",
    "proxy": "ProxyActor",
    "controller": "ServeController",
}
KEYS = 4
BATCH_ROWS, OUTAGE_SECONDS = 20, 8
#: The most that memory may grow from the run's second quarter to its last.
GROWTH = 1.1


def build_request(number):
    """Most jobs are exact, with 16 coalitions. One in fifty is sampled, in several chunks."""
    if number % 50:
        return {"messages": f"this is job {number}"}
    return {
        "messages": f"this is the longer job {number} with ten whole words",
        "budget": 200,
        "seed": number,
    }


def run_batches(url, secret, directory, first_number, done):
    """Each is killed once, and then run until it ends well. Gives the results by their requests' numbers."""
    results, environment = {}, os.environ | {"SAYSO_URL": url, "SAYSO_API_KEY": secret}
    while not done.is_set():
        start = first_number + len(results)
        numbers, path = range(start, start + BATCH_ROWS), directory / f"batch{start}.jsonl"
        path.write_text("\n".join(json.dumps(build_request(number)) for number in numbers))
        command = [
            sys.executable,
            "-m",
            "sayso",
            "explain",
            "--batch",
            path,
            "--out",
            path.with_suffix(".csv"),
        ]
        with suppress(subprocess.TimeoutExpired):
            subprocess.run(command, env=environment, capture_output=True, timeout=1 + start // BATCH_ROWS % 8)
        for _ in range(30):  # a new client does not wait for a service that is restarting
            if not subprocess.run(command, env=environment, capture_output=True).returncode:
                break
            time.sleep(2)
        entries = map(json.loads, path.with_suffix(".results.jsonl").read_text().splitlines())
        results |= {
            n: entry["result"] and dump_deterministic_fields(Result(**entry["result"]))
            for n, entry in zip(numbers, entries, strict=True)
        }
    return results


def delete_jobs(client, done):
    """Running ones and finished ones in turn. Gives their number, and how many of them came back."""
    deleted = []
    while not done.wait(0.5):
        deleted.append(job := client.submit(**build_request(50 * len(deleted))))
        if len(deleted) % 2:
            job.wait(progress=False)
        job.delete()
    return len(deleted), len(list(client.jobs()))


def send_bad_requests(url, secret, done):
    """Counts the statuses."""
    cases = [(path, body) for path, build, _ in OVERSIZED.values() if len(body := build()) < 2**22]
    statuses, headers = Counter(), {"Authorization": f"Bearer {secret}"}
    for path, body in itertools.cycle([*cases, *[("/v1/jobs", b"{")] * 50]):
        if done.wait(0.1):
            break
        with suppress(requests.RequestException):
            statuses[requests.post(url + path, body, headers=headers, timeout=30).status_code] += 1
    return dict(statuses)


def inject_faults(pid, clients, kill_every, database):
    """Until the clients are done, kill a process now and then, and note the memory each second."""
    memory, killed, victims, last = (
        [],
        Counter(),
        itertools.cycle([*VICTIMS, *(["database"] if database else [])]),
        time.monotonic(),
    )
    while wait(clients, timeout=1).not_done:
        memory.append(measure_resident_megabytes(pid))
        if kill_every and time.monotonic() - last >= kill_every:
            last += kill_every
            if (victim := next(victims)) == "database":
                database.stop()
                time.sleep(OUTAGE_SECONDS)
                database.start()
                killed[victim] += 1
                continue
            for process in find_processes(pid, VICTIMS[victim])[:1]:
                process.kill()
                killed[victim] += 1
    return memory, killed


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=2000)
    parser.add_argument("--clients", type=int, default=32)
    parser.add_argument("--kill-every", type=float, default=20, help="seconds; 0 for never")
    parser.add_argument("--postgresql", action="store_true", help="start one, in place of SQLite")
    parser.add_argument("--log", type=Path, default=Path(os.devnull), help="for the service's log")
    options = parser.parse_args()
    keys = [generate_key() for _ in range(KEYS + 1)]  # the last one's jobs are deleted
    stack, done = ExitStack(), threading.Event()
    database = stack.enter_context(start_postgres()) if options.postgresql else None
    config = {
        "store": database.create_database() if database else "sqlite:///sayso.db",
        "keys": {f"key{index}": hashed for index, (_, hashed) in enumerate(keys)},
        "models": {"mock": {"kind": "mock", "delay": 0.001, "replicas": 2}},
        "explain": {"replicas": 1},  # so that the memory of one moment can be compared with another's
    }
    results = {}

    def run_client(index):
        with Client(url, keys[index % KEYS][0]) as client:
            for number in range(index, options.jobs, options.clients):
                try:
                    results[number] = dump_deterministic_fields(
                        client.explain(**build_request(number), progress=False)
                    )
                except SaysoError as error:
                    print(f"job {number}: {error!r}", flush=True)

    with (
        stack,
        tempfile.TemporaryDirectory() as directory,
        options.log.open("w") as log,
        service(config, Path(directory), log) as (url, process),
        ThreadPoolExecutor(options.clients + 3) as threads,
    ):
        owners = [Client(url, secret) for secret, _ in keys]
        for owner in owners:
            owner.models()  # from here on they wait for a service that is restarting
        started = time.monotonic()
        clients = [threads.submit(run_client, index) for index in range(options.clients)]
        batches = threads.submit(run_batches, url, keys[0][0], Path(directory), options.jobs, done)
        deletions = threads.submit(delete_jobs, owners.pop(), done)
        flood = threads.submit(send_bad_requests, url, keys[-1][0], done)
        try:
            memory, killed = inject_faults(process.pid, clients, options.kill_every, database)
        finally:
            done.set()
        results |= (rows := batches.result())
        (deleted, undeleted), statuses = deletions.result(), flood.result()
        seconds = time.monotonic() - started
        stored = Counter(job.preview for owner in owners for job in owner.jobs())
        retries = [read_metric(url, keys[0][0], f"sayso_{kind}_retries_total") for kind in ("job", "call")]

    with Local(Config(models={"mock": {"kind": "mock"}})) as local:
        wrong = [
            n
            for n, got in results.items()
            if dump_deterministic_fields(local.explain(**build_request(n), progress=False)) != got
        ]
    lost, duplicated = (
        options.jobs + len(rows) - sum(map(bool, results.values())),
        stored.total() - len(stored),
    )
    quarters = [statistics.median(part) for part in np.array_split(memory, 4)]
    print(f"{options.jobs} jobs from {options.clients} clients in {seconds:.0f} s; killed: {dict(killed)}")
    print(
        f"beside them: {len(rows)} rows of batches, {deleted} deletions ({undeleted} undone), bad requests "
        f"{statuses}"
    )
    print(f"{lost} lost, {duplicated} duplicated, {len(wrong)} wrong", *wrong[:20])
    print(f"{retries[0]:.0f} jobs resumed, {retries[1]:.0f} calls repeated")
    print(f"median memory in each quarter: {', '.join(f'{each:.0f}' for each in quarters)} MB")
    sys.exit(
        bool(
            lost or duplicated or wrong or undeleted or 202 in statuses or quarters[3] > GROWTH * quarters[1]
        )
    )


if __name__ == "__main__":
    main()
