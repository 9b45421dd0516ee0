"""A natural language inference model."""

import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from sayso.errors import Refused
from sayso_serve.checkpoints import check_complete

BATCH_SIZE = 16


class Model:
    def __init__(self, source: str, device: torch.device) -> None:
        self._tokenizer = AutoTokenizer.from_pretrained(source, trust_remote_code=False)
        self._model, report = AutoModelForSequenceClassification.from_pretrained(
            source, dtype=torch.float32, device_map=device, trust_remote_code=False, output_loading_info=True
        )
        check_complete(report["missing_keys"])
        config = self._model.config
        labels = {label.lower(): index for index, label in config.id2label.items()}
        if "entailment" not in labels:
            raise ValueError(f"it has no label `entailment`, only {', '.join(labels)}")
        self._label = labels["entailment"]
        self._limit = min(self._tokenizer.model_max_length, config.max_position_embeddings)

    def __call__(self, premises: list[str], hypothesis: str) -> list[float]:
        probabilities: dict[str, float] = {}
        by_length = sorted(premises, key=len)
        for start in range(0, len(premises), BATCH_SIZE):
            texts = by_length[start : start + BATCH_SIZE]
            batch = self._tokenizer(
                texts, [hypothesis] * len(texts), padding=True, split_special_tokens=True, return_tensors="pt"
            )
            if (length := batch["input_ids"].shape[1]) > self._limit:
                raise Refused(
                    f"two answers make {length} tokens, and the NLI model takes {self._limit}",
                    field="max_new_tokens",
                )
            logits = self._model(**batch.to(self._model.device)).logits
            probabilities.update(zip(texts, logits.softmax(-1)[:, self._label].tolist(), strict=True))
        return [probabilities[premise] for premise in premises]
