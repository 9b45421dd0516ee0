"""`sayso device`: how a configured model runs on this machine."""

from typing import Annotated

from sayso.cli.options import ConfigFile, create_command_group, create_option, format_examples
from sayso.errors import require_extra

_EXAMPLES = format_examples("sayso device check", "sayso device check --config team.yaml --model llama")

app = create_command_group("Check how a model runs on this machine's device.", _EXAMPLES)


@app.command("check", epilog=_EXAMPLES)
def check_device(
    config: ConfigFile = None,
    model: Annotated[str | None, create_option("name", "One of the configuration's models.")] = None,
) -> None:
    """Load a model, compare each fast path with the plain one, time it, and print a report."""
    from sayso.views.text import escape_control_codes

    with require_extra("local", "sayso device check", "torch", "transformers", "accelerate", "psutil"):
        from sayso_serve.config import load
        from sayso_serve.device_check import iterate_report_lines

        for line in iterate_report_lines(load(config), model):
            print(escape_control_codes(line), flush=True)
