"""A result as a table: CSV, a pandas frame, or SHAP's explanation."""

import codecs
import csv
import io
from collections.abc import Iterable, Sequence
from importlib import import_module
from typing import TYPE_CHECKING, Any

from sayso.errors import Refused, SaysoError
from sayso.schema import ResultData
from sayso.views.text import escape_control_codes, format_label

if TYPE_CHECKING:
    from pandas import DataFrame

COLUMNS = (
    "player",
    "text",
    "value",
    "low",
    "high",
    "rank",
    "name",
    "kind",
    "role",
    "message",
    "start",
    "end",
)

Cell = str | int | float | None


def build_rows(result: ResultData) -> list[list[Cell]]:
    ranks = {player: rank for rank, player in enumerate(result.ranking(), 1)}
    table: list[list[Cell]] = []
    for i, player in enumerate(result.players):
        role = result.roles[player.message] if result.roles else None
        numbers = (result.values[i], result.low[i], result.high[i], ranks[i])
        location = (player.kind, role, player.message, player.start, player.end)
        table.append([i, player.text, *numbers, player.name, *location])
    return table


def encode_csv_header(columns: Sequence[str]) -> bytes:
    return codecs.BOM_UTF8 + encode_csv_rows([columns])  # without the mark, Excel misreads all but ASCII


def encode_csv_rows(table: Iterable[Sequence[Cell]]) -> bytes:
    text = io.StringIO()
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerows([_escape_cell(cell) if isinstance(cell, str) else cell for cell in row] for row in table)
    return text.getvalue().encode(errors="backslashreplace")


def _escape_cell(cell: str) -> str:
    """After an apostrophe, a spreadsheet takes no formula for one."""
    cell = escape_control_codes(cell)
    return "'" + cell if cell.lstrip().startswith(tuple("=+-@＝＋－＠")) else cell


def to_pandas(result: ResultData) -> "DataFrame":
    frame: DataFrame = (
        _import_optional("pandas").DataFrame(build_rows(result), columns=COLUMNS).set_index("player")
    )
    return frame


def to_shap(result: ResultData, by_token: bool) -> Any:
    if by_token and not (result.token_values and result.token_base_values):
        raise Refused(
            "this result lacks values by token; run or reanalyze it with answer_logprob", field="by_token"
        )
    shap, numpy = _import_optional("shap"), _import_optional("numpy")
    # SHAP's text plot joins `data` as it is, and its other plots take `$` in a name for a formula.
    names = [escape_control_codes(format_label(player)) for player in result.players]
    shared = {
        "data": numpy.array([name + " " for name in names], object),
        "display_data": numpy.array([f"#{i + 1}" for i in range(len(names))], object),
        "feature_names": [name.replace("$", r"\$") for name in names],
    }
    if by_token:
        values, bases = numpy.array(result.token_values).T, numpy.array(result.token_base_values)
        return shap.Explanation(values, bases, output_names=result.answer_tokens, **shared)
    bounds = {"lower_bounds": numpy.array(result.low), "upper_bounds": numpy.array(result.high)}
    return shap.Explanation(numpy.array(result.values), result.base_value, **bounds, **shared)


def _import_optional(package: str) -> Any:
    try:
        return import_module(package)
    except ModuleNotFoundError as error:
        raise SaysoError(f"{error.name} is missing: run pip install {package}") from None
