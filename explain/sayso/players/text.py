"""The text modality: words, sentences, lines, paragraphs, JSON fields, messages or tokens as players."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from sayso.players.conversation import REASONING_ROLE
from sayso.players.documents import Unit, split_document
from sayso.players.json_fields import JsonMasker, parse_members
from sayso.players.modality import Masker, MaskingContext, Modality, Segment, Segmentation
from sayso.players.parts import PartGroup
from sayso.players.pieces import Piece, PlayerSpan, divide_text
from sayso.players.text_masker import TextMasker
from sayso.schema import Player, Request
from sayso.splitting import split
from sayso.splitting.spans import Span

if TYPE_CHECKING:
    from sayso.backend import Description, Model


def get_unit(request: Request, group: PartGroup) -> str:
    return "sentences" if group.message.role == REASONING_ROLE else request.players


def create_players(
    group: PartGroup, units: Iterable[Unit], get_name: Callable[[Span], str | None]
) -> Iterator[Player]:
    """`units` are in order, and have offsets in the group's text."""
    part_index, part_start = group.part_indices.start, 0
    for start, end, syntax in units:
        while start >= part_start + (length := len(getattr(group.message.content[part_index], "text", ""))):
            part_index, part_start = part_index + 1, part_start + length
        yield Player(
            kind="text",
            message=group.message_index,
            part=part_index,
            start=group.offset + start,
            end=group.offset + end,
            text=group.text[start:end],
            name=get_name((start, end)),
            syntax=syntax,
        )


@dataclass(frozen=True)
class ConcatenatedMasker:
    maskers: list[TextMasker | JsonMasker]

    def render(self, present: Sequence[bool]) -> str:
        return "".join(masker.render(present) for masker in self.maskers)

    compute_key = render


class TextModality(Modality):
    def check_support(
        self, request: Request, groups: list[PartGroup], description: "Description"
    ) -> "Description":
        if request.players == "tokens" and "tokens" not in description.capabilities:
            raise description.build_capability_error("players", "tokens", ". Use words")
        return description

    async def segment_parts(
        self,
        request: Request,
        groups: list[PartGroup],
        model: "Model",
        output: Segmentation,
        is_dry_run: bool,
    ) -> None:
        if groups := [group for group in groups if group.is_split and get_unit(request, group) == "tokens"]:
            all_offsets = await model.backend.find_token_offsets([group.text for group in groups])
            for group, offsets in zip(groups, all_offsets, strict=True):
                spans = split.split_at(group.text, offsets)
                output.segments[group.key] = [
                    Segment(group.text[start:end], start, end) for start, end in spans
                ]

    def locate_players(
        self, request: Request, group: PartGroup, segmentation: Segmentation
    ) -> Iterator[Player]:
        text, unit, json_paths = group.text, get_unit(request, group), {}
        spans: Iterable[Unit]
        if not group.is_split:
            spans = [Unit(0, len(text))] if text else []
        elif unit == "tokens":
            spans = [Unit(int(start), int(end)) for _, start, end in segmentation.segments[group.key]]
        elif unit == "fields" and (root := parse_members(text)):
            json_paths = {(leaf.start, leaf.end): leaf.path for leaf in root.iterate_leaves()}
            spans = [Unit(*span) for span in json_paths]
        elif unit in ("words", "messages"):
            spans = (Unit(*span) for span in split.SPLITTERS[unit](text))
        else:
            spans = split_document(text, "sentences" if unit == "fields" else unit)
        return create_players(group, spans, lambda span: json_paths.get(span, group.first_part.player))

    def create_maskers(self, groups: list[PartGroup], context: MaskingContext) -> list[Masker]:
        unit = get_unit(context.request, groups[0])
        maskers: list[TextMasker | JsonMasker] = []
        prose: list[PartGroup] = []
        for group in groups:
            if unit == "fields" and group.is_split and (root := parse_members(group.text)):
                player_by_start = {span.start: span.player for span in _list_spans(group, context)}
                maskers.append(_create_text_masker(prose, context, splits_words=False))
                maskers.append(JsonMasker(group.text, root, player_by_start, context.replacement))
                prose = []
            else:
                prose.append(group)
        return [ConcatenatedMasker([*maskers, _create_text_masker(prose, context, unit == "tokens")])]


def _list_spans(group: PartGroup, context: MaskingContext) -> list[PlayerSpan]:
    """The players of a group, with offsets in its text."""
    return sorted(
        PlayerSpan(
            int(location.start) - group.offset,
            int(location.end) - group.offset,
            player,
            context.players[player].syntax,
        )
        for part_index in group.part_indices
        for location, player in context.locations.get((group.message_index, part_index), ())
    )


def _create_text_masker(groups: list[PartGroup], context: MaskingContext, splits_words: bool) -> TextMasker:
    pieces, gap = [], ""
    for group in groups:
        if (spans := _list_spans(group, context)) or group.is_split:
            group_pieces, gap = divide_text(group.text, spans, gap)
            pieces += group_pieces
        elif group.text:
            pieces.append(Piece(gap, group.text, None))
            gap = ""
    return TextMasker(pieces, gap, context.replacement, splits_words)
