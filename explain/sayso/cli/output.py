"""What the commands print and write."""

import json
import sys
from pathlib import Path

from pydantic import BaseModel

from sayso.errors import Refused
from sayso.files import check_output_directory
from sayso.result import Result
from sayso.views.text import escape_control_codes


def print_notice(message: str) -> None:
    print(escape_control_codes(message), file=sys.stderr)


def dump_json_line(document: BaseModel, exclude: set[str] | None = None) -> str:
    """JSON that no terminal reads as a command and no console encoding rejects."""
    return json.dumps(document.model_dump(mode="json", exclude=exclude))


def check_output_path(path: Path, may_replace: bool, *inputs: Path | None) -> None:
    """Refuse, before the model is paid for anything, a file that could not or should not be written."""
    from sayso.views.formats import get_format

    get_format(path)
    check_output_directory(path)
    if path.exists() and any(each and each.exists() and path.samefile(each) for each in inputs):
        raise Refused("it is this command's input; choose another --out", field=str(path))
    if path.exists() and not may_replace:
        raise Refused("it exists; choose another --out, or add --overwrite", field=str(path))


def output_result(result: Result, out: Path | None, as_json: bool) -> None:
    """The file comes first, since a pipe may close early. The result is printed even if the file fails."""
    try:
        if out:
            result.save(out)
    finally:
        if as_json:
            print(dump_json_line(result))
        else:
            from rich.console import Console

            from sayso.views.terminal import show_result

            show_result(Console(), result)
    if out and not as_json:
        print_notice(f"Wrote {out}")
