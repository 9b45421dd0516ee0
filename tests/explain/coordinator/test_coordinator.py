import asyncio
import gc
from dataclasses import replace
from itertools import islice
from operator import itemgetter

import pytest

from sayso import Refused, Request
from sayso.estimators.sampling import draw_coalitions
from sayso.schema.request import MAX_CHARACTERS
from sayso_serve.config import MockConfig
from testkit import pinned_part, user_message
from testkit.audio_files import audio_bytes_part, encode_wav, generate_tones
from tests.support import MemoryRecorder, create_test_backend, explain, explain_async, list_imported_modules

LONG = "one two three four five six seven eight nine"


@pytest.fixture
def mock():
    return create_test_backend(kind="mock")


def test_mocks_answer_is_pinned_and_follows_the_whole_prompt(mock):
    assert explain(mock, "go go go").answer == "reed glen loch fern moor loch moor heath"
    with_system = [{"role": "system", "content": "Hi"}, {"role": "user", "content": "go go go"}]
    assert explain(mock, with_system).answer != "reed glen loch fern moor loch moor heath"


def test_identical_prompts_are_evaluated_once(mock):
    result = explain(mock, "go go go", recorder := MemoryRecorder())
    assert (result.usage.coalitions, result.usage.evaluations, len(recorder.index_by_mask())) == (8, 4, 8)
    assert result.values == pytest.approx([(result.grand_value - result.base_value) / 3] * 3)


@pytest.mark.parametrize("prompt", ["Thanks", "Stop now"])
@pytest.mark.parametrize("seed", range(3))
def test_one_or_two_players_get_exact_values(mock, prompt, seed):
    result = explain(mock, prompt, seed=seed)
    assert result.exact
    assert sum(result.values) == pytest.approx(result.grand_value - result.base_value)


def test_coalitions_value_does_not_depend_on_the_sample(mock):
    first, second = MemoryRecorder(), MemoryRecorder()
    explain(mock, LONG, first, budget=100, seed=1)
    explain(mock, LONG, second, budget=200, seed=2)
    both = first.index_by_mask().keys() & second.index_by_mask().keys()
    assert len(both) > 10
    assert all(first.index_by_mask()[mask].value == second.index_by_mask()[mask].value for mask in both)


def test_value_function_that_barely_responds_is_pointed_out(mock):
    echo = create_test_backend(kind="mock_audio")
    assert (
        "barely responds"
        in explain(echo, user_message(pinned_part("same "), "other words"), max_new_tokens=1).warnings[0]
    )
    assert explain(mock, "go go go").warnings == []


def test_given_answer_is_explained_as_given():
    result = explain(create_test_backend(kind="mock_audio"), "red green blue", answer="green")
    assert (result.answer, result.answer_tokens) == ("green", ["green"])
    assert result.values[1] > 0 > result.values[0]
    assert result.grand_value < 1


def test_tolerance_reports_estimates_and_stops_early():
    words = " ".join(f"w{i}" for i in range(16))
    result = explain(
        create_test_backend(kind="mock_audio"),
        words,
        recorder := MemoryRecorder(),
        budget=60_000,
        tolerance=0.03,
    )
    assert recorder.estimates
    assert result.usage.coalitions == len(recorder.rows) < 60_000


def test_reanalysis_reuses_stored_outcomes(mock):
    result = explain(mock, LONG, first := MemoryRecorder(), budget=60)
    assert explain(mock, LONG, MemoryRecorder(first), budget=60).values == result.values
    for changes, evaluations in (
        ({"budget": 40}, 0),
        ({"value": "word_error_rate"}, 0),
        ({"estimand": "banzhaf"}, 0),
        ({"budget": 100}, 40),
    ):
        again = explain(mock, LONG, recorder := MemoryRecorder(first), **{"budget": 60, **changes})
        assert again.usage.evaluations == evaluations
        assert len(recorder.index_by_mask()) == again.usage.coalitions == changes.get("budget", 60)
        assert again.values != result.values


@pytest.mark.parametrize("budget", [60, 700])
def test_reanalysis_reuses_stored_random_pairs(mock, budget):
    """Stores of format 1 hold these, and list no choice."""
    prompt = LONG + " ten eleven"
    explain(mock, prompt, whole := MemoryRecorder(), budget=2**11)
    drawn = islice(draw_coalitions(11, seed=3), budget)
    whole.rows, whole.setup.chosen = itemgetter(*map(tuple, drawn))(whole.index_by_mask()), []
    again = explain(mock, prompt, MemoryRecorder(whole), budget=budget, seed=3, value="word_error_rate")
    assert again.usage.evaluations == 0


