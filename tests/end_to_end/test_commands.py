"""The commands and the calls that work on many jobs, through the service."""

import json
import signal
import subprocess
import sys
import threading

import pytest
from typer.testing import CliRunner

from sayso import NotFound, Result
from sayso.cli import app
from testkit.processes import LONG_PROMPT, wait_until


def find_jobs(client, word):
    return [job for job in client.jobs() if word in job.preview]


def test_jobs_are_listed_shown_cancelled_and_deleted(client, tmp_path):
    def jobs(*arguments):
        return CliRunner().invoke(app, ["jobs", *arguments, "--url", client.url], catch_exceptions=False)

    result = (done := client.submit("red \x1b[2J", model="echo")).wait()
    slow = client.submit(LONG_PROMPT, model="slow", budget=4000)
    listed = jobs("list", "--limit", "2").stdout
    assert [line.split()[0] for line in listed.splitlines()] == ["ID", slow.id, done.id]
    assert "\x1b" not in listed
    assert jobs("cancel", slow.id).stdout == f"{slow.id} cancelled\n"
    assert json.loads(jobs("show", slow.id, "--json").stdout)["state"] == "cancelled"
    assert "Answer: red" in jobs("show", done.id, "--out", str(tmp_path / "r.json")).stdout
    assert Result.load(tmp_path / "r.json") == result
    assert jobs("delete", "unknown", done.id).exit_code == 1
    with pytest.raises(NotFound):
        done.status()


def test_killed_batch_resumes_without_a_second_job_for_any_row(client, tmp_path):
    (tmp_path / "p.csv").write_text("prompt\n" + "".join(f"okapi{row} a b c\n" for row in range(6)))
    light = "import sys; sys.modules.update(numpy=None, sayso_serve=None); from sayso.cli import main; main()"
    options = ["--url", client.url, "--model", "slow", "--concurrency", "2", "--out", "all.csv"]
    command = [sys.executable, "-c", light, "explain", "--batch", "p.csv", *options]
    with subprocess.Popen(command, cwd=tmp_path) as first:
        wait_until(lambda: len(find_jobs(client, "okapi")) > 2)
        first.kill()
    assert "okapi" in (tmp_path / "all.csv").read_text()
    subprocess.run(command, cwd=tmp_path, check=True)
    entries = map(json.loads, (tmp_path / "all.results.jsonl").read_text().splitlines())
    assert [entry["result"]["players"][0]["text"] for entry in entries] == [f"okapi{n}" for n in range(6)]
    assert len(find_jobs(client, "okapi")) == 6


def test_row_whose_job_was_cancelled_is_completed_by_the_next_run(client, tmp_path):
    (path := tmp_path / "p.csv").write_text("prompt\nibex a b c d e\n")
    command = ["explain", "--batch", str(path), "--url", client.url, "--model", "slow"]
    threading.Thread(
        target=lambda: client.job(wait_until(lambda: find_jobs(client, "ibex"))[0].id).cancel()
    ).start()
    assert [CliRunner().invoke(app, command).exit_code for _ in range(2)] == [1, 0]


def test_interrupt_cancels_the_jobs_of_explain_many(client):
    def interrupt():
        wait_until(lambda: len(find_jobs(client, "gnus")) == 2)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    threading.Thread(target=interrupt).start()
    with pytest.raises(KeyboardInterrupt):
        client.explain_many([f"gnus {LONG_PROMPT}"] * 5, concurrency=2, model="slow", budget=4000)
    signal.signal(signal.SIGINT, before)
    wait_until(lambda: all(job.ended for job in find_jobs(client, "gnus")))
    assert [job.state for job in find_jobs(client, "gnus")] == ["cancelled"] * 2


def test_deleted_results_are_computed_anew_and_a_failing_row_is_submitted_once(client, tmp_path):
    (path := tmp_path / "p.csv").write_text("prompt\nzebu a\n")
    command = ["explain", "--batch", str(path), "--url", client.url, "--model", "mock"]
    for options in ([], ["--overwrite"], []):
        assert CliRunner().invoke(app, command + options).exit_code == 0
        (tmp_path / "p.results.jsonl").unlink()
    assert len(find_jobs(client, "zebu")) == 3
    path.write_text("prompt\nyaks\n")
    failing = [*command[:-1], "echo", "--value", "entailment", "--answer", "long " * 2000]
    for job_count in (1, 2):
        assert CliRunner().invoke(app, failing).exit_code == 1
        assert len(find_jobs(client, "yaks")) == job_count
