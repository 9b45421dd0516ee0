"""The client's retries, against a server that follows a script."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from sayso import Client, NotFound, Unavailable

JOB = {"id": "j", "state": "queued", "done": 0, "total": 2, "error": None, "model": "m", "created": 0}
ACCEPTED, GONE, NO_ROUTE = (202, json.dumps(JOB)), (404, '{"detail": "id: no such job"}'), (404, "Not found")
HANG_UP = None


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def send_scripted_response(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.keys.append(self.headers["Idempotency-Key"])
        self.close_connection = True
        if step := self.server.script.pop(0):
            status, body, *rest = step
            self.send_response(status)
            for name, value in {"Connection": "close", "Transfer-Encoding": "chunked", **dict(*rest)}.items():
                self.send_header(name, value)
            self.end_headers()
            end = "" if "Cut" in dict(*rest) else "0\r\n\r\n"
            self.wfile.write(f"{len(body):x}\r\n{body}\r\n{end}".encode())

    do_GET = do_POST = do_DELETE = send_scripted_response

    def log_message(self, *_):
        pass


@pytest.fixture
def server():
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.keys, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def test_submission_is_retried_with_one_idempotency_key(server):
    full = (429, '{"detail": "queue: full"}', {"Retry-After": "0"})
    server.script = [full, HANG_UP, NO_ROUTE, ACCEPTED, ACCEPTED]
    client = Client(server.url)
    assert [client.submit("Hi").id for _ in range(2)] == ["j", "j"]
    assert [server.keys.count(key) for key in server.keys] == [4, 4, 4, 4, 1]


def test_permanent_error_is_not_retried(server):
    server.script = [NO_ROUTE, (503, '{"detail": "model: its server is down"}'), GONE]
    client = Client(server.url)
    for error, cause in ((Unavailable, "answered 404"), (Unavailable, "is down"), (NotFound, "no such job")):
        with pytest.raises(error, match=cause):
            client.job("j").delete()


def test_deletion_whose_answer_was_lost_succeeds(server):
    server.script = [ACCEPTED, HANG_UP, GONE]
    Client(server.url).submit("Hi").delete()
    assert server.script == []


def test_broken_stream_gives_each_coalition_once(server):
    lines = [json.dumps({"mask": mask, "value": 0}) + "\n" for mask in ([0, 0], [0, 1], [1, 0])]
    server.script = [(200, "".join(lines[:2]) + '{"ma', {"Cut": "yes"}), (200, "".join(lines))]
    assert [row.mask for row in Client(server.url).job("j").coalitions()] == [[0, 0], [0, 1], [1, 0]]


def test_retry_limit_and_wait_timeout_both_expire(server):
    server.script = [ACCEPTED, *[HANG_UP] * 20]
    with pytest.raises(Unavailable, match="cannot reach"):
        Client(server.url, patience=0.2).submit("Hi").status()
    server.script = [ACCEPTED, *[HANG_UP] * 20]
    with pytest.raises(TimeoutError):
        Client(server.url).submit("Hi").wait(0.2)
