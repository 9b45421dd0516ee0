"""A wheel, installed outside the checkout, and a service that runs from it with one model and one key."""

import os
import subprocess
import sys
from types import SimpleNamespace

import pytest

from sayso_serve.background import service
from sayso_serve.config import Config
from sayso_serve.keys import generate_key
from testkit import ROOT
from tests.support.browser import browser, page  # noqa: F401


@pytest.fixture(scope="package")
def site(tmp_path_factory):
    """It holds sayso alone. The dependencies are this environment's."""
    directory = tmp_path_factory.mktemp("wheel")
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", directory], cwd=ROOT, check=True
    )
    install = ["install", "--no-deps", "--no-index", "--target", directory / "site", *directory.glob("*.whl")]
    subprocess.run([sys.executable, "-m", "pip", *install], check=True)
    return directory / "site"


@pytest.fixture(scope="package")
def installed(site, tmp_path_factory, checkpoints):
    secret, hashed = generate_key()
    model = {"kind": "transformers", "model": checkpoints("granite-speech"), "gpus": 0}
    directory, env = tmp_path_factory.mktemp("installed"), os.environ | {"PYTHONPATH": str(site)}
    aligner = {"model": Config().aligner.model, "replicas": 1}  # so that it loads beside the model
    config = {"models": {"tiny": model}, "keys": {"ada": hashed}, "aligner": aligner}
    with (directory / "log").open("w") as log, service(config, directory, log, env) as (url, _):
        yield SimpleNamespace(url=url, key=secret, env=env | {"SAYSO_URL": url, "SAYSO_API_KEY": secret})
