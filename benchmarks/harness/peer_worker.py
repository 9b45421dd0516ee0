"""Runs the peers for `benchmarks.harness.peers.Peers`, in the Python that has them.

Lines of JSON pass through the standard streams: a task in, any masks out and their values in, a result out.
"""

import json
import os
import sys
import time
import warnings

import numpy as np

_OPTIONS = {"KernelSHAP": {"pairing_trick": True}, "RegressionMSR": {"index": "SV"}}


def run_shapiq(name, n, budget, seed):
    from shapiq import approximator
    from threadpoolctl import threadpool_limits

    def game(masks):
        print(json.dumps({"masks": np.atleast_2d(masks).tolist()}), file=pipe)
        return np.array(json.loads(input()))

    estimator = getattr(approximator, name)(n=n, random_state=seed, **_OPTIONS.get(name, {}))
    with threadpool_limits(1):  # its tree libraries are quicker so, with so few rows
        found = estimator.approximate(budget, game)
    return [float(found[(i,)]) for i in range(n)]


def time_mllm_shap(model, messages, players, scores, max_new_tokens):
    """Seconds for each coalition. Its prefix cache raises an error on this transformers."""
    from mllm_shap import ConversationSnapshot, ExplainConfig, ExplainRunner, Message, Role, Turn

    turns = [Turn(messages=(Message(role=Role[m["role"].upper()], text=m["content"]),)) for m in messages]

    explanation = {
        "estimator": "leverage",
        "value_fn": "tf_logprob" if scores else "tfidf_cosine",
        "players": "tokens" if players == "words" else players,  # its tokens lie between spaces
        "budget": {"evaluations": 2},  # which it raises to two for each player
        "archive": {"path": ""},
    }
    config = {
        "backend": {"kind": "transformers", "model_id": model, "options": {"dtype": "float32"}},
        "generation": {"max_new_tokens": max_new_tokens},
        "explanation": explanation,
    }
    runner = ExplainRunner(ExplainConfig.model_validate(config))
    return _measure_seconds_per_prompt(lambda: runner.explain_sync(ConversationSnapshot.from_turns(turns)))


def _measure_seconds_per_prompt(work):
    """From one prompt's first pass to the next one's, leaving out loading and the explained answer."""
    import torch

    starts = []

    def note(module, arguments):
        if isinstance(module, torch.nn.Embedding) and arguments[0].shape[-1] > 1:
            starts.append(time.perf_counter())

    with torch.nn.modules.module.register_module_forward_pre_hook(note):
        work()
    return np.diff(starts[2:]).mean()


def time_captum(model, messages, players, answer):
    """Seconds for each coalition. It only scores, and is fastest with the answer in one pass."""
    from captum.attr import LLMAttribution, ShapleyValueSampling, TextTemplateInput
    from transformers import AutoModelForCausalLM, AutoTokenizer

    tokenizer, network = (
        AutoTokenizer.from_pretrained(model),
        AutoModelForCausalLM.from_pretrained(model, dtype="float32"),
    )
    whole = tokenizer.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)
    prompt = TextTemplateInput(whole.replace(" ".join(players), " ".join(["{}"] * len(players))), players)
    method = LLMAttribution(ShapleyValueSampling(network), tokenizer)
    return _measure_seconds_per_prompt(
        lambda: method.attribute(prompt, target=answer, n_samples=2, forward_in_tokens=False)
    )


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    pipe = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # the libraries print
    for line in sys.stdin:
        task, *arguments = json.loads(line)
        result = {"shapiq": run_shapiq, "mllm-shap": time_mllm_shap, "Captum": time_captum}[task](*arguments)
        print(json.dumps({"result": result}), file=pipe)
