"""A sentence encoder, loaded by sentence-transformers so that its own pooling applies."""

import torch

from sayso.backend import Embeddings
from sayso.errors import Refused


class Model:
    def __init__(self, source: str, device: torch.device) -> None:
        from sentence_transformers import SentenceTransformer

        self._model = SentenceTransformer(source, device=str(device))

    def __call__(self, texts: list[str]) -> Embeddings:
        longest = max(map(len, self._model.tokenizer(texts, verbose=False)["input_ids"]))
        if longest > (limit := self._model.max_seq_length or longest):
            raise Refused(
                f"an answer has {longest} tokens, and the sentence encoder takes {limit}",
                field="max_new_tokens",
            )
        vectors: Embeddings = self._model.encode(texts, convert_to_numpy=True, show_progress_bar=False)
        return vectors
