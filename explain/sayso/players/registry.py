"""The modalities, by the type of their content part."""

from collections import defaultdict

from sayso.players.audio import AudioModality
from sayso.players.modality import Modality
from sayso.players.parts import PartGroup, PartKey, iterate_part_groups
from sayso.players.prompt import Media
from sayso.players.text import TextModality
from sayso.schema import AudioPart, Request, TextPart
from sayso.schema.request import Part

MODALITIES: dict[type[Part], Modality] = {TextPart: TextModality(), AudioPart: AudioModality()}


def get_modality(group: PartGroup) -> Modality:
    return MODALITIES[type(group.first_part)]


def group_by_modality(request: Request) -> dict[Modality, list[PartGroup]]:
    groups = defaultdict(list)
    for group in iterate_part_groups(request):
        groups[get_modality(group)].append(group)
    return groups


def decode_media(request: Request) -> dict[PartKey, Media]:
    media: dict[PartKey, Media] = {}
    for modality, groups in group_by_modality(request).items():
        media |= modality.decode_parts(groups)
    return media
