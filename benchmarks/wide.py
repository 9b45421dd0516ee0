"""Inputs and models unlike the workloads. Name some of the parts, or none for all."""

import tempfile

import numpy as np
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, Gemma3TextConfig, Lfm2Config

from benchmarks.harness import run_parts
from benchmarks.harness.comparison import run_baseline
from benchmarks.harness.in_process import InProcessModel
from benchmarks.harness.padded_baseline import PaddedBaseline
from sayso import Request
from testkit import ENCODER, GPT2, NLI, SMOL, pinned_part, user_message

SCORE, GENERATE = {"value": "answer_logprob"}, {"value": "tfidf_cosine"}
ASK = {
    "messages": "Why do cats purr when they are happy, and do lions purr too?",
    "max_new_tokens": 16,
} | GENERATE
NAMES = "Ada Bo Cy Di Ed Flo Gus Hal Ivy Jo Kit Lou Max Ned Pam Rex Sam Tom Val Zoe".split()
DEEDS = "sings naps cooks runs reads swims paints drives skates knits".split()
FILLER = [f"{name} {deed}." for deed in DEEDS for name in NAMES]


def compare_with_padded(label, local, baseline, fields, every=1):
    seconds, result, coalitions = local.time_job(fields)
    baseline_seconds, agreement = run_baseline(baseline, Request(**fields), result, coalitions, every=every)
    times = (
        f"sayso {seconds:6.1f} s  padded {baseline_seconds:6.1f} s  ratio {baseline_seconds / seconds:5.2f}"
    )
    print(f"{label:40} {len(coalitions):4} coalitions  {times}  {agreement}", flush=True)
    return result


def inputs():
    """In-process, beside padded batches."""
    baseline = PaddedBaseline(SMOL)
    with InProcessModel(SMOL) as local:
        few = {"messages": "Describe the moon", "max_new_tokens": 32}
        compare_with_padded("3 words, score", local, baseline, few | SCORE)
        compare_with_padded("3 words, generate", local, baseline, few | GENERATE)
        long = _build_system_prompt_request(570) | SCORE | {"budget": 64}
        print(f"The next prompt has {len(baseline.encode(long['messages'][:1]))} tokens of system message.")
        compare_with_padded("long system prompt, score", local, baseline, long, every=32)
        story = {"messages": "Tell a long story about a fox", "max_new_tokens": 128, "budget": 16}
        compare_with_padded("128 new tokens, generate", local, baseline, story | GENERATE)


def document():
    """200 sentences, with two planted facts that the answer needs."""
    sentences, places = FILLER[:198], [57, 141]
    sentences.insert(places[0], "The safe is in the cellar.")
    sentences.insert(places[1], "The code of the safe is 4817.")
    messages = user_message(" ".join(sentences), pinned_part("\n\nWhere is the safe, and what is its code?"))
    answer = "It is in the cellar, and its code is 4817."
    fields = SCORE | {"messages": messages, "players": "sentences", "answer": answer, "budget": 200}
    with InProcessModel(SMOL) as local:
        result = compare_with_padded("200 sentences, score", local, PaddedBaseline(SMOL), fields, every=25)
    for span in (answer, "cellar", "4817"):
        ranks = np.argsort(np.argsort(result.for_span(span).values)[::-1])[places] + 1
        print(f"The two facts' ranks for {span!r}: {ranks}")


def models():
    """In-process, beside padded batches. The last two have random weights: a hybrid takes the padded path."""
    size = {"vocab_size": 49152, "hidden_size": 512, "intermediate_size": 2048, "num_hidden_layers": 12}
    size |= {"num_attention_heads": 8, "num_key_value_heads": 4}
    configs = {
        "hybrid": Lfm2Config(**size, layer_types=["conv", "conv", "full_attention"] * 4),
        "window of 128": Gemma3TextConfig(**size, head_dim=64, query_pre_attn_scalar=64, sliding_window=128),
    }
    _compare_scoring_and_generation("360M", SMOL.replace("135", "360"), {"": ASK | {"budget": 24}})
    _compare_scoring_and_generation("GPT-2", GPT2, {"": ASK | {"budget": 48}})
    cases = {"": ASK | {"budget": 48}, ", system prompt": _build_system_prompt_request(60) | {"budget": 32}}
    for label, config in configs.items():
        with tempfile.TemporaryDirectory() as directory:
            torch.manual_seed(0)
            AutoModelForCausalLM.from_config(config).save_pretrained(directory)
            AutoTokenizer.from_pretrained(SMOL).save_pretrained(directory)
            _compare_scoring_and_generation(label, directory, cases)


def _compare_scoring_and_generation(label, model, cases):
    baseline = PaddedBaseline(model)
    with InProcessModel(model) as local:
        for case, fields in cases.items():
            compare_with_padded(f"{label}{case}, score", local, baseline, fields | SCORE)
            compare_with_padded(f"{label}{case}, generate", local, baseline, fields)


def _build_system_prompt_request(sentences):
    rules = {"role": "system", "content": "The staff: " + " ".join((FILLER * 3)[:sentences])}
    return ASK | {"messages": [rules, *user_message(ASK["messages"])]}


def options():
    """In-process: each value function, and each kind of player, at 24 coalitions."""
    values = ["answer_logprob", "answer_jsd", "tfidf_cosine", "word_error_rate", "entailment"]
    values += [{"name": "contrastive", "foil": "No."}, {"name": "label_margin", "labels": ["Yes", "No"]}]
    values += [
        {"name": "embedding_cosine", "source": source} for source in ("static", "contextual", "encoder")
    ]
    text = [
        {"role": "user", "content": f"{first}\n\n{second}"}
        for first, second in zip(FILLER[:5], FILLER[45:], strict=False)
    ]
    cases = {str(value): {"value": value} for value in values}
    for kind in ("words", "sentences", "paragraphs", "messages", "tokens"):
        cases[kind] = SCORE | {"players": kind, "messages": text, "max_new_tokens": 4}
    with InProcessModel(
        SMOL, auxiliary_models={"encoder": {"model": ENCODER}, "entailment": {"model": NLI}}
    ) as local:
        for value in ("entailment", "embedding_cosine"):  # loads the two helpers
            local.time_job({"messages": "Hi", "value": value, "max_new_tokens": 1})
        for label, fields in cases.items():
            seconds, result, _ = local.time_job(ASK | {"budget": 24} | fields)
            print(
                f"{label:56} {seconds:5.1f} s  {1000 * seconds / result.usage.tokens_computed:.1f} ms a token"
            )


def many():
    """In-process: 32 small jobs at once, beside four of them in turn."""
    jobs = [{"messages": FILLER[i * 6], "max_new_tokens": 16} | GENERATE for i in range(32)]
    with InProcessModel(SMOL) as local:
        together, _ = local.time_jobs(jobs)
        alone = 8 * sum(local.time_job(job)[0] for job in jobs[::8])
    print(f"32 jobs: {together:.1f} s at once, {alone:.1f} s in turn, ratio {alone / together:.2f}")


PARTS = {part.__name__: part for part in (inputs, document, models, options, many)}

if __name__ == "__main__":
    run_parts(__doc__, PARTS)
