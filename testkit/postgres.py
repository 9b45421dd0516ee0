"""A real PostgreSQL, reached through a socket file alone."""

import os
import signal
import subprocess
import tempfile
import uuid
from contextlib import contextmanager
from pathlib import Path

import psycopg

from testkit import require_program
from testkit.processes import list_processes, wait_until


class Postgres:
    def __init__(self, directory):
        self._folder, self._process = directory, None
        self._programs = Path(require_program("initdb")).resolve().parent
        self._as = {"cwd": directory, "stdout": subprocess.DEVNULL}
        if os.geteuid() == 0:  # which PostgreSQL refuses to be
            os.chown(directory, 65534, 65534)
            self._as |= {"user": 65534, "group": 65534, "extra_groups": []}
        options = "-D data -U sayso -A trust -E UTF8 --no-locale --no-sync".split()
        subprocess.run([self._programs / "initdb", *options], check=True, **self._as)

    def start(self):
        command = [self._programs / "postgres", "-D", "data", "-h", "", "-k", self._folder, "-F"]
        self._process = subprocess.Popen(command, stderr=subprocess.DEVNULL, **self._as)
        ready = [self._programs / "pg_isready", "-q", "-h", self._folder, "-U", "sayso", "-d", "postgres"]
        wait_until(lambda: subprocess.run(ready).returncode == 0)

    def stop(self):
        self._process.send_signal(signal.SIGINT)
        self._process.wait()

    @contextmanager
    def freeze(self):
        frozen = list_processes(self._process.pid)
        for process in frozen:
            process.suspend()
        try:
            yield
        finally:
            for process in frozen:
                process.resume()

    def create_database(self):
        name = f"test_{uuid.uuid4().hex}"
        with psycopg.connect(host=self._folder, user="sayso", dbname="postgres", autocommit=True) as db:
            db.execute(f"CREATE DATABASE {name}")
        return f"postgresql://sayso@/{name}?host={self._folder}"


@contextmanager
def start_postgres():
    # Under /tmp, where another user can reach it and a socket's path is short enough.
    with tempfile.TemporaryDirectory(prefix="sayso-pg-", dir="/tmp") as directory:
        server = Postgres(directory)
        server.start()
        try:
            yield server
        finally:
            server.stop()
