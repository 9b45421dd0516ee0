"""From a conversation to its players, and from a coalition of them back to a conversation."""

from sayso.players.game import Game
from sayso.players.modality import Segment
from sayso.players.prompt import Media, Prompt, PromptOptions, Turn
from sayso.players.registry import decode_media
from sayso.players.segmentation import split_into_players

__all__ = [
    "Game",
    "Media",
    "Prompt",
    "PromptOptions",
    "Segment",
    "Turn",
    "decode_media",
    "split_into_players",
]
