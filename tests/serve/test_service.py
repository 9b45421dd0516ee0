"""Starting and stopping `sayso serve`."""

import shutil
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from sayso import Client, JobFailed, Refused
from sayso_serve.background import find_free_port, service
from sayso_serve.config import Config
from sayso_serve.service import _check_resources
from sayso_serve.store import Store
from testkit.processes import LONG_PROMPT, dump_deterministic_fields, list_processes, wait_until
from testkit.servers import ScriptedServer


def read_startup_error(directory, config, *arguments):
    (directory / "config.yaml").write_text(config)
    command = [
        sys.executable,
        "-m",
        "sayso",
        "serve",
        "--config",
        "config.yaml",
        "--port",
        str(find_free_port()),
        *arguments,
    ]
    done = subprocess.run(command, cwd=directory, capture_output=True, text=True, timeout=180)
    assert done.returncode == 1
    return done.stderr


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ("models: {a: {kind: mock, kv_cahce: false}}", "kv_cahce: Extra inputs"),
        ("models: {a: {kind: transformers, model: ./no/such/folder}}", "cannot load ./no/such/folder"),
        ("models: {a: {kind: api, model: m, api_key_env: SAYSO_TEST_UNSET}}", "api_key_env: the variable"),
        ("store: sqlite:///no/such/folder/sayso.db\nmodels: {a: {kind: mock}}", "store: cannot open it"),
        ("models: {a: {kind: mock, cpus: 9999}}", "cpus: the replicas need 9999"),
    ],
)
def test_invalid_config_stops_startup_with_the_cause(tmp_path, config, cause):
    said = read_startup_error(tmp_path, config)
    assert cause in said
    assert "Traceback" not in said


def test_model_that_fails_to_load_stops_startup_with_the_cause(tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "bert", "architectures": ["BertForMaskedLM"]}')
    said = read_startup_error(tmp_path, "models: {a: {kind: transformers, model: .}}")
    assert said.splitlines()[-1].startswith(
        "Error: model: cannot load .: it is not a model that generates text"
    )


def test_taken_port_stops_startup(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "already in use" in read_startup_error(
            tmp_path, "models: {a: {kind: mock}}", "--port", str(taken.getsockname()[1])
        )


def test_public_address_without_keys_stops_startup(tmp_path):
    assert "keys: on 0.0.0.0 other machines" in read_startup_error(
        tmp_path, "models: {a: {kind: mock}}", "--host", "0.0.0.0"
    )
    assert not (tmp_path / "sayso.db").exists()


def test_jobs_and_a_waiting_client_outlive_the_whole_service_and_a_signal_stops_every_process(tmp_path):
    config, port = {"models": {"slow": {"kind": "mock", "delay": 0.02}}, "lease_seconds": 5}, find_free_port()
    with ThreadPoolExecutor() as threads:
        with service(config, tmp_path, port=port) as (url, process):
            client = Client(url)
            finished = client.submit("Hi there")
            result, job = finished.wait(), client.submit(LONG_PROMPT, budget=500)
            saved = next(event.done for event in job.events() if event.done > 32)
            waiting = threads.submit(job.wait)
            accepted = client.submit("Just in time")
            for each in list_processes(process.pid):
                with suppress(psutil.NoSuchProcess):
                    each.kill()
        during = threads.submit(client.explain, "While it was away")
        with service(config | {"models": {"slow": {"kind": "mock"}}}, tmp_path, port=port) as (url, process):
            assert finished.wait() == result
            assert saved <= job.status().done
            assert dump_deterministic_fields(waiting.result()) == dump_deterministic_fields(
                client.explain(LONG_PROMPT, budget=500)
            )
            assert waiting.result().usage.evaluations <= 500 + 32
            assert accepted.wait().exact
            assert during.result().exact
            assert len(list(client.jobs())) == 5
            children = list_processes(process.pid)[1:]
            process.send_signal(signal.SIGINT)
            assert process.wait(60) == 0
    assert all(child.status() == psutil.STATUS_ZOMBIE for child in psutil.wait_procs(children, timeout=30)[1])


def test_restart_keeps_every_job_truthful_and_no_stop_leaves_anything_behind(tmp_path):
    """SIGKILL, then SIGHUP. Between them a model is removed, and another's server goes away."""
    is_up = threading.Event()
    is_up.set()
    server = ScriptedServer(lambda _, __, count: count > 12 and not is_up.is_set() and (503, {}))
    remote = {"kind": "api", "model": "m", "base_url": server.url, "retries": 0, "concurrency": 1}
    models = {"remote": remote, "removed": {"kind": "mock", "delay": 3600}}
    config, port = {"models": models, "lease_seconds": 4, "explain": {"replicas": 1}}, find_free_port()
    with service(config, tmp_path, port=port) as (url, process):
        client = Client(url)
        orphan = client.submit("Hi", model="removed")
        is_up.clear()
        waiting = client.submit("a b c d e", model="remote")
        assert "503" in wait_until(lambda: waiting.status().error)
        children = list_processes(process.pid)[1:]
        [directory] = [child.cmdline()[-1] for child in children if "sayso_serve.reaper" in child.cmdline()]
        process.kill()
    wait_until(lambda: not Path(directory).exists())
    assert all(child.status() == psutil.STATUS_ZOMBIE for child in psutil.wait_procs(children, timeout=30)[1])

    del models["removed"]
    with (tmp_path / "log").open("w") as log, service(config, tmp_path, log, port=port) as (url, process):
        with pytest.raises(JobFailed, match="removed from the configuration"):
            orphan.wait(120)
        assert not waiting.status().ended
        is_up.set()
        assert waiting.wait(120).exact
        process.send_signal(signal.SIGHUP)
        assert process.wait(60) == 0
    server.shutdown()
    assert "stopping on SIGHUP" in (tmp_path / "log").read_text()
    backup = shutil.copy(tmp_path / "sayso.db", tmp_path / "backup.db")
    assert [job.state for job in Store(f"sqlite:///{backup}").list_jobs("", None, 10).jobs] == [
        "done",
        "failed",
    ]


def test_fractions_of_a_gpu_must_fit_on_single_cards(monkeypatch):
    monkeypatch.setitem(
        sys.modules, "sayso_serve.app", SimpleNamespace(get_gpus_per_replica=lambda config: config.gpus)
    )

    def check_replicas(*sizes):
        _check_resources(
            Config(models={str(i): {"kind": "mock", "gpus": size} for i, size in enumerate(sizes)}), 1, 2
        )

    check_replicas(0.4, 0.4, 0.6, 0.6)
    with pytest.raises(Refused, match="the replicas need 3, and this machine has 2"):
        check_replicas(0.6, 0.6, 0.6)
