"""One real service, shared by these tests."""

import os
from types import SimpleNamespace

import pytest
from huggingface_hub import snapshot_download

from sayso import Client
from sayso_serve.background import service
from sayso_serve.config import Config
from testkit import ENCODER, NLI, SMOL
from testkit.audio_reference import AUDIO_FAMILIES


@pytest.fixture(scope="package")
def running(tmp_path_factory, checkpoints):
    def local(model, **settings):
        return {"kind": "transformers", "model": model, "gpus": 0, **settings}

    models = {
        "smol": local(SMOL),
        "pair": local(checkpoints("llama"), replicas=2),
        "half": local(checkpoints("llama"), dtype="bfloat16"),
        "mock": {"kind": "mock"},
        "trio": {"kind": "mock", "replicas": 3, "delay": 0.001},
        "slow": {"kind": "mock", "delay": 0.02},
        "echo": {"kind": "mock_audio"},
        **{family: local(checkpoints(family)) for family in AUDIO_FAMILIES},
    }
    aligner = {"model": Config().aligner.model, "replicas": {"min": 0, "idle_seconds": 1}}
    config = {
        "models": models,
        "aligner": aligner,
        "encoder": {"model": ENCODER},
        "entailment": {"model": NLI, "replicas": {"min": 0, "idle_seconds": 10}},
    }
    # With its models at hand, the service has no reason to call anything outside.
    for name in (SMOL, ENCODER, NLI, aligner["model"]):
        snapshot_download(name, allow_patterns=["*.json", "*.txt", "model.safetensors"])
    offline = os.environ | {"HF_HUB_OFFLINE": "1"}
    directory = tmp_path_factory.mktemp("service")
    with (directory / "log").open("w") as log, service(config, directory, log, offline) as (url, process):
        yield SimpleNamespace(url=url, pid=process.pid, directory=directory)


@pytest.fixture
def client(running):
    with Client(running.url) as client:
        yield client
