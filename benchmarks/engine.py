"""A job's time through HTTP, beside the fastest of the peer engines on the same coalitions.

They take turns. Each side's time includes decoding the answer that is explained, and their outputs are
compared. sayso's also includes choosing the coalitions and fitting the values.
"""

import argparse

from benchmarks.harness import describe_machine, load_workload, start_fresh_service, time_job
from benchmarks.harness.comparison import (
    STANDARD_WORKLOADS,
    count_matmul_flop,
    measure_matmul_flops,
    run_baseline,
)
from benchmarks.harness.llama_cpp import start_llama_generator
from benchmarks.harness.peer_engines import PeerEngines
from sayso import Request
from testkit import SMOL


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "workloads", nargs="*", default=STANDARD_WORKLOADS, help="names in benchmarks/workloads"
    )
    parser.add_argument("--model", default=SMOL)
    parser.add_argument("--llama-server", help="the path of llama.cpp's server, to time that too")
    options = parser.parse_args()
    peers, rate = PeerEngines(options.model), measure_matmul_flops()
    print(f"{options.model}, float32, {describe_machine()}, {rate / 1e9:.0f} GFLOP/s.")
    for name in options.workloads:
        with start_fresh_service(options.model) as (client, peak):
            seconds, result, coalitions = time_job(client, load_workload(name))
            memory = peak()
        job = (Request(**load_workload(name)), result, coalitions)
        share = count_matmul_flop(peers.padded, *job) / seconds / rate
        print(f"{name:24} sayso {seconds:.1f} s  {memory:.2f} GB  {share:.0%} of that rate", flush=True)
        stacks = [peers.time_job(*job)]
        print("    " + ", ".join(f"{timing.name} {timing.seconds:.1f} s" for timing in peers.timings))
        if options.llama_server and name.endswith("generate"):
            with start_llama_generator(options.llama_server, options.model) as answers:
                llama_seconds, agreement = run_baseline(peers.padded, *job, answers)
            print(f"    llama.cpp {llama_seconds:.1f} s")
            stacks.append((llama_seconds, "llama.cpp", agreement))
        peer_seconds, peer, agreement = min(stacks)
        print(
            f"    fastest: {peer}, {peer_seconds:.1f} s  ratio {peer_seconds / seconds:.2f}  {agreement}",
            flush=True,
        )


if __name__ == "__main__":
    main()
