"""The service's answer_logprob values against the stored tables of benchmarks/games."""

import argparse
import json
from pathlib import Path

import numpy as np

from benchmarks.harness import start_fresh_service, time_job
from testkit import SMOL, pinned_part, user_message

SCORED = ["refund_words", "sentiment_words", "bridge_sentences"]


def load_scored_game(name):
    """A table, its description, and the request that plays its game."""
    table = np.load(Path(__file__).parent / "games" / f"{name}.npz")
    meta = json.loads(str(table["meta"]))
    messages = [{"role": "system", "content": meta["system"]}] if meta["system"] else []
    messages += user_message(
        pinned_part(meta["before"]), " ".join(meta["players"]), pinned_part(meta["after"])
    )
    fields = {"players": name.partition("_")[2], "max_new_tokens": meta["max_new_tokens"]}
    return table, meta, {"messages": messages, "value": "answer_logprob", **fields}


def get_stored_value(table, mask):
    return table["values"][np.dot(mask, 1 << np.arange(len(mask)))]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--budget", type=int, default=8192, help="the default covers every row")
    budget = parser.parse_args().budget
    with start_fresh_service(SMOL) as (client, peak):
        for name in SCORED:
            table, _, request = load_scored_game(name)
            _, _, coalitions = time_job(client, request | {"budget": budget})
            max_difference = max(abs(row.value - get_stored_value(table, row.mask)) for row in coalitions)
            print(
                f"{name:17} {len(coalitions)} coalitions within {max_difference:.1e}  ({peak():.2f} GB)",
                flush=True,
            )


if __name__ == "__main__":
    main()
