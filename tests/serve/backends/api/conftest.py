import pytest

from testkit.servers import ScriptedServer
from tests.support import create_test_backend


@pytest.fixture
def serve():
    servers = []

    def start_server(script=lambda *_: None, kind="api", owner=None, model="m", **settings):
        servers.append(server := ScriptedServer(script, owner))
        return server, create_test_backend(kind=kind, model=model, base_url=server.url, **settings)

    yield start_server
    for server in servers:
        server.shutdown()
        server.server_close()
