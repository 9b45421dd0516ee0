"""From a configuration to a Ray Serve application."""

import re
from typing import Any

import ray
from ray import serve
from ray.serve import Application

from sayso.errors import Refused
from sayso.schema import parse
from sayso_serve.config import Config, DeploymentConfig, Replicas
from sayso_serve.deployments.explain import Explain
from sayso_serve.deployments.ingress import Ingress
from sayso_serve.deployments.replica import AuxiliaryReplica, ModelReplica
from sayso_serve.store import Store
from sayso_serve.store.database import is_sqlite, prepare_store

#: The calls that one replica should have, running or waiting. No backend's window is smaller, so one large
#: job asks for every replica that there can be.
CALLS_PER_REPLICA = 2
JOBS_PER_EXPLAIN_REPLICA = 16

_DEPLOYMENT_OPTIONS: dict[str, Any] = {
    "max_ongoing_requests": 10_000,  # replicas queue work themselves, and an open event stream is a request
    "health_check_period_s": 2,  # which is how soon a dead replica is replaced
    "graceful_shutdown_wait_loop_s": 0.2,
    "logging_config": {"log_level": "WARNING", "enable_access_log": False},
}

#: glibc otherwise returns each pass's tensors to the system, and faults them in again for the next.
_MALLOC_SETTINGS = {
    "MALLOC_ARENA_MAX": "1",
    "MALLOC_MMAP_THRESHOLD_": str(2**30),
    "MALLOC_TRIM_THRESHOLD_": str(2**30),
}


def build(args: dict[str, Any]) -> Application:
    """The builder for a Serve config file, whose `args` are sayso's configuration."""
    return build_application(parse(Config, args, "args"))


def build_application(config: Config) -> Application:
    cpu_only_options: dict[str, Any] = {
        **_DEPLOYMENT_OPTIONS,
        "graceful_shutdown_timeout_s": 1,  # a job that is cut off resumes from its saved chunks
        "max_constructor_retry_count": 3,
        "ray_actor_options": {
            "num_cpus": 0,
            "runtime_env": {"env_vars": {"OMP_NUM_THREADS": "1", "MALLOC_ARENA_MAX": "2"}},
            **_pin_to_store_node(config.store),
        },
    }
    config = config.model_copy(update={"store": prepare_store(config.store)})
    if config.keyless_jobs_go_to:
        Store(config.store).assign_keyless_jobs(config.keyless_jobs_go_to)
    models = {
        name: _create_deployment(
            ModelReplica, f"model-{index}-{re.sub(r'[^A-Za-z0-9]+', '-', name)}", model
        ).bind(model)
        for index, (name, model) in enumerate(config.models.items())
    }
    auxiliary_models = {
        role: _create_deployment(AuxiliaryReplica, role, auxiliary_model).bind(role, auxiliary_model)
        for role, auxiliary_model in config.get_auxiliary_models().items()
    }
    scale = _build_scaling_options(config.explain.replicas, JOBS_PER_EXPLAIN_REPLICA)
    explain = serve.deployment(Explain, name="explain", **scale, **cpu_only_options).bind(
        config, models, auxiliary_models
    )
    ingress = serve.deployment(
        Ingress, name="ingress", num_replicas=config.ingress.replicas, **cpu_only_options
    )
    bound: Application = ingress.bind(config, explain, models, auxiliary_models)
    return bound


def get_gpus_per_replica(deployed: DeploymentConfig) -> float:
    return float(ray.cluster_resources().get("GPU", 0) > 0) if deployed.gpus is None else deployed.gpus


def _pin_to_store_node(url: str) -> dict[str, Any]:
    """Keeps the replicas that open an SQLite file on this node, whichever nodes join later."""
    if not is_sqlite(url):
        return {}
    if sum(node["Alive"] for node in ray.nodes()) > 1:
        raise Refused(
            "one SQLite file cannot serve a cluster of several nodes; use PostgreSQL", field="store"
        )
    return {"label_selector": {"ray.io/node-id": ray.get_runtime_context().get_node_id()}}


def _create_deployment(replica: type, name: str, deployed: DeploymentConfig) -> Any:
    return serve.deployment(
        replica,
        name=name,
        ray_actor_options={
            "num_cpus": deployed.cpus or 0,
            "num_gpus": get_gpus_per_replica(deployed),
            "runtime_env": {"env_vars": _MALLOC_SETTINGS},
        },
        request_router_config={"request_router_class": "sayso_serve.deployments.router:PrefixRouter"},
        graceful_shutdown_timeout_s=30,  # for its last chunks
        # A wrong model should stop the start at once. One that is woken later deserves another try.
        max_constructor_retry_count=1 if deployed.replicas.min else 3,
        **_build_scaling_options(deployed.replicas, CALLS_PER_REPLICA),
        **_DEPLOYMENT_OPTIONS,
    )


def _build_scaling_options(replicas: Replicas, target: int) -> dict[str, Any]:
    if replicas.min == replicas.max:
        return {"num_replicas": replicas.max}
    return {
        "autoscaling_config": {
            "min_replicas": replicas.min,
            "max_replicas": replicas.max,
            "target_ongoing_requests": target,
            "metrics_interval_s": 1,
            "look_back_period_s": max(2, replicas.busy_seconds),
            "upscale_delay_s": replicas.busy_seconds,
            "downscale_delay_s": replicas.idle_seconds,
        }
    }
