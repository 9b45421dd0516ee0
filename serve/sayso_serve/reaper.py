"""Removes what a private Ray leaves behind, also when `sayso serve` is killed outright.

`python -m sayso_serve.reaper DIRECTORY` waits until its standard input closes, as it does when its parent
ends.
"""

import os
import shutil
import sys
from contextlib import suppress

import psutil


def is_member(process: psutil.Process, directory: str) -> bool:
    """Daemons name the unique directory on their command lines. Agents and workers have their logs in it."""
    arguments = process.cmdline()
    if arguments and arguments[0].startswith("ray::"):
        return any(file.path.startswith(os.path.realpath(directory) + "/") for file in process.open_files())
    return any(each.startswith("--") and f"={directory}/session_" in each for each in arguments)


def remove_cluster(directory: str) -> None:
    processes = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if is_member(process, directory):
                processes.append(process)
                process.kill()
    psutil.wait_procs(processes, timeout=2)
    shutil.rmtree(directory, ignore_errors=True)


if __name__ == "__main__":
    sys.stdin.read()
    remove_cluster(sys.argv[1])
