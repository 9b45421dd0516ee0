"""Prometheus metrics. They come from the store, so every ingress gives the same, across restarts."""

import time
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from sayso_serve.store import Store
from sayso_serve.store.totals import Backlog, read_backlog, read_counters

#: Each metric's help, and its name in the store.
_COUNTERS = {
    "sayso_jobs_done": ("Jobs that ended with a result", "done"),
    "sayso_jobs_failed": ("Jobs that failed", "failed"),
    "sayso_jobs_cancelled": ("Jobs that were cancelled or deleted before their end", "cancelled"),
    "sayso_coalitions": ("Coalitions scored and saved", "coalitions"),
    "sayso_tokens_computed": ("Tokens that went through the model", "tokens_computed"),
    "sayso_tokens_reused": ("Tokens that came from the prefix cache", "tokens_reused"),
    "sayso_job_retries": ("Times that an interrupted job was resumed", "job_retries"),
    "sayso_call_retries": ("Calls that lost their replica and were repeated", "call_retries"),
}


@dataclass(eq=False)
class Metrics(Collector):
    store: Store
    models: Collection[str]
    replicas: Mapping[str, int]

    def collect(self) -> Iterator[Metric]:
        yield from self._collect_queue_metrics()
        counted = read_counters(self.store.database)
        for name, (help_text, stored) in _COUNTERS.items():
            counter = CounterMetricFamily(name, help_text, labels=["model"])
            for model in self.models:
                counter.add_metric([model], counted.get((model, stored), 0))
            yield counter
        replicas = GaugeMetricFamily("sayso_replicas", "Replicas that are running", labels=["deployment"])
        for deployment, count in self.replicas.items():
            replicas.add_metric([deployment], count)
        yield replicas

    def _collect_queue_metrics(self) -> list[Metric]:
        labels, backlog, now = ["model", "state"], read_backlog(self.store.database), time.time()
        jobs = GaugeMetricFamily("sayso_queue_jobs", "Unfinished jobs", labels=labels)
        remaining = GaugeMetricFamily("sayso_queue_coalitions", "Their coalitions still to do", labels=labels)
        age = GaugeMetricFamily("sayso_queue_oldest_seconds", "The age of the oldest of them", labels=labels)
        for model in self.models:
            for state in ("queued", "running"):
                totals = backlog.get((model, state), Backlog(0, 0, now))
                jobs.add_metric([model, state], totals.jobs)
                remaining.add_metric([model, state], totals.coalitions)
                age.add_metric([model, state], now - totals.oldest)
        return [jobs, remaining, age]
