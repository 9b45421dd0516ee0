"""The standard baseline: what a careful user writes with transformers alone.

Left padding, logits only at the answer's positions, and length-sorted batches: 8 to score, 64 to generate.
"""

import copy

import numpy as np
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from sayso.backend import count_common_prefix


class PaddedBaseline:
    """`name` is the checkpoint. With `model`, only its tokenizer is loaded."""

    def __init__(self, name, device="cpu", dtype="float32", model=None):
        self.tokenizer = AutoTokenizer.from_pretrained(name, padding_side="left")
        self.tokenizer.pad_token = self.tokenizer.pad_token or self.tokenizer.eos_token
        self.model = model or AutoModelForCausalLM.from_pretrained(name, dtype=dtype, device_map=device)
        self.score_batch, self.generate_batch = 8, 64
        self.generate([self.encode([{"role": "user", "content": "Warm up."}])], 4)

    def encode(self, messages):
        if not self.tokenizer.chat_template:
            text = "\n".join(message["content"] for message in messages)
            return self.tokenizer(text).input_ids or [self.tokenizer.bos_token_id]
        return self.tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_dict=False)

    def encode_all(self, conversations):
        return (
            self.encode(conversations) if self.tokenizer.chat_template else [*map(self.encode, conversations)]
        )

    def answers(self, prompts, max_new_tokens):
        return self.tokenizer.batch_decode(self.generate(prompts, max_new_tokens), skip_special_tokens=True)

    @torch.inference_mode()
    def generate(self, prompts, max_new_tokens):
        """Each prompt's answer, as ids up to and with its stop token."""
        answers, stop = [None] * len(prompts), self.tokenizer.eos_token_id
        options = {"max_new_tokens": max_new_tokens, "do_sample": False, "pad_token_id": stop}
        for rows, batch in self._iterate_batches(prompts, self.generate_batch):
            output = self.model.generate(**batch, **options)
            for row, ids in zip(rows, output[:, batch["input_ids"].shape[1] :].tolist(), strict=True):
                answers[row] = ids[: ids.index(stop) + 1] if stop in ids else ids
        return answers

    @torch.inference_mode()
    def score(self, prompts, answer):
        values = [None] * len(prompts)
        for rows, batch in self._iterate_batches(prompts, self.score_batch, answer[:-1]):
            start = batch["cache"].get_seq_length() if "cache" in batch else 0
            positions = (batch["attention_mask"].cumsum(1) - 1).clamp(min=0)
            batch |= {"input_ids": batch["input_ids"][:, start:], "position_ids": positions[:, start:]}
            logits = self.model(**batch, logits_to_keep=len(answer), use_cache=bool(start)).logits
            totals = logits.float().log_softmax(-1)[:, range(len(answer)), answer].sum(1)
            for row, total in zip(rows, totals.tolist(), strict=True):
                values[row] = total
        return values

    def _iterate_batches(self, prompts, size, suffix=()):
        order = sorted(range(len(prompts)), key=lambda row: len(prompts[row]))
        for at in range(0, len(order), size):
            rows = order[at : at + size]
            width = len(prompts[rows[-1]]) + len(suffix)
            table = np.zeros((2, len(rows), width), np.int64)
            for index, row in enumerate(rows):
                ids = [*prompts[row], *suffix]
                table[0, index, -len(ids) :], table[1, index, -len(ids) :] = ids, 1
            ids, mask = torch.from_numpy(table).to(self.model.device)
            yield rows, {"input_ids": ids, "attention_mask": mask}


class SharedPrefixBaseline(PaddedBaseline):
    """The prefix of all prompts is computed once. The padding goes between it and each prompt's rest."""

    def _iterate_batches(self, prompts, size, suffix=()):
        length = min(count_common_prefix(min(prompts), max(prompts)), min(map(len, prompts)) - 1)
        if len(prompts) == 1 or not length:
            yield from super()._iterate_batches(prompts, size, suffix)
            return
        prefix = torch.tensor([prompts[0][:length]], device=self.model.device)
        prefix_cache = self.model(prefix, logits_to_keep=1).cache
        for rows, batch in super()._iterate_batches([prompt[length:] for prompt in prompts], size, suffix):
            ids, cache = prefix.expand(len(rows), -1), copy.deepcopy(prefix_cache)
            cache.reorder_cache(prefix.new_zeros(len(rows)))
            yield (
                rows,
                {
                    "input_ids": torch.cat([ids, batch["input_ids"]], 1),
                    "attention_mask": torch.cat([torch.ones_like(ids), batch["attention_mask"]], 1),
                    "cache": cache,
                },
            )
