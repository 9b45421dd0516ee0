"""Where the time of each workload goes, in-process."""

import threading
import time
from collections import Counter

from benchmarks.harness import describe_machine, load_workload
from benchmarks.harness.comparison import STANDARD_WORKLOADS, measure_matmul_flops
from benchmarks.harness.in_process import InProcessModel
from sayso_serve.engine.attention import TorchAttentionContext
from sayso_serve.engine.merged_linear import MergedLinear
from sayso_serve.engine.packed_runner import PackedRunner
from testkit import SMOL

spans = []


def instrument_method(kind, method, name, work=lambda *_: 0):
    stock = getattr(kind, method)

    def call_and_time(*arguments):
        started = time.perf_counter()
        output = stock(*arguments)
        concurrency = 2 if threading.current_thread().name.startswith("sayso-microbatch") else 1
        spans.append((name, (time.perf_counter() - started) / concurrency, work(*arguments)))
        return output

    setattr(kind, method, call_and_time)


def main():
    instrument_method(
        MergedLinear, "forward", "linear", lambda layer, inputs: 2 * inputs.numel() * sum(layer.output_sizes)
    )
    instrument_method(TorchAttentionContext, "attend", "attention")
    instrument_method(PackedRunner, "step", "passes")
    print(f"{SMOL}, float32, {describe_machine()}, {measure_matmul_flops() / 1e9:.0f} GFLOP/s.")
    with InProcessModel(SMOL) as local:
        for name in STANDARD_WORKLOADS:
            spans.clear()
            seconds, shares = local.time_job(load_workload(name))[0], Counter()
            for part, taken, _ in spans:
                shares[part] += taken / seconds
            rate = sum(work for *_, work in spans) / (shares["linear"] * seconds)
            rest = shares["passes"] - shares["linear"] - shares["attention"]
            print(
                f"{name:17} {seconds:.1f} s  linear {shares['linear']:.0%} at {rate / 1e9:.0f} GFLOP/s  "
                f"attention {shares['attention']:.0%}  rest of the passes {rest:.0%}  "
                f"between passes {1 - shares['passes']:.0%}",
                flush=True,
            )


if __name__ == "__main__":
    main()
