"""Refined jobs from start to end, on the mock models."""

import asyncio

import pytest

from sayso import JobFailed, Refused, Request, coordinator
from sayso.backend import Model
from sayso.schema import Refinement
from sayso_serve.auxiliary_models import AuxiliaryModelSet
from sayso_serve.config import Config
from sayso_serve.local import Local
from testkit import user_message
from testkit.audio_files import audio_bytes_part, encode_wav, generate_tones
from tests.support import MemoryRecorder, create_test_backend

TEXT = "Ice floats. Lead sinks very fast in cold water. Cork floats."


@pytest.fixture
def local():
    with Local(
        Config(models={"echo": {"kind": "mock_audio"}, "slow": {"kind": "mock", "delay": 60}})
    ) as local:
        yield local


def run_job(request, recorder):
    async def run():
        model = await Model.from_backend(create_test_backend(kind="mock"), AuxiliaryModelSet({}))
        return await coordinator.run_explanation(request, model, recorder)

    return asyncio.run(run())


def test_refined_job_inherits_the_answer_and_resumes_from_some_of_its_outcomes():
    request, first = Request(messages=TEXT, players="sentences"), MemoryRecorder()
    run_job(request, first)
    first.setup.answer.text = "an answer that the model would not repeat"
    recorder = MemoryRecorder()
    request, recorder.setup = coordinator.prepare_refinement(
        request, first.setup, Refinement(player_indices=[1], budget=40)
    )
    result = run_job(request, recorder)
    assert (result.answer, result.usage.coalitions) == (first.setup.answer.text, 40)
    del recorder.rows[10:]
    resumed = run_job(request, MemoryRecorder(recorder))
    assert resumed.values == pytest.approx(result.values)
    assert 0 < resumed.usage.evaluations <= 30


def test_local_job_is_refined_to_the_word_that_matters(local):
    job = local.submit(TEXT, model="echo", players="messages", answer="cold")
    first = job.wait()
    for expected in ("Lead sinks very fast in cold water.", "cold"):
        job = job.refine_players(job.wait().ranking()[:1])
        result = job.wait()
        assert result.players[result.ranking()[0]].text == expected
        assert (result.answer, result.grand_value) == ("cold", pytest.approx(first.grand_value))


def test_pinned_audio_is_heard_in_every_coalition_and_cannot_be_refined(local):
    clip = audio_bytes_part(encode_wav(generate_tones(300, 500)))
    job = local.submit(user_message(clip, "Ice floats."), model="echo", players="sentences")
    first = job.wait()
    result = job.refine_players([2]).wait()
    assert [player.text for player in result.players] == ["Ice", "floats."]
    assert 0 < result.base_value < result.grand_value == pytest.approx(first.grand_value)
    assert "only text can be refined" in job.refine_players([0, 2]).wait().warnings[0]
    with pytest.raises(Refused, match="only text can be refined"):
        job.refine_players([0])


def test_local_job_must_be_done(local):
    job = local.submit(TEXT, model="slow", players="sentences")
    with pytest.raises(JobFailed, match="is running"):
        job.refine_players([0])
    job.cancel()
    with pytest.raises(JobFailed, match="is cancelled"):
        job.refine_players([0])


def test_closed_local_refuses_a_refinement():
    with Local(Config(models={"mock": {"kind": "mock"}})) as local:
        (job := local.submit(TEXT, players="sentences")).wait()
    with pytest.raises(Refused, match="closed"):
        job.refine_players([0])
