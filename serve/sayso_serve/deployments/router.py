"""Chooses the replica for a call: one that holds its prefix, unless another has clearly less to do."""

import hashlib
import math
import time
from collections import Counter
from typing import Any

from cachetools import LRUCache
from ray.serve.request_router import PendingRequest, ReplicaID, RequestRouter, RunningReplica

#: A prefix cache miss is taken to cost as much as waiting for this many calls.
CACHE_MISS_COST = 1
#: The size of the LRU cache from prefixes to the replicas that hold them.
MAX_PREFIXES = 4096
#: Ray does not tell of a call that is cancelled between being routed and being sent.
UNSENT_SECONDS = 2


class PrefixRouter(RequestRouter):
    """A call's `session_id` stands for its prefix. Calls wait in the replicas, which serve them fairly."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._holders: LRUCache[str, set[ReplicaID]] = LRUCache(MAX_PREFIXES)
        self._calls: dict[str, tuple[ReplicaID, float]] = {}  # where each is, and until when it counts

    async def choose_replicas(
        self, candidate_replicas: list[RunningReplica], pending_request: PendingRequest | None = None
    ) -> list[list[RunningReplica]]:
        if not (pending_request and candidate_replicas):
            return [candidate_replicas]
        pending_request.routing_context.should_backoff = True
        call, prefix = pending_request.metadata.internal_request_id, pending_request.metadata.session_id or ""
        now = time.monotonic()
        self._calls = {
            other: entry for other, entry in self._calls.items() if other != call and entry[1] > now
        }
        load = Counter(replica for replica, _ in self._calls.values())
        holders = self._holders.pop(prefix, set()) & self.curr_replicas.keys()

        def compute_cost(replica: RunningReplica) -> tuple[int, bool, bytes]:
            name, is_miss = replica.replica_id, replica.replica_id not in holders
            # The hash makes every router send a new prefix to the same replica.
            return (
                load[name] + CACHE_MISS_COST * is_miss,
                is_miss,
                hashlib.sha256(f"{prefix} {name}".encode()).digest(),
            )

        best, *others = sorted(candidate_replicas, key=compute_cost)
        self._calls[call] = (best.replica_id, now + UNSENT_SECONDS)
        self._holders[prefix] = holders | {best.replica_id}
        # Only a router knows how many replicas share a node's cores.
        pending_request.kwargs["colocated_count"] = sum(
            each.node_id == best.node_id for each in candidate_replicas
        )
        return [[best], others]

    def on_request_routed(self, pending_request: PendingRequest, replica_id: ReplicaID, result: Any) -> None:
        if (call := pending_request.metadata.internal_request_id) in self._calls:
            self._calls[call] = (replica_id, math.inf)

    def on_request_completed(self, replica_id: ReplicaID, internal_request_id: str) -> None:
        self._calls.pop(internal_request_id, None)
