"""Looking at a running service from outside."""

import re
import time
from contextlib import suppress

import psutil
import requests
from prometheus_client.parser import text_string_to_metric_families

LONG_PROMPT = "one two three four five six seven eight nine ten eleven twelve"


def wait_until(condition):
    deadline = time.monotonic() + 180
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.1)
    return value


def list_processes(pid):
    return [top := psutil.Process(pid), *top.children(recursive=True)]


def find_processes(pid, pattern):
    """Ray titles an actor's process with its class, and then with the method that it is running."""
    matches = []
    for process in list_processes(pid):
        with suppress(psutil.Error):
            matches += [process] * bool(re.match(rf"ray::{pattern}", " ".join(process.cmdline())))
    return matches


def find_replicas(pid, name):
    return find_processes(pid, rf"ServeReplica:\S*{name}\b")


def read_metric(url, key, name, **labels):
    """The sum of the samples with these labels."""
    text = requests.get(f"{url}/metrics", headers={"Authorization": f"Bearer {key}"}).text
    samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]
    values = [s.value for s in samples if s.name == name and labels.items() <= s.labels.items()]
    assert values, f"there is no {name} with {labels}"
    return sum(values)


def dump_deterministic_fields(result):
    """All of a result that must not depend on how its job went."""
    return result.model_dump(exclude={"usage"})
