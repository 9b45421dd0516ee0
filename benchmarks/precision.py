"""How far half precision moves exact values from float32's, and how often the intervals cover those."""

import argparse

import numpy as np

from benchmarks.harness import describe_machine
from benchmarks.harness.in_process import InProcessModel
from testkit import SMOL

_CONTEXT = (
    "The mill was built in 1871. It ground barley until 1954. A flood took its wheel in 1968. "
    "The village bought it for one pound. It is now a library. When did it stop grinding?"
)
REQUESTS = [
    ("Is a tomato a fruit or not?", "A tomato is a fruit."),
    ("Who wrote the play Romeo and Juliet?", "William Shakespeare wrote it."),
    ("Name the largest planet near our sun", "Jupiter"),
    ("Can I return shoes after two months?", "No, returns are possible for 30 days only."),
    ("What is seven times eight?", "56"),
    ("Write one word that means happy", "Joyful."),
    ("Why is the sea so salty?", "Rivers wash minerals from rocks into it."),
    ("Give me a Python function that adds", "def add(a, b):\n    return a + b"),
    ("Is this review positive: awful food", "No"),
    ("Where do penguins live in the wild?", "They live in Antarctica."),
    ("Wie heißt die Hauptstadt von Polen?", "Warschau."),
    (_CONTEXT, "It stopped grinding in 1954."),
]


def explain_all(model, dtype, value):
    options = {"value": value, "max_new_tokens": 16, "budget": 128}
    with InProcessModel(model, accelerated=True, dtype=dtype) as local:
        return [
            local.time_job(
                {
                    "messages": prompt,
                    "answer": answer,
                    "players": "sentences" if prompt == _CONTEXT else "words",
                }
                | options
            )[1]
            for prompt, answer in REQUESTS
        ]


def summarize_errors(results, references):
    movements, widths, covered = [], [], []
    for result, reference in zip(results, references, strict=True):
        expected, norm = np.array(reference.values), np.linalg.norm(reference.values)
        movements.append(np.linalg.norm(result.values - expected) / norm)
        widths.append(np.linalg.norm(np.subtract(result.high, result.values)) / norm)
        covered += [*((result.low <= expected + 1e-9) & (expected - 1e-9 <= result.high))]
    return (
        f"movement {np.median(movements):.2%} (at most {max(movements):.2%})  "
        f"half width {np.median(widths):.2%} (at most {max(widths):.2%})  "
        f"coverage {np.mean(covered):.0%} of {len(covered)}"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=SMOL)
    parser.add_argument("--value", default="answer_logprob")
    options = parser.parse_args()
    print(
        f"{options.model}, {options.value}, {describe_machine()}. Medians over prompts, as shares of the "
        "values' norm."
    )
    references = explain_all(options.model, "float32", options.value)
    for dtype in ("bfloat16", "float16"):
        results = explain_all(options.model, dtype, options.value)
        print(f"{dtype:9} {summarize_errors(results, references)}", flush=True)


if __name__ == "__main__":
    main()
