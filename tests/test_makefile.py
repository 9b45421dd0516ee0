"""How `make` finds its Python, with stand-ins for the interpreters and for pip."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from testkit import ROOT

VERSION = f"{sys.version_info.major}.{sys.version_info.minor}"
INTERPRETER = sys._base_executable


def write_script(path, body):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)


def find_python(directory):
    command = [shutil.which("sh"), ROOT / "tools/find-python", VERSION]
    environment = {"PATH": str(directory / "bin"), "HOME": str(directory)}
    return subprocess.run(command, env=environment, capture_output=True, text=True)


@pytest.mark.parametrize(
    "path", [f"bin/python{VERSION}", "bin/python", f".pyenv/versions/{VERSION}.2/bin/python"]
)
def test_interpreter_is_found_beside_a_broken_default(tmp_path, path):
    write_script(tmp_path / "bin/python3", "exit 127")
    write_script(tmp_path / path, f'exec {INTERPRETER} "$@"')
    assert Path(find_python(tmp_path).stdout.strip()).samefile(INTERPRETER)


def test_interpreter_is_installed_through_uv(tmp_path):
    marker = tmp_path / "installed"
    body = f'if [ "$2" = install ]; then : > {marker}; else [ -e {marker} ] && echo {INTERPRETER}; fi'
    write_script(tmp_path / "bin/uv", body)
    assert Path(find_python(tmp_path).stdout.strip()).samefile(INTERPRETER)
    assert marker.exists()


def test_missing_interpreter_is_reported_in_one_line(tmp_path):
    process = find_python(tmp_path)
    assert (process.returncode, process.stdout, len(process.stderr.splitlines())) == (1, "", 1)
    assert f"uv python install {VERSION}" in process.stderr


def test_environment_of_another_version_is_rebuilt_once(tmp_path):
    shutil.copytree(ROOT / "tools", tmp_path / "tools")
    for name in ("Makefile", "pyproject.toml"):
        shutil.copy(ROOT / name, tmp_path)
    write_script(tmp_path / ".venv/bin/python", "exit 1")
    for name in ("installed", "stale"):
        (tmp_path / ".venv" / name).touch()
    command = ["make", ".venv", f"VERSION={VERSION}", f"PYTHON={INTERPRETER}", "INSTALL=echo pip-install"]
    environment = {"PATH": os.environ["PATH"]}
    first, second = (subprocess.check_output(command, cwd=tmp_path, env=environment) for _ in range(2))
    assert (b"pip-install" in first, b"pip-install" in second) == (True, False)
    assert not (tmp_path / ".venv/stale").exists()
