"""One real service with keys, whose parts these tests kill and scale."""

import os
from types import SimpleNamespace

import pytest

from sayso import Client
from sayso_serve.background import service
from sayso_serve.keys import generate_key
from testkit.processes import read_metric


@pytest.fixture(scope="package")
def shared(tmp_path_factory, checkpoints):
    keys = {name: generate_key() for name in ("ann", "bob", "full", "fuzz")}
    quick = {"busy_seconds": 0.5, "idle_seconds": 2}
    config = {
        "keys": {name: hashed for name, (_, hashed) in keys.items()},
        "lease_seconds": 10,
        "limits": {"body_size": "1MiB", "players": 50, "budget": 4096, "queued_jobs": 24},
        "explain": {"replicas": {"min": 1, "max": 2, **quick}},
        "entailment": None,
        "models": {
            "mock": {"kind": "mock"},
            "slow": {"kind": "mock", "delay": 0.01, "crash_on": "poison"},
            "elastic": {"kind": "mock", "delay": 0.05, "replicas": {"min": 0, "max": 3, **quick}},
            "stuck": {"kind": "mock", "delay": 3600, "replicas": {"min": 0}},
            "tiny": {"kind": "transformers", "model": checkpoints("llama"), "gpus": 0},
            "asleep": {
                "kind": "transformers",
                "model": checkpoints("llama"),
                "gpus": 0,
                "replicas": {"min": 0, **quick},
            },
        },
    }
    directory, offline = tmp_path_factory.mktemp("shared"), os.environ | {"HF_HUB_OFFLINE": "1"}
    with (directory / "log").open("w") as log, service(config, directory, log, offline) as (url, process):
        secrets = {name: secret for name, (secret, _) in keys.items()}
        yield SimpleNamespace(
            url=url,
            pid=process.pid,
            directory=directory,
            keys=secrets,
            metric=lambda name, **labels: read_metric(url, secrets["ann"], name, **labels),
        )


@pytest.fixture
def ann(shared):
    with Client(shared.url, shared.keys["ann"]) as client:
        yield client


@pytest.fixture
def bob(shared):
    with Client(shared.url, shared.keys["bob"]) as client:
        yield client
