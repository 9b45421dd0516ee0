"""The audio modality: spoken words or voiced runs as players, which are silenced or cut out when absent."""

import asyncio
import base64
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, cast

from sayso.audio import MAX_SAMPLES, MAX_SECONDS, Clip, decode_audio, find_voiced_runs
from sayso.errors import Refused
from sayso.players.modality import Masker, MaskingContext, Modality, Segment, Segmentation
from sayso.players.parts import PartGroup, PartKey
from sayso.players.pieces import Piece
from sayso.players.prompt import Media, Prompt, Turn
from sayso.players.text import ConcatenatedMasker
from sayso.players.text_masker import TextMasker
from sayso.schema import AudioPart, Capability, Player, Request
from sayso.splitting.split import split_terms

if TYPE_CHECKING:
    from sayso.backend import Description, Model

_TRANSCRIPT_TOKENS, _MIN_AGREEMENT = 48, 0.4
_UNRECOGNISED_SPEECH_WARNING = (
    "The aligner did not recognise the words that the model heard, so the players are voiced runs. For "
    "words, give a `transcript`, or configure an `aligner` for the language."
)
_TRANSCRIPT_WARNING = "The model read the recording's words as text, and did not hear them."


@dataclass(frozen=True)
class _AudioMasker:
    clip: Clip
    spans: list[tuple[float, float, int]]  # start and end in seconds, and the player's index
    cut: bool

    def compute_key(self, present: Sequence[bool]) -> list[tuple[float, float]]:
        return [(start, end) for start, end, player in self.spans if not present[player]]

    def render(self, present: Sequence[bool]) -> Clip:
        return self.clip.remove_spans(self.compute_key(present), self.cut)


class AudioModality(Modality):
    def check_support(
        self, request: Request, groups: list[PartGroup], description: "Description"
    ) -> "Description":
        if "transcript" in description.capabilities:
            if request.audio_players == "runs":
                raise Refused(
                    "this model reads a clip's words, and a voiced run has none", field="audio_players"
                )
            return replace(description, warnings=(*description.warnings, _TRANSCRIPT_WARNING))
        if "audio" not in description.capabilities:
            raise description.build_capability_error(groups[0].field, "audio")
        if description.scores_audio:
            return description
        hints: dict[Capability, str] = {**description.hints, "logprobs": "it cannot score an answer to audio"}
        return replace(description, capabilities=description.capabilities - {"logprobs"}, hints=hints)

    def decode_parts(self, groups: list[PartGroup]) -> dict[PartKey, Media]:
        clips: dict[PartKey, Media] = {}
        remaining_seconds, remaining_samples = float(MAX_SECONDS), MAX_SAMPLES
        for group in groups:
            field = f"{group.field}.input_audio"
            try:
                data = base64.b64decode("".join(_get_part(group).input_audio.data.split()), validate=True)
            except ValueError:
                raise Refused(
                    "data must be the file's bytes in base64, not a path or a URL", field=field
                ) from None
            try:
                clips[group.key] = clip = decode_audio(data, remaining_seconds, remaining_samples)
            except ValueError as cause:
                raise Refused(str(cause), field=field) from None
            remaining_seconds -= clip.seconds
            remaining_samples -= len(clip.samples)
        return clips

    async def segment_parts(
        self,
        request: Request,
        groups: list[PartGroup],
        model: "Model",
        output: Segmentation,
        is_dry_run: bool,
    ) -> None:
        description = model.description
        uses_runs = (request.audio_players or description.audio_players) == "runs"

        async def align_words(clip: Clip, transcript: str | None) -> list[Segment]:
            if is_dry_run:
                return [Segment(word, 0, clip.seconds) for word in (transcript or "?").split()]
            words = await model.auxiliary_models.align(clip, transcript)
            if (
                description.transcribes
                and not transcript
                and not await _agrees_with_model(model, clip, words)
            ):
                output.warnings.add(_UNRECOGNISED_SPEECH_WARNING)
                return await asyncio.to_thread(_segment_runs, clip)
            return words

        for group in groups:
            clip, transcript = _get_clip(output.media, group), _get_part(group).transcript
            if group.is_split:
                runs = await asyncio.to_thread(_segment_runs, clip)
                output.segments[group.key] = (
                    runs if uses_runs or not runs else await align_words(clip, transcript)
                )
            elif "transcript" in description.capabilities and not transcript:
                output.transcripts[group.key] = " ".join(word.text for word in await align_words(clip, None))

    def locate_players(
        self, request: Request, group: PartGroup, segmentation: Segmentation
    ) -> Iterator[Player]:
        part, (message, index) = _get_part(group), group.key
        whole = Segment(
            part.transcript or part.player or "", 0.0, _get_clip(segmentation.media, group).seconds
        )
        for text, start, end in segmentation.segments[group.key] if group.is_split else [whole]:
            yield Player(
                kind="audio", message=message, part=index, start=start, end=end, text=text, name=part.player
            )

    def create_maskers(self, groups: list[PartGroup], context: MaskingContext) -> list[Masker]:
        reads_text = "transcript" in context.capabilities
        return [
            (_create_transcript_masker if reads_text else _create_clip_masker)(group, context)
            for group in groups
        ]


def _get_part(group: PartGroup) -> AudioPart:
    return cast(AudioPart, group.first_part)


def _get_clip(media: Mapping[PartKey, Media], group: PartGroup) -> Clip:
    return cast(Clip, media[group.key])


def _create_clip_masker(group: PartGroup, context: MaskingContext) -> Masker:
    spans = [
        (location.start, location.end, player) for location, player in context.locations.get(group.key, ())
    ]
    return _AudioMasker(_get_clip(context.media, group), spans, context.request.audio_absence == "cut")


def _create_transcript_masker(group: PartGroup, context: MaskingContext) -> Masker:
    locations = sorted(context.locations.get(group.key, ()), key=lambda entry: entry[0].start)
    players = [player for _, player in locations]
    if group.is_split:
        pieces = [
            Piece(" " if i else "", context.players[player].text, player) for i, player in enumerate(players)
        ]
    else:
        transcript = _get_part(group).transcript or context.transcripts.get(group.key, "")
        pieces = [Piece("", transcript, players[0] if players else None)]
    return ConcatenatedMasker([TextMasker(pieces, "", context.replacement, False)])


def _segment_runs(clip: Clip) -> list[Segment]:
    spans = [(start / clip.rate, end / clip.rate) for start, end in find_voiced_runs(clip)]
    return [Segment(f"[{start:.2f}-{end:.2f} s]", start, end) for start, end in spans]


async def _agrees_with_model(model: "Model", clip: Clip, words: list[Segment]) -> bool:
    """Whether a transcribing model outputs the aligner's words, which in another language are noise."""
    transcript = await model.generate_text(Prompt([Turn({"role": "user"}, [clip])], None), _TRANSCRIPT_TOKENS)
    expected, actual = split_terms(transcript), split_terms(" ".join(word.text for word in words))
    return sum(term in actual for term in expected) >= _MIN_AGREEMENT * len(expected)
