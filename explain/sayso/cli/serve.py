"""`sayso serve` and `sayso key`."""

import json
import sys
from typing import Annotated

import typer

from sayso.cli.options import ConfigFile, create_option, format_examples
from sayso.errors import SaysoError, require_extra

SERVE_EXAMPLES = format_examples(
    "sayso serve",
    "sayso serve --config configs/mock.yaml --port 8080",
    "sayso serve --config team.yaml --host 0.0.0.0     # needs keys",
)
KEY_EXAMPLES = format_examples("sayso key ada")


def run_service(
    config: ConfigFile = None,
    port: Annotated[int, create_option("n", "The port. By default 8000.", ge=1, le=65535)] = 8000,
    host: Annotated[
        str, create_option("ip", "By default 127.0.0.1. Beyond loopback it needs keys.")
    ] = "127.0.0.1",
    address: Annotated[str | None, create_option("address", "Join this Ray cluster, and start none.")] = None,
) -> None:
    """Run the service until SIGINT, SIGTERM or SIGHUP."""
    if sys.version_info >= (3, 15):
        raise SaysoError(
            "sayso serve needs Python 3.14, as Ray has no build for a later version: run "
            'pip install ".[serve]" on 3.14. The client and in-process runs work on this version'
        )
    with require_extra("serve", "sayso serve", "ray", "fastapi_offline", "prometheus_client", "alembic"):
        from sayso_serve.service import serve_until_stopped

        serve_until_stopped(config, port, address, host)


def create_key(
    name: Annotated[str, typer.Argument(description="Whose key it is.", show_default=False)],
) -> None:
    """Make an API key, and its entry for the configuration."""
    with require_extra("local", "sayso key"):
        from sayso.schema import parse
        from sayso_serve.config import Config
        from sayso_serve.keys import generate_key

    secret, hashed = generate_key()
    parse(Config, {"keys": {name: hashed}})
    print(f"Give this to {name}. It is stored nowhere, and cannot be shown again.\n")
    print(f"SAYSO_API_KEY={secret}\n")
    print("Add this to the service's configuration, and restart the service.\n")
    print(f'keys:\n  {json.dumps(name, ensure_ascii=False)}: "{hashed}"')
