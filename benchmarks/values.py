"""What each value function costs on short-generate, beside tfidf_cosine, and what reanalysis costs."""

from benchmarks.harness import describe_machine, load_workload, start_fresh_service, time_job
from testkit import SMOL

SOURCES = ["static", "contextual"]


def main():
    print(f"{SMOL}, float32, {describe_machine()}.")
    request = load_workload("short-generate")
    with start_fresh_service(SMOL) as (client, _):
        base, result, _ = time_job(client, request)
        print(f"{'tfidf_cosine':28} {base:5.1f} s")
        again = client.job(next(client.jobs()).id).reanalyze(value="word_error_rate").wait().usage
        print(f"{'reanalysis, word_error_rate':28} {again.seconds:5.1f} s  {again.evaluations} model calls")
    for source in SOURCES:
        with start_fresh_service(SMOL) as (client, _):
            seconds, result, _ = time_job(
                client, request | {"value": {"name": "embedding_cosine", "source": source}}
            )
        print(
            f"{'embedding_cosine, ' + source:28} {seconds:5.1f} s  {seconds / base:.2f} times  "
            f"{result.usage.embeddings} texts embedded",
            flush=True,
        )


if __name__ == "__main__":
    main()
