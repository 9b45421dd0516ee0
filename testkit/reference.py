"""The reference: transformers, one prompt at a time."""

import torch


def _build_inputs(prompt):
    if isinstance(prompt, list):
        return {
            "input_ids": torch.tensor([prompt]),
            "attention_mask": torch.ones(1, len(prompt), dtype=torch.long),
        }
    return dict(prompt)


@torch.no_grad()
def compute_distributions(model, prompt, answer):
    """`prompt` is a list of ids, or a processor's output."""
    inputs = _build_inputs(prompt)
    ids = torch.cat([inputs["input_ids"], torch.tensor([answer[:-1]], dtype=torch.long)], 1)
    logits = model(**inputs | {"input_ids": ids, "attention_mask": torch.ones_like(ids)}).logits
    return logits[0, -len(answer) :].float().log_softmax(-1)


def compute_logprobs(model, prompt, answer):
    return compute_distributions(model, prompt, answer)[range(len(answer)), answer].tolist()


def generate_greedily(model, prompt, max_new_tokens):
    inputs = _build_inputs(prompt)
    output = model.generate(**inputs, max_new_tokens=max_new_tokens, do_sample=False)
    return output[0, inputs["input_ids"].shape[1] :].tolist()
