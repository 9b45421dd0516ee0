"""What the commands share: options, and the form of their help."""

from pathlib import Path
from typing import Annotated, Any

import typer


def create_option(metavar: str, text: str, **settings: Any) -> Any:
    return typer.Option(metavar=f"<{metavar}>", description=text, show_default=False, **settings)


def create_flag(name: str, text: str) -> Any:
    return typer.Option(name, description=text)


ConfigFile = Annotated[Path | None, create_option("file", "A YAML configuration.")]
Out = Annotated[Path | None, create_option("file", "Write to a .json, .jsonl, .csv, .html or .png file.")]
Overwrite = Annotated[bool, create_flag("--overwrite", "Let --out replace a file.")]
AsJson = Annotated[bool, create_flag("--json", "Print JSON, and nothing else.")]


def create_command_group(text: str, epilog: str) -> typer.Typer:
    return typer.Typer(
        description=text,
        epilog=epilog,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    )


def format_examples(*commands: str) -> str:
    return "\n  ".join(["\b\nExamples:", *commands])  # \b keeps the lines as they are
