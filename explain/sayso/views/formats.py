"""A result as a file, in the format that the file's name asks for."""

from collections.abc import Callable
from pathlib import Path

from sayso.errors import Refused
from sayso.files import open_atomically
from sayso.schema import ResultData
from sayso.views import html, plot, tables

FORMATS: dict[str, Callable[[ResultData], bytes]] = {
    ".json": lambda result: result.model_dump_json().encode() + b"\n",
    ".jsonl": lambda result: result.model_dump_json().encode() + b"\n",
    ".html": lambda result: html.render_page(result).encode(),
    ".csv": lambda result: (
        tables.encode_csv_header(tables.COLUMNS) + tables.encode_csv_rows(tables.build_rows(result))
    ),
    ".png": plot.render_png,
}


def get_format(path: Path) -> str:
    """Refuses a name that has no format, and a format whose library is missing."""
    suffix = path.suffix.lower()
    if suffix not in FORMATS:
        raise Refused(f"its name should end in one of {', '.join(FORMATS)}", field=str(path))
    if suffix == ".png":
        plot.check_installed()
    return suffix


def save_result(result: ResultData, path: Path) -> None:
    content = FORMATS[get_format(path)](result)
    with open_atomically(path) as file:
        file.write(content)
