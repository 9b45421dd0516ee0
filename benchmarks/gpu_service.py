"""The service on one CUDA GPU: two replicas that share it, and a model that Ray scales up from zero.

It uses the 1B Llama of `benchmarks.gpu`, and checks that both deployments give the same values.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.gpu import SIZES, create_random_model, release_memory
from benchmarks.harness import load_workload, time_job
from sayso import Client
from sayso_serve.background import service


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--size", choices=SIZES, default="1B")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        for part in create_random_model(options.size, options.device):
            part.save_pretrained(checkpoint := f"{directory}/model")
        release_memory()
        model = {"kind": "transformers", "model": checkpoint, "gpus": 0.3 * (options.device == "cuda")}
        models = {
            "pair": model | {"replicas": {"min": 2, "max": 2}},
            "idle": model | {"replicas": {"min": 0, "max": 1}},
        }
        started = time.perf_counter()
        with service({"models": models}, Path(directory)) as running, Client(running.url) as client:
            print(f"The service started in {time.perf_counter() - started:.0f} s", flush=True)
            values = {}
            for name, workload in [
                (name, w) for name in models for w in ("long-score", "short-generate", "short-score")
            ]:
                seconds, result, _ = time_job(client, load_workload(workload) | {"model": name})
                values[name, workload] = np.array(result.values)
                identity, replica_count = result.model, result.usage.replicas
                print(
                    f"{name} {workload}: {seconds:.2f} s, {replica_count} x {identity.device}",
                    flush=True,
                )
            first, second = (values[name, "long-score"] for name in models)
            print(
                f"long-score's values differ by {np.linalg.norm(first - second) / np.linalg.norm(first):.1%}"
            )
            print({each.name: each.fast_paths for each in client.models()})


if __name__ == "__main__":
    main()
