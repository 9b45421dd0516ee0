"""Everything that can be checked and counted before the model computes anything."""

import asyncio
import datetime
import re
from dataclasses import dataclass

from sayso import values
from sayso.backend import AnswerPosition, Description, Model
from sayso.coordinator.coverage import check_coverage
from sayso.coordinator.curves import count_curve_coalitions
from sayso.coordinator.limits import TokenLimit, find_token_limit
from sayso.coordinator.recorder import Setup
from sayso.errors import Refused, Unreachable
from sayso.estimators import count_planned_coalitions
from sayso.players import Game, Prompt, decode_media, split_into_players
from sayso.players.conversation import (
    REASONING_ROLE,
    TOOLS_ROLE,
    LoggedAnswer,
    build_transcript,
    get_logged_answer,
)
from sayso.players.modality import Segmentation
from sayso.players.registry import group_by_modality
from sayso.schema import Capability, Plan, PlanRequest, Request, Transcript
from sayso.schema.request import ValueChoice
from sayso.values import ValueFunction

#: The start of a prompt that a chat template has rendered.
_TEMPLATED = re.compile(
    r"\s*(?:<[|｜][^\s<>]{1,40}>|<s>|<bos>|<start_of_turn>|\[INST\]|\[SYSTEM_PROMPT\]|\[gMASK\])"
)


@dataclass(frozen=True)
class AdmittedJob:
    value_name: str
    value: ValueFunction
    setup: Setup
    game: Game
    logged_answer: LoggedAnswer | None
    limit: TokenLimit
    generates: bool  # whether the model writes any answer
    position: AnswerPosition  # of what is scored
    total: int  # coalitions
    max_total: int  # with those of the curves
    answer_tokens: int  # the most that follow a prompt
    prompt_tokens: int | None  # of the full coalition
    warnings: list[str]


async def admit_request(
    request: Request, model: Model, setup: Setup | None = None, is_dry_run: bool = False
) -> AdmittedJob:
    """Raise `Refused` unless the model can serve the request. `setup` is that of a resumed or further job.

    A dry run starts no auxiliary model, so its players can be approximate.
    """
    values.check_choice(request.value)
    logged = get_logged_answer(request)
    description, backend = model.description, model.backend
    if description.outage:
        raise Unreachable(description.outage, "model")
    for modality, groups in group_by_modality(request).items():
        description = modality.check_support(request, groups, description)
    default_value = (setup and setup.default_value) or values.get_default(
        description.capabilities, model.configured_value
    )
    choice: ValueChoice = default_value if request.value.name == values.AUTO else request.value
    value = values.create_value_function(choice)
    _check_value_support(value, description)
    if setup:
        _check_same_model(setup, description)
    media = await asyncio.to_thread(decode_media, request)
    setup = setup or await _create_setup(request, model, Segmentation(media), is_dry_run)
    setup.default_value = default_value
    transcripts = {(message, part): text for message, part, text in setup.transcripts}
    game = Game(
        request, setup.players, media, description.capabilities, transcripts, setup.date, setup.pinned_players
    )
    limit = await find_token_limit(request, model, game.options, logged if value.needs_generation() else None)
    generates = value.needs_generation() or (logged is None and value.needs_answer)
    scored = [await backend.encode(text, game.options) for text in value.alternatives()]
    if logged and value.scores_answer():
        scored.append(await backend.encode(logged.text, game.options, logged.tool_calls))
    longest = max([limit.max_new_tokens * generates, *(len(answer.ids) for answer in scored)])
    position = scored[-1].position if scored else "start"
    prompt = game.render([True] * game.size)
    transcript = build_transcript(request, setup.players + setup.pinned_players, [])
    full = await backend.inspect_prompt(prompt, longest, position)
    warnings = [*description.warnings, *full.warnings, *setup.warnings]
    warnings += await check_coverage(backend, prompt, transcript)
    warnings += _list_request_warnings(request, prompt, transcript, limit)
    return AdmittedJob(
        value_name=choice.name,
        value=value,
        setup=setup,
        game=game,
        logged_answer=logged,
        limit=limit,
        generates=generates,
        position=position,
        total=(total := count_planned_coalitions(game.size, request.budget)),
        max_total=min(2**game.size, total + (count_curve_coalitions(game.size) if request.curves else 0)),
        answer_tokens=longest,
        prompt_tokens=full.tokens,
        warnings=warnings,
    )


