"""Several nodes and stock Ray commands. Those start Ray in its default way, so they get no network."""

import os
import subprocess
import sys

import pytest

from testkit import ROOT, require_program
from testkit.postgres import start_postgres


def test_cluster_of_two_nodes(tmp_path):
    unshare = [require_program("unshare"), "--net", *["--map-root-user"] * (os.geteuid() != 0)]
    if subprocess.run([*unshare, "true"], capture_output=True).returncode:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("a network namespace cannot be made here")
    with start_postgres() as server, (tmp_path / "log").open("w") as log:
        env = os.environ | {
            "STORE": server.create_database(),
            "OUTER_NETWORK": os.readlink("/proc/self/ns/net"),
        }
        inside = [sys.executable, "-m", "pytest", "--noconftest", "-x", "--disable-warnings"]
        inside += [
            "-p",
            "no:cacheprovider",
            "--basetemp",
            tmp_path / "inside",
            "tests/serve/deployments/two_nodes.py",
        ]
        done = subprocess.run([*unshare, *inside], cwd=ROOT, env=env, stdout=log, stderr=log)
    assert done.returncode == 0, (tmp_path / "log").read_text()[-20_000:]
