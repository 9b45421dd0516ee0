"""The `sayso` command.

Each command imports what it needs when it runs, which keeps the start short. `sayso_serve` is imported only
to start a service, to make a key or to run in-process.
"""

import gc
import io
import os
import sys

from sayso.cli import device, explain, jobs, serve
from sayso.cli.options import create_command_group, format_examples
from sayso.errors import SaysoError

app = create_command_group(
    "Which words of a conversation had a say in a language model's answer.",
    format_examples(
        'sayso explain "Can I still get a refund?"',
        "sayso explain --batch prompts.csv --out values.csv",
        "sayso serve     # then open http://127.0.0.1:8000",
    ),
)
app.command("explain", description="Explain a model's answer.", epilog=explain.EXPLAIN_EXAMPLES)(
    explain.run_request_command
)
app.command("plan", description="Show a request's players, prompt and cost.", epilog=explain.PLAN_EXAMPLES)(
    explain.run_request_command
)
app.command("serve", epilog=serve.SERVE_EXAMPLES)(serve.run_service)
app.command("key", epilog=serve.KEY_EXAMPLES)(serve.create_key)
app.add_typer(jobs.app, name="jobs")
app.add_typer(device.app, name="device")


def main() -> None:
    if sys.argv[1:2] != ["serve"]:
        # Two things slow a short command: pydantic's search of every package for plugins, and the
        # collector's passes over modules that are still being imported.
        os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")
        gc.set_threshold(100_000)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a pipe on Windows takes few scripts
    try:
        app()
    except (SaysoError, OSError) as error:
        from sayso.cli.output import print_notice

        print_notice(f"Error: {error}")
        sys.exit(1)
    finally:
        if "triton" not in sys.modules:  # at exit it would report each frozen object of its own as a leak
            gc.freeze()  # or the interpreter walks every imported object on its way out