@pytest.mark.parametrize("saved", [20, 150, 400, 550])
def test_resumed_job_gives_the_undisturbed_result_on_any_number_of_replicas(mock, saved):
    class Interrupted(MemoryRecorder):
        async def save_rows(self, rows):
            if len(self.rows) >= saved:
                raise ConnectionError
            self.rows += rows

    class Trio(type(mock)):
        async def describe(self):
            return replace(await super().describe(), replicas=3, chunk_size=16)

    prompt, trio = LONG + " ten eleven", Trio(MockConfig(kind="mock"))
    with pytest.raises(ConnectionError):
        explain(trio, prompt, first := Interrupted(), budget=600)
    resumed, whole = (
        explain(trio, prompt, MemoryRecorder(first), budget=600),
        explain(mock, prompt, budget=600),
    )
    assert (resumed.values, resumed.low) == (whole.values, whole.low)
    assert resumed.usage.evaluations == 600 - len(first.rows)


def test_first_round_reports_an_estimate_and_the_last_does_not(mock):
    explain(mock, LONG, recorder := MemoryRecorder(), budget=128)
    assert [estimate.coalitions for estimate in recorder.estimates] == [64]


def test_curves_follow_the_ranking_and_beat_random_orders():
    echo, prompt = create_test_backend(kind="mock_audio"), LONG + " ten eleven twelve thirteen"
    result = explain(
        echo, prompt, recorder := MemoryRecorder(), answer="three twelve", budget=80, curves=True
    )
    curves, worth = result.curves, recorder.index_by_mask()
    assert curves.counts[:3] + curves.counts[-1:] == [0, 1, 2, 13]
    assert curves.deletion[0] == curves.insertion[-1] == curves.random_deletion[0] == result.grand_value
    assert curves.deletion[2] == 0 < curves.random_deletion[2]
    assert curves.insertion[2] == worth[tuple(int(i in (2, 11)) for i in range(13))].value == pytest.approx(1)
    assert curves.random_insertion[2] < 1
    assert 80 < result.usage.coalitions == len(worth) == len(recorder.rows) <= 80 + 72
    assert explain(echo, prompt, answer="three twelve", budget=80).values == result.values


def test_stored_outcome_of_another_model_is_refused(mock):
    explain(mock, LONG, first := MemoryRecorder(), budget=8)
    with pytest.raises(Refused, match=r"has changed .*id was mock and is mock_audio"):
        explain(create_test_backend(kind="mock_audio"), LONG, MemoryRecorder(first))


@pytest.mark.parametrize(
    ("messages", "fields", "cause"),
    [
        (
            "Hi",
            {"value": "answer_logprob"},
            "value: .*`logprobs`.*would work: tfidf_cosine, word_error_rate$",
        ),
        ("Hi", {"value": "embedding_cosine"}, "value: .*`embeddings`"),
        ("Hi", {"players": "tokens"}, "players: .*`tokens`"),
        (
            user_message("Hi", audio_bytes_part(encode_wav(generate_tones(440)))),
            {},
            "messages.0.content.1: .*`audio`",
        ),
    ],
)
def test_missing_capability_is_refused(mock, messages, fields, cause):
    with pytest.raises(Refused, match=cause):
        explain(mock, messages, **fields)


def test_two_thousand_jobs_at_once_leave_nothing_behind(mock):
    async def objects_after(count):
        await asyncio.gather(*(explain_async(mock, f"job {number}") for number in range(count)))
        await asyncio.sleep(0)
        gc.collect()
        return len(gc.get_objects())

    async def growth():
        before = await objects_after(50)
        return await objects_after(2000) - before

    assert asyncio.run(growth()) < 500


def test_too_much_text_is_refused():
    with pytest.raises(ValueError, match=f"more than {MAX_CHARACTERS}"):
        Request(messages="a" * (MAX_CHARACTERS + 1))


def test_sayso_imports_neither_torch_nor_ray_nor_the_server():
    everything = (
        "import sayso, pkgutil; names = [m.name for m in pkgutil.walk_packages(sayso.__path__, 'sayso.')]"
    )
    loaded = list_imported_modules(
        everything + "; [__import__(name) for name in names if name != 'sayso.__main__']"
    )
    assert "sayso.coordinator.loop" in loaded
    assert not loaded & {"torch", "ray", "sayso_serve", "av"}
