"""Value functions that compare a coalition's generated answer with the explained one."""

import math
from collections import Counter

import numpy as np

from sayso.splitting.split import split_terms
from sayso.values.base import Floats, Reply, Source, ValueFunction

#: The smoothed inverse document frequency, ln((1 + 2) / (1 + 1)) + 1, of a term in one answer of two.
_IDF_OF_UNSHARED = math.log(1.5) + 1


def compute_cosine(a: Floats, b: Floats) -> float:
    """Two zero vectors, as of two empty answers, are alike."""
    norm = float(np.linalg.norm(a) * np.linalg.norm(b))
    return float(np.clip(a @ b / norm, -1, 1)) if norm else float(np.array_equal(a, b))


class TfidfCosine(ValueFunction):
    """The weights are fitted on the two answers alone, so a value never depends on other coalitions."""

    needs_text = True

    def score(self, reply: Reply, reference: Reply) -> float:
        a, b = Counter(split_terms(reply.text)), Counter(split_terms(reference.text))
        counts = np.array([(a[term], b[term]) for term in a | b], float)
        counts[counts.min(1) == 0] *= _IDF_OF_UNSHARED
        return compute_cosine(*counts.T)


class WordErrorRate(ValueFunction):
    """Minus the word error rate, so that here too a higher value is closer to the answer."""

    needs_text = True

    def score(self, reply: Reply, reference: Reply) -> float:
        expected = np.array(split_terms(reference.text))
        steps = np.arange(len(expected) + 1)
        distances = steps
        for word in split_terms(reply.text):
            best = np.minimum(distances[1:] + 1, distances[:-1] + (expected != word))
            distances = np.minimum.accumulate(np.r_[distances[0] + 1, best] - steps) + steps
        return -int(distances[-1]) / len(expected)


class EmbeddingCosine(ValueFunction):
    needs_embeddings = True
    source: Source | None = None

    def get_embedding_source(self) -> Source | None:
        return self.source

    def score(self, reply: Reply, reference: Reply) -> float:
        return compute_cosine(reply.embedding, reference.embedding)


class Entailment(ValueFunction):
    """The probability, by an NLI model, that the coalition's answer entails the explained one."""

    needs_entailment = True

    def score(self, reply: Reply, reference: Reply) -> float:
        return reply.entailment
