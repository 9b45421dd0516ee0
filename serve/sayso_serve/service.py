"""`sayso serve`: check all that can be checked, start Ray, run the application, and stop on a signal."""

import errno
import logging
import signal
import socket
import sys
from contextlib import suppress
from pathlib import Path

from sayso.errors import Refused, SaysoError
from sayso_serve import backends, cluster
from sayso_serve.checkpoints import locate_checkpoint
from sayso_serve.config import ApiConfig, Config, TransformersConfig, load
from sayso_serve.keys import require_keys
from sayso_serve.store.database import close_store, is_sqlite, prepare_store

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def serve_until_stopped(
    config_file: Path | None, port: int, address: str | None, host: str = cluster.LOOPBACK
) -> None:
    config = load(config_file)
    require_keys(host, config.keys)
    if address is None:  # a cluster's nodes have their own ports, folders and variables
        _check_port(host, port)
        _check_models(config)
    elif address.startswith("ray://") and is_sqlite(config.store):
        raise Refused(
            "an SQLite file on this machine cannot serve a remote cluster; use PostgreSQL", field="store"
        )
    config.store = prepare_store(config.store)
    _stop_on_signals()
    try:
        with (
            suppress(KeyboardInterrupt),
            cluster.start_private_ray() if address is None else cluster.join_ray(address),
        ):
            _stop_on_signals()  # Ray has installed its own handler
            _run_application(config, host, port, embedded=address is None)
    finally:
        close_store(config.store)


def _run_application(config: Config, host: str, port: int, embedded: bool) -> None:
    import ray
    from ray import serve

    from sayso_serve import app
    from sayso_serve.deployments.startup_errors import pop_startup_error

    if embedded:
        _check_resources(config, ray.cluster_resources()["CPU"], ray.cluster_resources().get("GPU", 0))
    application = app.build_application(config)
    quiet = {"log_level": "ERROR", "enable_access_log": False}
    logging.getLogger("ray.serve").setLevel("WARNING")
    serve.start(http_options={"host": host, "port": port}, logging_config=quiet)
    require_keys(cluster.get_proxy_host(), config.keys)  # Serve may have been running already
    pop_startup_error()  # a joined cluster can hold one from an earlier run
    try:
        serve.run(application, name="sayso")
        url_host = f"[{host}]" if ":" in host else host
        print(f"sayso is ready at http://{url_host}:{port}", file=sys.stderr, flush=True)
        while True:
            signal.pause()
    except RuntimeError as error:
        raise pop_startup_error() or SaysoError(str(error)) from None
    finally:
        if not embedded:
            serve.delete("sayso")


def _stop_on_signals() -> None:
    def handle_signal(number: int, _: object) -> None:
        for each in _STOP_SIGNALS:  # a second signal must not interrupt the clean-up
            signal.signal(each, signal.SIG_IGN)
        with suppress(OSError):  # after SIGHUP the terminal is gone
            print(f"sayso is stopping on {signal.Signals(number).name}", file=sys.stderr, flush=True)
        raise KeyboardInterrupt

    for number in _STOP_SIGNALS:
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
            signal.signal(number, handle_signal)


def _check_port(host: str, port: int) -> None:
    try:
        socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET).close()
    except OSError as error:
        option = "--port" if error.errno in (errno.EADDRINUSE, errno.EACCES) else "--host"
        raise Refused(f"cannot listen on {host}, port {port}: {error.strerror}", field=option) from None


def _check_models(config: Config) -> None:
    for model in config.models.values():
        with backends.require_libraries(model):
            if isinstance(model, TransformersConfig):
                locate_checkpoint(model.model, model.revision)
            elif isinstance(model, ApiConfig):
                model.read_api_key()
    for role, auxiliary_model in config.get_auxiliary_models().items():
        if role in config.model_fields_set:
            locate_checkpoint(auxiliary_model.model)


def _check_resources(config: Config, cpus: float, gpus: float) -> None:
    """Ray would wait for ever for what this machine does not have."""
    from sayso_serve.app import get_gpus_per_replica

    deployments = [*config.models.values(), *config.get_auxiliary_models().values()]
    for field, available, demands in (
        ("cpus", cpus, [(each.cpus or 0, each.replicas.min) for each in deployments]),
        ("gpus", gpus, [(get_gpus_per_replica(each), each.replicas.min) for each in deployments]),
    ):
        # Those that scale to zero can take turns in what the others leave.
        required = sum(size * min_replicas for size, min_replicas in demands)
        required += max((size for size, min_replicas in demands if not min_replicas), default=0)
        if required > available + 1e-6:
            raise Refused(
                f"the replicas need {required:g} together, and this machine has {available:g}", field=field
            )
    sizes = [get_gpus_per_replica(each) for each in deployments for _ in range(each.replicas.min)]
    sizes.append(
        max((get_gpus_per_replica(each) for each in deployments if not each.replicas.min), default=0)
    )
    if (needed := _count_gpus(sizes)) > gpus:
        raise Refused(
            f"a fraction cannot span two GPUs, so the replicas need {needed}, and this machine has {gpus:g}",
            field="gpus",
        )


def _count_gpus(sizes: list[float]) -> int:
    """By first-fit decreasing."""
    free: list[float] = []
    for size in sorted((size for size in sizes if 0 < size < 1), reverse=True):
        index = next((index for index, free_share in enumerate(free) if free_share >= size - 1e-6), len(free))
        free[index : index + 1] = [(free[index] if index < len(free) else 1) - size]
    return len(free) + sum(int(size) for size in sizes)
