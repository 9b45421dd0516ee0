"""Runs tasks on an engine, and compares them with plain transformers."""

import os
import random

import numpy as np
import pytest

from sayso_serve.engine import DecodeTask, ModelInput, ScoreTask
from testkit import reference

DEVICE = os.environ.get("SAYSO_TEST_DEVICE", "cpu")  # of the engine; the reference stays on the CPU


def run_tasks(engine, tasks):
    engine.submit(tasks)
    for task in tasks:
        task.future.result(timeout=120)
    return tasks


def create_branching_prompts(count=10, longest=30):
    """Prompts that branch off each other, with a one-token prompt, a repeat and a prefix among them."""
    rng = random.Random(0)
    prompts = [[5], [5, 6, 7, 8], [5, 6, 7, 8], [5, 6]]
    while len(prompts) < count:
        prefix = rng.choice(prompts)
        prompts.append(
            (prefix[: rng.randint(1, len(prefix))] + rng.sample(range(10, 250), rng.randint(1, 20)))[:longest]
        )
    return prompts


def assert_matches_reference(engine, model, prompts, answer, new_tokens=6, tolerance=1e-4):
    scores = [ScoreTask(ModelInput(prompt), answer) for prompt in prompts]
    decodes = [DecodeTask(ModelInput(prompt), new_tokens) for prompt in prompts]
    run_tasks(engine, scores + decodes)
    for prompt, score, decode in zip(prompts, scores, decodes, strict=True):
        assert np.ravel(score.logprobs) == pytest.approx(
            reference.compute_logprobs(model, prompt, answer), abs=tolerance
        )
        assert decode.answer == reference.generate_greedily(model, prompt, new_tokens)
    return scores + decodes


def count_reused_tokens(tasks):
    return sum(len(task.tokens) - task.uncached_token_count for task in tasks)
