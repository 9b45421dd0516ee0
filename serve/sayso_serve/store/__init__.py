"""Jobs and their coalitions in SQL. The store is also the queue."""

from sayso_serve.store.database import StoreDown, StoreFull
from sayso_serve.store.queue import Claim, Queue, Superseded
from sayso_serve.store.recorder import StoreRecorder, read_coalitions, read_document, read_request, read_setup
from sayso_serve.store.store import IdempotencyKey, Store

__all__ = [
    "Claim",
    "IdempotencyKey",
    "Queue",
    "Store",
    "StoreDown",
    "StoreFull",
    "StoreRecorder",
    "Superseded",
    "read_coalitions",
    "read_document",
    "read_request",
    "read_setup",
]
