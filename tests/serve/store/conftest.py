import pytest

from sayso_serve.store import Queue, Store
from sayso_serve.store.database import prepare_store
from testkit.postgres import start_postgres


@pytest.fixture(scope="package")
def server():
    with start_postgres() as server:
        yield server


@pytest.fixture(params=["sqlite", "postgresql"])
def empty(request, tmp_path):
    """The URL of a database without tables."""
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/sayso.db"
    return request.getfixturevalue("server").create_database()


@pytest.fixture
def store(empty):
    store = Store(prepare_store(empty))
    yield store
    store.database.engine.dispose()


@pytest.fixture
def queue(store):
    return Queue(store.database, lease_seconds=600)
