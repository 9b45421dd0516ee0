"""A result, with its files, plots and tables."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from sayso.errors import Refused
from sayso.files import read_json
from sayso.schema import ResultData, parse

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from pandas import DataFrame

    from sayso.citations import Citation


class Result(ResultData):
    """A finished explanation: a value for each of `players`, with a 95% interval from `low` to `high`."""

    # The views are imported at their first use, so that a client starts quickly.

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read a result.

        Args:
            path: A JSON file that `save`, `--json` or the service wrote.

        Example:
            result = Result.load("refund.json")
        """
        document = read_json(Path(path))
        try:
            return parse(cls, document, "result")
        except Refused as error:
            raise Refused(f"it is not a result ({error})", field=str(path)) from None

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a file atomically.

        Args:
            path: Its suffix selects the format: .json, .jsonl, .html, .csv or .png.

        Example:
            result.save("refund.html")
        """
        from sayso.views.formats import save_result

        save_result(self, Path(path))

    def get_citations(self) -> "list[Citation]":
        """Each sentence of the answer, with the players that support it. It needs `answer_logprob`.

        Example:
            for citation in result.get_citations():
                print(citation.text, [result.players[index].text for index in citation.source_indices])
        """
        from sayso.citations import find_citations

        return find_citations(self)

    def plot(self, top: int = 20, ax: "Axes | None" = None) -> "Axes":
        """Draw the strongest players as bars with their intervals. It needs matplotlib.

        Args:
            top: The number of players to draw.
            ax: The axes to draw on. By default, those of a new figure.

        Example:
            result.plot(top=10).figure.savefig("refund.pdf")
        """
        from sayso.views.plot import plot_result

        return plot_result(self, top, ax)

    def to_pandas(self) -> "DataFrame":
        """A row for each player, in reading order. It needs pandas.

        Example:
            result.to_pandas().sort_values("rank").head()
        """
        from sayso.views.tables import to_pandas

        return to_pandas(self)

    def to_shap(self, by_token: bool = False) -> Any:
        """A `shap.Explanation`. It needs shap.

        Args:
            by_token: Whether to give it one output for each answer token.

        Example:
            shap.plots.waterfall(result.to_shap())
        """
        from sayso.views.tables import to_shap

        return to_shap(self, by_token)

    def _repr_html_(self) -> str:
        from sayso.views.html import render_frame

        return render_frame(self)

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        from sayso.views.terminal import render_text

        printer.text(render_text(self))