async def plan_request(request: PlanRequest, model: Model) -> Plan:
    job = await admit_request(request, model)
    n = job.game.size
    if request.coalition is not None and len(request.coalition) != n:
        raise Refused(
            f"it has {len(request.coalition)} entries, and there are {n} players", field="coalition"
        )
    chosen, empty = [
        await model.backend.inspect_prompt(
            job.game.render([bool(bit) for bit in mask]), job.answer_tokens, job.position
        )
        for mask in (request.coalition or [1] * n, [0] * n)
    ]
    tokens = None
    if job.prompt_tokens is not None and empty.tokens is not None:
        # A coalition and its complement are together as long as the full and the empty one.
        passes = len(job.value.alternatives()) + (
            job.value.needs_logprobs or not job.value.needs_alternatives
        )
        tokens = job.max_total * passes * ((job.prompt_tokens + empty.tokens) // 2 + job.answer_tokens)
    return Plan(
        **dict(
            build_transcript(
                request, job.setup.players, job.logged_answer.tool_calls if job.logged_answer else []
            )
        ),
        warnings=job.warnings,
        coalitions=job.max_total,
        exact=job.total == 2**n,
        prompt=chosen.prompt,
        prompt_tokens=job.prompt_tokens,
        tokens=tokens,
    )


async def _create_setup(
    request: Request, model: Model, segmentation: Segmentation, is_dry_run: bool
) -> Setup:
    for modality, groups in group_by_modality(request).items():
        await modality.segment_parts(request, groups, model, segmentation, is_dry_run)
    return Setup(
        model=model.description.identity,
        players=await asyncio.to_thread(split_into_players, request, segmentation),
        transcripts=[(*key, text) for key, text in segmentation.transcripts.items()],
        date=request.template_date or datetime.date.today(),
        warnings=sorted(segmentation.warnings),
    )


def _list_request_warnings(
    request: Request, prompt: Prompt, transcript: Transcript, limit: TokenLimit
) -> list[str]:
    warnings = []
    if request.chat_template and any(_TEMPLATED.match(turn.text) for turn in prompt.turns):
        warnings.append(
            "A message looks like a prompt that a chat template has rendered already, and the model gets it "
            "inside its template again. Set `chat_template: false` to send the text as it is."
        )
    if request.max_new_tokens and limit.max_new_tokens > request.max_new_tokens:
        warnings.append(
            f"The answer is longer than max_new_tokens ({request.max_new_tokens}), so the limit was raised "
            f"to {limit.max_new_tokens}."
        )
    for role in (TOOLS_ROLE, REASONING_ROLE):
        if role in request.roles and role not in transcript.roles:
            warnings.append(
                f"`roles` lists {role}, but the request holds none, so there are no such players."
            )
    return warnings


def _check_value_support(value: ValueFunction, description: Description) -> None:
    offered = description.capabilities
    if missing := value.list_missing_capabilities(offered):
        advice = f". These would work: {', '.join(values.list_supported_values(offered))}"
        raise description.build_capability_error("value", missing[0], advice)
    if source := value.get_embedding_source():
        required: Capability = "encoder" if source == "encoder" else "embeddings"
        if required not in offered:
            raise description.build_capability_error("value.source", required)


def _check_same_model(setup: Setup, description: Description) -> None:
    stored, current = (
        identity.model_dump(exclude={"device"}) for identity in (setup.model, description.identity)
    )
    if changes := [
        f"its {key} was {stored[key]} and is {current[key]}" for key in stored if stored[key] != current[key]
    ]:
        raise Refused(
            f"it has changed since this job ran ({', '.join(changes)}); submit a new job", field="model"
        )
