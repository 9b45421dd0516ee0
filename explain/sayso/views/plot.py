"""The strongest players as a matplotlib chart."""

import io
import textwrap
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from sayso.errors import Refused, SaysoError, describe_missing_extra
from sayso.schema import ResultData
from sayso.views.text import (
    NEGATIVE_RGB,
    POSITIVE_RGB,
    build_caption,
    choose_decimals,
    describe_label,
    escape_control_codes,
    format_label,
    has_intervals,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes

TOP = 20
_TEXT_COLOUR, _MUTED_COLOUR, _GRID_COLOUR = "#1d1e21", "#62646b", "#e4e2dc"


def check_installed() -> None:
    if not find_spec("matplotlib"):
        raise SaysoError(f"matplotlib is missing: {describe_missing_extra('a plot', 'plot')}")


def plot_result(result: ResultData, top: int, ax: "Axes | None") -> "Axes":
    check_installed()
    if top < 1:
        raise Refused("it must be at least 1", field="top")
    if ax is None:
        from matplotlib import pyplot

        _, ax = pyplot.subplots(figsize=_compute_figure_size(result, top), layout="constrained")
    _draw_bars(result, top, ax)
    return ax


def render_png(result: ResultData) -> bytes:
    from matplotlib.figure import Figure  # without pyplot, it needs no screen and no main thread

    figure = Figure(_compute_figure_size(result, TOP), layout="constrained")
    _draw_bars(result, TOP, figure.subplots())
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=160)
    return buffer.getvalue()


def _compute_figure_size(result: ResultData, top: int) -> tuple[float, float]:
    return 8, 1.3 + 0.3 * min(top, len(result.players))


def _draw_bars(result: ResultData, top: int, ax: "Axes") -> None:
    shown = result.ranking()[:top]
    for row, i in enumerate(shown):
        red, green, blue = POSITIVE_RGB if result.values[i] > 0 else NEGATIVE_RGB
        colour, is_uncertain = f"#{red:02x}{green:02x}{blue:02x}", result.is_uncertain(i)
        fill: dict[str, Any] = {"fill": not is_uncertain, "hatch": "////" * is_uncertain}
        ax.barh(row, result.values[i], 0.66, color=colour, edgecolor=colour, linewidth=0.6, **fill)
        if result.low[i] < result.high[i]:
            ax.plot(
                [result.low[i], result.high[i]],
                [row, row],
                "|-",
                color=_TEXT_COLOUR,
                linewidth=0.9,
                markersize=5,
            )

    names = [_truncate_line(format_label(result.players[i]), 44) for i in shown]
    calls = ", ".join(str(call) for call in result.tool_calls if call.message is None)
    title = f"Answer: {_truncate_line(calls or result.answer, 60)}"
    if explained_label := describe_label(result):
        title = f"Label: {_truncate_line(explained_label, 60)}"
    as_text: dict[str, Any] = {
        "parse_math": False,
        "usetex": False,
        "fontfamily": _find_font_families("".join(names) + title),
    }
    ax.set_yticks(range(len(shown)), names, **as_text)
    ax.set_title(title, fontdict={"fontsize": 11}, loc="left", **as_text)
    ax.set_ylim(len(shown) - 0.4, -0.6)
    notes = [build_caption(result)]
    notes += ["with 95% intervals"] if has_intervals(result) else []
    notes += [f"top {top} of {len(result.players):,}"] if top < len(result.players) else []
    ax.set_xlabel(", ".join(notes), color=_MUTED_COLOUR, fontsize=9, parse_math=False, usetex=False)

    numbers = ax.secondary_yaxis("right")
    digits = choose_decimals(result.values)
    numbers.set_yticks(
        range(len(shown)), [f"{result.values[i]:+.{digits}f}" for i in shown], color=_MUTED_COLOUR
    )
    ax.axvline(0, color=_MUTED_COLOUR, linewidth=0.8)
    ax.grid(axis="x", color=_GRID_COLOUR)
    ax.set_axisbelow(True)
    ax.tick_params(axis="x", labelcolor=_MUTED_COLOUR, labelsize=9)
    for axes in (ax, numbers):
        axes.tick_params(length=0)
        axes.spines[:].set_visible(False)


def _truncate_line(text: str, max_length: int) -> str:
    line = " ".join(escape_control_codes(text).split())
    return line if len(line) <= max_length else textwrap.wrap(line, max_length - 1)[0] + "…"


def _find_font_families(text: str) -> list[str]:
    """The usual font, and after it the installed ones that have the characters that it lacks."""
    from matplotlib import font_manager, rcParams

    def find_missing_glyphs(file: str, characters: set[str]) -> set[str]:
        font = font_manager.get_font(file)
        return {character for character in characters if not font.get_char_index(ord(character))}

    families = list(rcParams["font.family"])
    missing = find_missing_glyphs(font_manager.findfont(font_manager.FontProperties()), set(text))
    regular = [
        font for font in font_manager.fontManager.ttflist if (font.style, font.weight) == ("normal", 400)
    ]
    for font in sorted(
        regular, key=lambda font: ("Sans" not in font.name, " SC" not in font.name, font.name)
    ):
        if (
            missing
            and "Last Resort" not in font.name
            and (rest := find_missing_glyphs(font.fname, missing)) != missing
        ):
            families.append(font.name)
            missing = rest
    return families
