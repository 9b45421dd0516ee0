"""On a CUDA GPU: the engine's tests, then the workloads in bfloat16 on Llamas with random weights.

It needs no Ray, and of the hub only SmolLM2's tokenizer. sayso's time is the median of three jobs, each with
an empty prefix cache. `--device cpu --sizes toy` only shows that this command works.
"""

import argparse
import gc
import os
import subprocess
import sys
import tempfile
import time

import torch
from huggingface_hub import is_offline_mode
from transformers import AutoModelForCausalLM, AutoTokenizer, LlamaConfig

from benchmarks.harness import load_workload
from benchmarks.harness.comparison import (
    LONG_WORKLOADS,
    STANDARD_WORKLOADS,
    count_matmul_flop,
    measure_matmul_flops,
)
from benchmarks.harness.in_process import InProcessModel
from benchmarks.harness.peer_engines import PeerEngines, has_vllm
from sayso import Request
from sayso_serve.backends.transformers import wrap_model
from sayso_serve.config import TransformersConfig
from testkit import SMOL

#: Width, the MLP's width, layers, and heads. Four heads share their keys.
SIZES = {"toy": (32, 64, 2, 4), "1B": (2048, 8192, 16, 32), "8B": (4096, 14336, 32, 32)}
ENGINE_TESTS = ["tests/serve/engine/test_engine.py", "tests/serve/engine/cuda_path_cases.py"]


def create_random_model(size, device):
    width, mlp_width, layers, heads = SIZES[size]
    tokenizer = AutoTokenizer.from_pretrained(SMOL)
    config = LlamaConfig(
        vocab_size=len(tokenizer),
        hidden_size=width,
        intermediate_size=mlp_width,
        num_hidden_layers=layers,
        num_attention_heads=heads,
        num_key_value_heads=heads // 4,
        max_position_embeddings=16384,
    )
    torch.manual_seed(0)
    with torch.device(device):
        return AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval(), tokenizer


def load_sayso(size, device, disabled_fast_paths=()):
    config = TransformersConfig(kind="transformers", model=size, disabled_fast_paths=disabled_fast_paths)
    model, tokenizer = create_random_model(size, device)
    started = time.perf_counter()
    backend = wrap_model(model, tokenizer, config, owns_model=True)
    causes = {name: cause for name, cause in backend.engine.fast_paths.causes.items() if cause}
    print(
        f"\n{size}: checks and graphs took {time.perf_counter() - started:.1f} s. Off: {causes}", flush=True
    )
    return InProcessModel(size, backend=backend)


def time_sayso(size, options):
    jobs = {}
    with load_sayso(size, options.device, options.disable) as local:
        for name in options.workloads:
            runs = [local.time_job(load_workload(name)) for _ in range(3)]
            jobs[name] = sorted(runs, key=lambda job: job[0])[1]
            seconds = " ".join(f"{run[0]:.3f}" for run in runs)
            print(f"{name:24} {seconds} s, {runs[0][1].usage.tokens_computed} tokens", flush=True)
    return jobs


def compare_with_peers(size, device, jobs):
    rate = measure_matmul_flops(device, torch.bfloat16, 256 if device == "cpu" else 8192)
    model, tokenizer = create_random_model(size, device)
    with tempfile.TemporaryDirectory() as directory:
        for part in (tokenizer, model) if has_vllm() else (tokenizer,):
            part.save_pretrained(directory)
        peers = PeerEngines(directory, device, "bfloat16", model)
    for name, (seconds, result, coalitions) in jobs.items():
        job = (Request(**load_workload(name)), result, coalitions)
        peer_seconds, peer, agreement = peers.time_job(*job)
        share = count_matmul_flop(peers.padded, *job) / seconds / rate
        print(
            f"{name:24} sayso {seconds:.2f} s, {share:.0%} of {rate / 1e12:.0f} TFLOP/s; "
            f"{peer} {peer_seconds:.2f} s; ratio {peer_seconds / seconds:.2f}; {agreement}\n    "
            + ", ".join(f"{timing.name} {timing.seconds:.2f}" for timing in peers.timings),
            flush=True,
        )


def release_memory():
    gc.collect()
    torch.cuda.empty_cache()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=[*STANDARD_WORKLOADS, *LONG_WORKLOADS])
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=["1B", "8B"])
    parser.add_argument("--disable", nargs="+", default=[], help="fast paths to turn off")
    parser.add_argument("--skip-tests", action="store_true")
    parser.add_argument("--skip-peers", action="store_true")
    options = parser.parse_args()
    if options.device == "cuda" and not torch.cuda.is_available():
        sys.exit("torch finds no CUDA GPU")
    if options.device == "cuda" and not options.skip_tests:
        tests = [sys.executable, "-m", "pytest", *ENGINE_TESTS]
        if is_offline_mode():
            tests += ["-k", "not real_models"]
        subprocess.run(tests, env=os.environ | {"SAYSO_TEST_DEVICE": "cuda"}, check=True)
    for size in options.sizes:
        jobs = time_sayso(size, options)
        release_memory()
        if not options.skip_peers:
            compare_with_peers(size, options.device, jobs)
            release_memory()


if __name__ == "__main__":
    main()
