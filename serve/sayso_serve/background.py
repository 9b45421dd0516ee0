"""A service in a child process, for a script, a test or a benchmark."""

import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any, NamedTuple

import requests
import yaml

from sayso.errors import Unavailable
from sayso_serve.cluster import LOOPBACK


class RunningService(NamedTuple):
    url: str
    process: subprocess.Popen[bytes]


def find_free_port() -> int:
    with socket.create_server((LOOPBACK, 0)) as server:
        return int(server.getsockname()[1])


@contextmanager
def service(
    config: Mapping[str, Any],
    directory: Path,
    log: IO[Any] | int | None = None,
    env: Mapping[str, str] | None = None,
    port: int | None = None,
) -> Iterator[RunningService]:
    """Run `sayso serve` for the duration of a `with` block.

    Args:
        config: The configuration, as in its YAML file.
        directory: The working directory, which gets the configuration and, by default, the store.
        log: Where the service's output goes. By default, where this process's goes.
        env: The service's environment. By default, this process's.
        port: By default, a free one.

    Example:
        with service({"models": {"mock": {"kind": "mock"}}}, directory) as running:
            Client(running.url).explain("Name a red fruit")
    """
    (directory / "sayso.yaml").write_text(yaml.safe_dump(dict(config), sort_keys=False))
    port = port or find_free_port()
    command = [sys.executable, "-m", "sayso", "serve", "--config", "sayso.yaml", "--port", str(port)]
    with subprocess.Popen(command, cwd=directory, stdout=log, stderr=log, env=env) as process:
        try:
            url = f"http://{LOOPBACK}:{port}"
            wait_until_healthy(url + "/healthz", process)
            yield RunningService(url, process)
        finally:
            process.terminate()


def wait_until_healthy(url: str, process: subprocess.Popen[bytes]) -> None:
    while process.poll() is None:
        with suppress(requests.RequestException):
            if requests.get(url, timeout=10).ok:
                return
        time.sleep(0.2)
    raise Unavailable(f"the server for {url} stopped with status {process.returncode}")
