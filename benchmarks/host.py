"""The host's share of a job on a GPU, in this checkout and in release 0.2.1. It needs no GPU.

The model takes no time, so what remains is the estimator, tokenizing, scheduling and attention's metadata.
Kernel launches are left out, which favours 0.2.1: it launched hundreds for each pass. The versions take
turns, and each time is the median of its repeats.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from statistics import geometric_mean, median

from transformers import AutoTokenizer, LlamaConfig, LlamaForCausalLM

from benchmarks.harness import describe_machine, load_workload
from benchmarks.harness.comparison import LONG_WORKLOADS, STANDARD_WORKLOADS
from testkit import ROOT, SMOL

RELEASE_COMMIT = "87317f4"
ESTIMATOR_SIZES = [(14, 256), (60, 256), (150, 512)]


def save_narrow_model(directory):
    tokenizer = AutoTokenizer.from_pretrained(SMOL)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 4, "num_key_value_heads": 1}
    config = LlamaConfig(
        vocab_size=len(tokenizer), num_hidden_layers=1, max_position_embeddings=8192, **sizes
    )
    for part in (tokenizer, LlamaForCausalLM(config)):
        part.save_pretrained(directory)


def start_worker(version, root, checkpoint):
    paths = os.pathsep.join(str(root / name) for name in ("explain", "serve", ""))
    command = [sys.executable, "-P", ROOT / "benchmarks/harness/host_worker.py", version, checkpoint]
    environment = os.environ | {"PYTHONPATH": paths, "TRITON_INTERPRET": "1"}
    return subprocess.Popen(
        command, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    )


def time_request(worker, request):
    print(json.dumps(request), file=worker.stdin, flush=True)
    return float(worker.stdout.readline())


def compare_versions(workers, requests, repeat_count):
    ratios = []
    for name, request in requests.items():
        runs = [[time_request(worker, request) for worker in workers] for _ in range(1 + repeat_count)]
        before, after = map(median, zip(*runs[1:], strict=True))  # the first is a warm-up
        ratios.append(before / after)
        print(
            f"{name:28} 0.2.1 {before:6.3f} s  now {after:6.3f} s  {ratios[-1]:4.1f} times as fast",
            flush=True,
        )
    print(f"{'geometric mean':28} {geometric_mean(ratios):.1f} times as fast\n")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=[*STANDARD_WORKLOADS, *LONG_WORKLOADS])
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name, ExitStack() as stack:
        directory = Path(name)
        archive = subprocess.check_output(["git", "archive", RELEASE_COMMIT], cwd=ROOT)
        subprocess.run(["tar", "x"], input=archive, cwd=directory, check=True)
        save_narrow_model(checkpoint := directory / "model")
        workers = [
            stack.enter_context(start_worker(version, root, checkpoint))
            for version, root in (("released", directory), ("current", ROOT))
        ]
        print(describe_machine())
        compare_versions(workers, {name: load_workload(name) for name in options.workloads}, options.repeats)
        sizes = {f"{n} players, {budget} coalitions": (n, budget) for n, budget in ESTIMATOR_SIZES}
        compare_versions(workers, sizes, options.repeats)


if __name__ == "__main__":
    main()
