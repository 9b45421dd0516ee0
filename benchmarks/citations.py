"""The precision and the recall of `Result.get_citations`, on answers whose sources are known.

Each answer has three claims, of which one is unsupported. The texts and their labels are model-labelled. The
constants in `sayso.citations` were set on the tuning split alone. A citation is one claim and one source.
"""

import argparse
import json
from pathlib import Path

from sayso import Result
from sayso_serve.config import DEFAULT_MODEL, Config
from sayso_serve.local import Local

DOCUMENTS = json.loads(Path(__file__).with_suffix(".json").read_bytes())


def build_messages(context, answer):
    question = {"type": "text", "text": f"\n\nQuestion: {answer['question']}", "explain": False}
    return [
        {"role": "user", "content": [{"type": "text", "text": context}, question]},
        {"role": "assistant", "content": " ".join(answer["claims"])},
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--split", choices=["tuning", "test"], default="test")
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--budget", type=int, default=32)
    parser.add_argument("--results", type=Path, help="a directory that keeps the results, for the next run")
    options = parser.parse_args()
    cases = [
        (each["context"], answer)
        for each in DOCUMENTS
        if each["split"] == options.split
        for answer in each["answers"]
    ]
    expected, actual, unsupported_count = set(), set(), 0
    with Local(Config(models={"model": {"kind": "transformers", "model": options.model}})) as local:
        for index, (context, answer) in enumerate(cases):
            path = options.results and options.results / f"{options.split}-{index}.json"
            if path and path.exists():
                result = Result.load(path)
            else:
                result = local.explain(
                    build_messages(context, answer),
                    players="sentences",
                    budget=options.budget,
                    progress=False,
                )
                if path:
                    result.save(path)
            for citation, (claim, sources) in zip(
                result.get_citations(), answer["claims"].items(), strict=True
            ):
                expected |= {(claim, source) for source in sources}
                actual |= {(claim, source) for source in citation.source_indices}
                unsupported_count += not sources
    unsupported_cited = {claim for claim, _ in actual} - {claim for claim, _ in expected}
    print(
        f"{len(cases)} answers: precision {len(expected & actual) / len(actual):.1%}, "
        f"recall {len(expected & actual) / len(expected):.1%}. "
        f"{len(unsupported_cited)} of {unsupported_count} unsupported claims got a source."
    )
    print("Wrong:", sorted(actual - expected), "\nMissed:", sorted(expected - actual))


if __name__ == "__main__":
    main()
