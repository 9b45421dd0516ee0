"""Results and plans in a terminal. Users' text is never markup, and its control codes are shown inert."""

import io

from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from sayso.citations import can_cite, find_citations
from sayso.schema import Location, Plan, ResultData
from sayso.views.text import (
    NEGATIVE_RGB,
    POSITIVE_RGB,
    build_caption,
    choose_decimals,
    describe_label,
    escape_control_codes,
    format_label,
    has_intervals,
    order_messages,
)

#: The table lists this many players on a screen. A pipe or a file gets them all.
TOP = 30
_PAIRS = 3


def create_escaped_text(text: str, style: str = "") -> Text:
    return Text(escape_control_codes(text), style)


def render_text(result: ResultData) -> str:
    show_result(Console(file=(text := io.StringIO()), color_system=None, force_jupyter=False), result, TOP)
    return text.getvalue()


def show_result(console: Console, result: ResultData, top: int | None = None) -> None:
    largest = max(map(abs, result.values)) or 1
    styles = [
        _compute_style(value / largest, result.is_uncertain(i)) for i, value in enumerate(result.values)
    ]
    locations: list[list[tuple[Location, str, str]]] = [[] for _ in result.texts]
    for player, style in zip(result.players, styles, strict=True):
        for location in (player, *player.also):
            locations[location.message].append((location, player.text, style))
    for index in order_messages(result):
        if locations[index]:
            for call in (call for call in result.tool_calls if call.result_message == index):
                console.print(create_escaped_text(f"Result of {call.name}:", "dim"))
            console.print(
                _highlight_players(result.texts[index], locations[index]), end="\n\n", soft_wrap=True
            )
        for call in (call for call in result.tool_calls if call.message == index):
            console.print(Text.assemble(("Call: ", "bold"), create_escaped_text(str(call))), soft_wrap=True)
    heading, explained = (
        ("Label: ", text) if (text := describe_label(result)) else ("Answer: ", result.answer)
    )
    console.print(Text.assemble((heading, "bold"), create_escaped_text(explained)), soft_wrap=True)

    if can_cite(result):
        _show_citations(console, result)

    shown = result.ranking()[: top or (TOP if console.is_terminal else None)]
    console.print(_build_ranking_table(result, shown, styles))
    if hidden := len(result.players) - len(shown):
        console.print(Text(f"{hidden:,} weaker players are not listed.", "dim"))
    if any(map(result.is_uncertain, shown)):
        console.print(Text("? marks an interval that spans zero.", "dim"))
    for pair in [pair for pair in result.interactions if pair.low * pair.high > 0][:_PAIRS]:
        first, second = (format_label(result.players[i]) for i in pair.players)
        adjective = "Together" if pair.value > 0 else "Redundant"
        console.print(
            create_escaped_text(f"{adjective} ({pair.value:+.3g}): {first} + {second}"),
            no_wrap=True,
            overflow="ellipsis",
        )
    if curves := result.curves:
        ranked, random = (
            _compute_curve_mean(curves.counts, each) for each in (curves.deletion, curves.random_deletion)
        )
        console.print(Text(f"Mean of the deletion curve: {ranked:.3f}, and {random:.3f} in random order."))
    console.print(
        create_escaped_text(
            f"{build_caption(result)}: {result.base_value:.3f} with no player, {result.grand_value:.3f} with "
            f"all. {result.usage.coalitions} coalitions in {result.usage.seconds:.1f} s.",
            "dim",
        )
    )
    for warning in result.warnings:
        console.print(create_escaped_text(f"Warning: {warning}", "yellow"))


def show_plan(console: Console, plan: Plan) -> None:
    console.print(create_escaped_text(plan.prompt), soft_wrap=True)
    table = _create_table(Column("Player", overflow="fold"))
    for number, player in enumerate(plan.players, 1):
        table.add_row(str(number), create_escaped_text(format_label(player)))
    console.print(table)
    tokens = f", about {plan.tokens:,} tokens before reuse" if plan.tokens else ""
    adjective = "exact" if plan.exact else "estimated"
    console.print(Text(f"{len(plan.players)} players, {plan.coalitions:,} coalitions ({adjective}){tokens}."))
    for warning in plan.warnings:
        console.print(create_escaped_text(f"Warning: {warning}", "yellow"))


def _show_citations(console: Console, result: ResultData) -> None:
    """Players are numbered as in the ranking's table."""
    citations = find_citations(result)
    if any(citation.source_indices for citation in citations):
        console.print(Text("Citations:", "bold"))
        for citation in citations:
            numbers = ", ".join(f"#{index + 1}" for index in citation.source_indices) or "no source"
            text = create_escaped_text(" ".join(citation.text.split()))
            console.print(Text.assemble("  ", text, (f" [{numbers}]", "bold")), soft_wrap=True)


def _build_ranking_table(result: ResultData, shown: list[int], styles: list[str]) -> Table:
    table = _create_table(Column("Player", overflow="fold"), Column("Value", justify="right", no_wrap=True))
    if shows_intervals := has_intervals(result):
        table.add_column("95% interval", justify="right", no_wrap=True)
    number_format = f"+.{choose_decimals(result.values)}f"
    for i in shown:
        cells = [
            create_escaped_text(format_label(result.players[i])),
            Text(f"{result.values[i]:{number_format}}", styles[i]),
        ]
        if shows_intervals:
            marker = "? " * result.is_uncertain(i)
            cells.append(Text(f"{marker}{result.low[i]:{number_format}} to {result.high[i]:{number_format}}"))
        table.add_row(Text(str(i + 1)), *cells)
    return table


def _create_table(*columns: Column | str) -> Table:
    return Table(Column("#", justify="right", style="dim"), *columns, box=box.SIMPLE_HEAD)


def _compute_curve_mean(counts: list[int], scores: list[float]) -> float:
    steps = zip(counts, counts[1:], scores, scores[1:], strict=False)
    return sum((last - first) * (a + b) / 2 for first, last, a, b in steps) / counts[-1]


def _highlight_players(text: str, locations: list[tuple[Location, str, str]]) -> Text:
    shown, position = Text(), 0
    for location, spoken, style in sorted(locations, key=lambda item: (item[0].part, item[0].start)):
        if location.kind == "audio":
            shown.append_text(Text.assemble("♪", create_escaped_text(spoken, style), " "))
            continue
        start, end = int(location.start), int(location.end)
        shown.append_text(create_escaped_text(text[position:start])).append_text(
            create_escaped_text(text[start:end], style)
        )
        position = end
    return shown.append_text(create_escaped_text(text[position:]))


def _compute_style(share: float, uncertain: bool) -> str:
    if uncertain:
        return "italic"
    red, green, blue = (
        round(255 + (full - 255) * abs(share)) for full in (POSITIVE_RGB if share > 0 else NEGATIVE_RGB)
    )
    return f"black on rgb({red},{green},{blue})"
