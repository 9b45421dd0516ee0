"""Run by test_nodes.py, in order, inside a network namespace that has only loopback."""

import fcntl
import os
import secrets
import socket
import struct
import subprocess
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml

from sayso import Client
from sayso_serve import cluster
from sayso_serve.background import wait_until_healthy
from sayso_serve.keys import generate_key
from testkit import ROOT
from testkit.processes import LONG_PROMPT, dump_deterministic_fields, wait_until
from tests.support import create_test_backend, explain

assert os.environ["OUTER_NETWORK"] != os.readlink("/proc/self/ns/net")
os.environ.update(cluster._SETTINGS, RAY_AUTH_TOKEN=secrets.token_hex(32))

URL = "http://127.0.0.1:8000"
KEY, HASH = generate_key()
NODE = {"num_cpus": 1, "num_gpus": 4, "object_store_memory": 100 * 2**20}
MODELS = {
    "wide": {"kind": "mock", "gpus": 2},
    "each": {"kind": "mock", "gpus": 1, "replicas": 3, "delay": 0.02},
    "halves": {"kind": "mock", "gpus": 0.5, "replicas": 2},
}


@pytest.fixture(scope="module")
def nodes():
    with socket.socket() as any_socket:  # SIOCSIFFLAGS with IFF_UP, as `ip link set lo up` does
        fcntl.ioctl(any_socket, 0x8914, struct.pack("16sH22x", b"lo", 1))
    import ray
    from ray.cluster_utils import Cluster

    with tempfile.TemporaryDirectory(prefix="sayso-", dir="/tmp", ignore_cleanup_errors=True) as directory:
        os.environ["RAY_TMPDIR"] = directory
        nodes = Cluster()
        try:
            soon = {"health_check_period_ms": 1000, "health_check_failure_threshold": 3}
            nodes.add_node(**NODE, include_dashboard=False, _system_config=soon)
            worker = nodes.add_node(**NODE)
            ray.init(address=nodes.address)
            yield SimpleNamespace(all=nodes, worker=worker, address=nodes.address)
        finally:
            ray.shutdown()
            nodes.shutdown()


def serve_run(nodes, directory, **args):
    """The example Serve config file, with other arguments."""
    file = yaml.safe_load((ROOT / "configs/cluster/serve.yaml").read_text())
    file["applications"][0]["args"] |= {"store": os.environ["STORE"], "ingress": {"replicas": 1}, **args}
    (directory / "serve.yaml").write_text(yaml.safe_dump(file, sort_keys=False))
    serve = Path(sys.executable).with_name("serve")
    subprocess.run(
        [serve, "run", "--non-blocking", "--address", nodes.address, directory / "serve.yaml"], check=True
    )


def sayso_serve(nodes, directory, **config):
    (directory / "sayso.yaml").write_text(yaml.safe_dump({"models": {"mock": {"kind": "mock"}}, **config}))
    command = [sys.executable, "-m", "sayso", "serve", "--config", "sayso.yaml", "--address", nodes.address]
    return subprocess.Popen(command, cwd=directory, stderr=subprocess.PIPE, text=True)


def application():
    import ray
    from ray.serve.context import _get_global_client

    details = ray.get(_get_global_client()._controller.get_serve_instance_details.remote())
    return details["applications"]["sayso"]


def test_examples_are_serve_config_files_that_build(nodes):
    from ray import serve
    from ray._common.utils import import_attr
    from ray.serve.schema import ServeDeploySchema

    manifest = yaml.safe_load((ROOT / "configs/cluster/rayservice.yaml").read_text())
    files = [(ROOT / "configs/cluster/serve.yaml").read_text(), manifest["spec"]["serveConfigV2"]]
    for file in files:
        (app,) = ServeDeploySchema.model_validate(yaml.safe_load(file)).applications
        for args in [app.args, *(yaml.safe_load(path.read_text()) for path in ROOT.glob("configs/*.yaml"))]:
            built = import_attr(app.import_path)(args | {"store": os.environ["STORE"]})
            assert isinstance(built, serve.Application)


def test_sqlite_is_refused(nodes, tmp_path):
    assert "one SQLite file cannot serve" in sayso_serve(nodes, tmp_path).communicate()[1]


def test_public_address_without_keys_is_refused(nodes, tmp_path):
    serve_run(nodes, tmp_path, keys={}, models={"asleep": {"kind": "mock", "replicas": {"min": 0}}})
    wait_until(lambda: "other machines can reach the service" in str(application()))
    assert application()["status"] != "RUNNING"


def test_replicas_are_placed_on_the_gpus_of_both_nodes(nodes, tmp_path):
    import ray

    serve_run(nodes, tmp_path, keys={"ann": HASH}, models=MODELS, lease_seconds=5)
    wait_until(lambda: application()["status"] == "RUNNING")
    models = [each for name, each in application()["deployments"].items() if name.startswith("model-")]
    assert [len(model["replicas"]) for model in models] == [1, 3, 2]
    assert len({replica["node_id"] for model in models for replica in model["replicas"]}) == 2
    wait_until(lambda: ray.available_resources()["GPU"] == 8 - (2 + 3 + 1))
    for name in MODELS:
        assert Client(URL, KEY).explain("Hi", model=name).exact


def test_job_outlives_a_node(nodes):
    deployments = application()["deployments"].items()
    lost = [
        name for name, each in deployments for r in each["replicas"] if r["node_id"] == nodes.worker.node_id
    ]
    assert any(name.endswith(("each", "explain")) for name in lost)
    job = Client(URL, KEY).submit(LONG_PROMPT, model="each", budget=800)
    next(event for event in job.events() if event.done > 32)
    nodes.all.remove_node(nodes.worker, allow_graceful=False)
    nodes.all.add_node(**NODE, wait=False)
    assert dump_deterministic_fields(job.wait()) == dump_deterministic_fields(
        explain(create_test_backend(kind="mock"), LONG_PROMPT, budget=800)
    )


def test_sayso_serve_joins_the_cluster_and_finds_its_jobs(nodes, tmp_path):
    from ray import serve

    serve.delete("sayso")
    with sayso_serve(nodes, tmp_path, store=os.environ["STORE"], keys={"ann": HASH}) as process:
        try:
            wait_until_healthy(URL + "/healthz", process)
            client = Client(URL, KEY)
            assert [job.state for job in client.jobs()] == ["done"] * 4
            assert client.explain("Hi there").exact
        finally:
            process.terminate()
            process.communicate()
    assert (process.returncode, serve.status().applications) == (0, {})
