"""One engine, shared by several keys and jobs."""

import contextvars
import threading

import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM

from sayso_serve.engine import DecodeTask, Engine, ModelInput, ScoreTask
from sayso_serve.engine.batch import PassBudget
from sayso_serve.fairness import Caller, current_caller
from testkit import reference

PROMPT = list(range(10, 40))


@pytest.fixture
def start(checkpoints):
    engines = []

    def start(name="llama"):
        engines.append(Engine(AutoModelForCausalLM.from_pretrained(checkpoints(name)), owns_model=True))
        return engines[-1]

    yield start
    for engine in engines:
        engine.close()


def create_task(owner, job, kind, prompt, rest):
    def make():
        current_caller.set(Caller(owner, job))
        return kind(ModelInput(prompt), rest)

    return contextvars.copy_context().run(make)


def run_tasks(engine, tasks):
    """Gives the tasks in the order that they ended."""
    ended, all_ended = [], threading.Event()
    for task in tasks:
        task.future.add_done_callback(
            lambda _, task=task: ended.append(task) or (len(ended) == len(tasks) and all_ended.set())
        )
    engine.submit(tasks)
    assert all_ended.wait(120)
    assert not any(task.future.exception() for task in tasks)
    return ended


def test_keys_share_no_padded_prefix_and_one_keys_jobs_do(start):
    engine, computed = start("hybrid"), []
    for by in (("ann", "1"), ("ann", "2"), ("bob", "3")):
        tasks = run_tasks(engine, [create_task(*by, ScoreTask, [*PROMPT, last], [7]) for last in (1, 2)])
        computed.append(sum(task.uncached_token_count for task in tasks))
    assert computed == [32, 2, 32]


def test_keys_share_no_cache_entry_and_one_keys_jobs_do(start):
    engine = start()
    tasks = [create_task(*by, ScoreTask, PROMPT, [7]) for by in (("ann", "1"), ("bob", "2"), ("ann", "3"))]
    for task in tasks:
        run_tasks(engine, [task])
    assert [task.uncached_token_count for task in tasks] == [30, 30, 1]


@pytest.mark.parametrize("name", ["llama", "alibi"], ids=["packed", "padded"])
def test_short_job_finishes_before_a_long_one(start, checkpoints, name):
    engine = start(name)
    engine.budget = PassBudget(token_count=128, logits_count=128, batch_size=8)
    long = [
        create_task("ann", "long", ScoreTask, [1 + i // 200, 1 + i % 200, *PROMPT], [7]) for i in range(400)
    ]
    short = create_task("ann", "short", DecodeTask, [250, *PROMPT], 40)  # its ids sort last
    assert run_tasks(engine, [*long, short]).index(short) < 60
    model = AutoModelForCausalLM.from_pretrained(checkpoints(name))
    assert short.answer == reference.generate_greedily(model, short.prompt.ids, 40)


def test_thread_count_can_change(start):
    engine, cores = start(), torch.get_num_threads()
    found = []
    for engine.thread_count in (1, 2, cores):
        tasks = [ScoreTask(ModelInput([i, *PROMPT]), [7]) for i in range(8)]
        run_tasks(engine, tasks)
        assert bool(engine.packed.model_runner.pool) == (engine.thread_count % 2 == 0)
        found.append(np.ravel([task.logprobs for task in tasks]))
    assert np.allclose(found, found[0], atol=1e-4)
