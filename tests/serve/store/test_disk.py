"""An SQLite store on a real file system that fills up."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from sayso import Request
from sayso_serve.store import Store, StoreFull
from sayso_serve.store.database import prepare_store
from testkit import ROOT, require_program


def fill_and_free(directory):
    url = prepare_store(f"sqlite:///{directory}/sayso.db")
    store, jobs, request = Store(url), [], Request(messages="word " * 150_000, model="m")

    def fill_store():
        while True:
            jobs.append(store.create_job(request, 4, "").id)

    def fill_disk():
        with (Path(directory) / "other").open("ab", buffering=0) as file:
            while True:
                file.write(bytes(4096))

    for _ in range(3):
        with pytest.raises(StoreFull, match="disk is full"):
            fill_store()
        with pytest.raises(OSError, match="No space"):
            fill_disk()
        with pytest.raises(StoreFull):
            store.ping()
        assert store.get_job(jobs[0], "").state == "queued"
        for _ in range(3):
            store.delete(jobs.pop(0), "")
        store.ping()
        jobs.append(store.create_job(request, 4, "").id)
    assert len(Store(prepare_store(url)).list_jobs("", None, 100).jobs) == len(jobs)


def test_full_disk_is_named_and_deleting_frees_room(tmp_path):
    namespace = [require_program("unshare"), "--mount", "--map-root-user"]
    if subprocess.run([*namespace, "true"]).returncode:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("a mount namespace cannot be created")
    code = f"from tests.serve.store.test_disk import fill_and_free; fill_and_free({str(tmp_path)!r})"
    script = 'mount -t tmpfs -o size=40m tmpfs "$0" && exec "$@"'
    subprocess.run(
        [*namespace, "sh", "-c", script, tmp_path, sys.executable, "-c", code], cwd=ROOT, check=True
    )
