"""A private Ray: it listens on loopback alone and contacts nothing outside.

By default a Ray head asks cloud metadata addresses, finds its own address by routing towards a public one,
and listens on every interface. Some of the remedies use Ray's private names, which is why its version is
bounded. Import this module, and enter `start_private_ray`, before anything imports Ray.
"""

import logging
import os
import secrets
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from sayso.errors import Refused

LOOPBACK = "127.0.0.1"

_SETTINGS = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on any system, this keeps the node on loopback
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "",
    "RAY_AUTH_MODE": "token",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    "RAY_SERVE_ENABLE_HA_PROXY": "0",  # it would listen on every interface
    "RAY_SERVE_PROXY_HEALTH_CHECK_PERIOD_S": "1",  # three misses replace a dead proxy
    "RAY_COLOR_PREFIX": "0",
    "RAY_DEDUP_LOGS": "0",  # it takes lines about different jobs for repeats
    "PYTHONWARNINGS": "ignore::DeprecationWarning",
    # On a CPU, Ray's housekeeping takes its time from the model's threads.
    "RAY_enable_metrics_collection": "0",
    "RAY_num_workers_soft_limit": "0",
    "RAY_SERVE_CONTROL_LOOP_INTERVAL_S": "0.5",
    "RAY_SERVE_METRICS_EXPORT_INTERVAL_MS": "10000",
}


@contextmanager
def start_private_ray() -> Iterator[None]:
    if "ray" in sys.modules:
        raise RuntimeError("Ray was imported too early to be kept private")
    os.environ.update(_SETTINGS, RAY_AUTH_TOKEN=secrets.token_hex(32))
    import ray
    from ray._private.node import Node

    # That process sends the metadata requests, even with the dashboard off.
    Node.start_api_server = lambda *args, **kwargs: None  # type: ignore[method-assign]
    # Under /tmp, as the paths of Ray's sockets must be short.
    directory = tempfile.mkdtemp(prefix="sayso-", dir="/tmp")
    reaper = [sys.executable, "-m", "sayso_serve.reaper", directory]
    # In a session of its own, where a terminal's signals do not reach it.
    with subprocess.Popen(reaper, stdin=subprocess.PIPE, start_new_session=True):
        try:
            ray.init(
                address="local",
                include_dashboard=False,
                logging_level=logging.WARNING,
                runtime_env={"worker_process_setup_hook": f"{__name__}.bind_to_loopback"},
                _temp_dir=directory,
            )
            yield
        finally:
            ray.shutdown()


def bind_to_loopback() -> None:
    """Runs first in each worker. A Serve replica's gRPC server would listen on every interface."""
    from ray._common import tls_utils

    add_port: Any = tls_utils.add_port_to_grpc_server

    def add_loopback_port(server: Any, address: str) -> Any:
        return add_port(server, f"{LOOPBACK}:{address.rpartition(':')[2]}")

    tls_utils.add_port_to_grpc_server = add_loopback_port


def get_proxy_host() -> str:
    """Where Serve listens for HTTP, whoever has started it."""
    from ray.serve.context import _get_global_client

    client: Any = _get_global_client()
    return str(client.http_config.host)


@contextmanager
def join_ray(address: str) -> Iterator[None]:
    if address in ("", "local"):
        raise Refused("leave it out to start a private Ray", field="--address")
    import ray

    try:
        ray.init(address=address, logging_level=logging.WARNING)
    except (ConnectionError, ValueError) as error:
        raise Refused(f"cannot join Ray at {address}: {error}", field="--address") from None
    try:
        yield
    finally:
        ray.shutdown()
