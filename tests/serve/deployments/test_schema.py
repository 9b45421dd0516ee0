"""schemathesis against the service's own OpenAPI document."""

import os
import subprocess
import sys

from sayso import Client

#: Generated requests would hardly ever name a model or a job that exists.
HOOKS = """
import os, schemathesis

@schemathesis.hook
def before_call(context, case, kwargs):
    if isinstance(case.body, dict) and "messages" in case.body:
        case.body["model"] = "mock"
    if case.method == "DELETE":  # it has seen the jobs' ids, and the test reads those jobs afterwards
        case.path_parameters["job"] = str(case.path_parameters["job"])[::-1]
    elif len(str(case.path_parameters.get("job", "x"))) % 2 == 0:
        case.path_parameters["job"] = os.environ["JOB"]
"""


def test_no_generated_request_gets_a_5xx(shared, tmp_path):
    client = Client(shared.url, shared.keys["fuzz"])
    job = client.submit("Hi there", model="mock")
    job.wait()
    (tmp_path / "hooks.py").write_text(HOOKS)
    options = "--checks not_a_server_error,response_schema_conformance,content_type_conformance --seed 0"
    options += " --suppress-health-check all --request-timeout 120 "
    options += os.environ.get("FUZZ", "--phases fuzzing --max-examples 15")  # set it for a longer search
    command = [
        sys.executable,
        "-m",
        "schemathesis.cli",
        "run",
        f"{shared.url}/openapi.json",
        *options.split(),
    ]
    command += ["--header", f"Authorization: Bearer {shared.keys['fuzz']}"]
    env = os.environ | {"SCHEMATHESIS_HOOKS": "hooks", "PYTHONPATH": str(tmp_path), "JOB": job.id}
    done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    jobs = [client.job(each.id) for each in client.jobs()]
    assert len(jobs) > 1
    for each in jobs:
        assert "internal error" not in ([*each.events()][-1].error or "")
