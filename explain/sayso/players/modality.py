"""What a modality implements: it finds the players in its parts, and renders those parts for a coalition."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple, Protocol

from sayso.players.parts import PartGroup, PartKey
from sayso.players.prompt import Media
from sayso.schema import Capability, Location, Player, Replace, Request

if TYPE_CHECKING:
    from sayso.backend import Description, Model


class Segment(NamedTuple):
    """A labelled range within one part group: in characters for text, and in seconds for audio."""

    text: str
    start: float
    end: float


@dataclass
class Segmentation:
    """The decoded media of a request, and what models have found in its parts."""

    media: Mapping[PartKey, Media] = field(default_factory=dict)
    segments: dict[PartKey, list[Segment]] = field(default_factory=dict)
    #: Text that stands in for an unsplit part, for a model that reads only text.
    transcripts: dict[PartKey, str] = field(default_factory=dict)
    warnings: set[str] = field(default_factory=set)


@dataclass(frozen=True)
class MaskingContext:
    request: Request
    players: list[Player]
    locations: Mapping[PartKey, list[tuple[Location, int]]]  # each with its player's index
    media: Mapping[PartKey, Media]
    transcripts: Mapping[PartKey, str]
    capabilities: frozenset[Capability]

    @property
    def replacement(self) -> str | None:
        """The text that replaces an absent player. With None it is deleted."""
        return self.request.absence.replace if isinstance(self.request.absence, Replace) else None


class Masker(Protocol):
    def render(self, present: Sequence[bool]) -> str | Media:
        """The content with only the `present` players."""

    def compute_key(self, present: Sequence[bool]) -> object:
        """Its `repr` is equal for coalitions that render equally.

        It should be cheaper than rendering media.
        """


class Modality(ABC):
    """Each method gets only this modality's part groups. A new job calls them in this order.

    A resumed job has its players, and skips `segment_parts` and `locate_players`.
    """

    def check_support(
        self, request: Request, groups: list[PartGroup], description: "Description"
    ) -> "Description":
        """Raise `Refused` unless the model takes these parts. Returns its description for such prompts."""
        return description

    def decode_parts(self, groups: list[PartGroup]) -> dict[PartKey, Media]:
        """It runs in a thread, and raises `Refused` for a bad file."""
        return {}

    @abstractmethod
    async def segment_parts(
        self,
        request: Request,
        groups: list[PartGroup],
        model: "Model",
        output: Segmentation,
        is_dry_run: bool,
    ) -> None:
        """Add to `output` whatever needs a model.

        A dry run validates a request, and starts no auxiliary model.
        """

    @abstractmethod
    def locate_players(
        self, request: Request, group: PartGroup, segmentation: Segmentation
    ) -> Iterator[Player]:
        """For a group that is split or named."""

    @abstractmethod
    def create_maskers(self, groups: list[PartGroup], context: MaskingContext) -> list[Masker]:
        """For adjacent groups of one message."""
