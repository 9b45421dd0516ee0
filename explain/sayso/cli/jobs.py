"""`sayso jobs`: the jobs on a service."""

from itertools import islice
from typing import TYPE_CHECKING, Annotated

import typer

from sayso.cli.options import AsJson, Out, Overwrite, create_command_group, create_option, format_examples
from sayso.errors import NotFound

if TYPE_CHECKING:
    from collections.abc import Callable, Iterable

    from sayso.client import Client, JobHandle
    from sayso.schema import Job

app = create_command_group(
    "List, show, refine, cancel or delete a service's jobs.",
    format_examples("sayso jobs list", "sayso jobs show ID --out result.html", "sayso jobs delete ID ID"),
)

Url = Annotated[
    str | None, create_option("url", "The service. By default SAYSO_URL, then http://127.0.0.1:8000.")
]
Id = Annotated[str, typer.Argument(metavar="ID", show_default=False)]
Ids = Annotated[list[str], typer.Argument(metavar="ID...", show_default=False)]


@app.command("list", epilog=format_examples("sayso jobs list --limit 5", "sayso jobs list | grep failed"))
def list_jobs(
    url: Url = None,
    limit: Annotated[int | None, create_option("n", "List only the newest n.", ge=1)] = None,
    as_json: AsJson = False,
) -> None:
    """List the jobs, newest first."""
    with _create_client(url) as client:
        _print_jobs(islice(client.jobs(), limit), as_json)


@app.command("show", epilog=format_examples("sayso jobs show ID", "sayso jobs show ID --out result.html"))
def show_job(
    job_id: Id,
    url: Url = None,
    out: Out = None,
    overwrite: Overwrite = False,
    as_json: AsJson = False,
) -> None:
    """Show a job's result or, where it has none, its state."""
    from sayso.cli.output import check_output_path, output_result, print_notice

    if out:
        check_output_path(out, overwrite)
    with _create_client(url) as client:
        handle = client.job(job_id)
        job = handle.status()
        result = handle.wait(progress=False) if job.state == "done" else None
    if out and not result:
        raise job.build_error()
    if not (result and as_json):
        _print_jobs([job], as_json)
    if result:
        output_result(result, out, as_json)
    elif job.error and not as_json:
        print_notice(job.error)


@app.command(
    "refine",
    epilog=format_examples(
        "sayso jobs refine ID 3 7", "sayso jobs refine ID 3 --into words --out words.html"
    ),
)
def refine_job(
    job_id: Id,
    player_indices: Annotated[
        list[int],
        typer.Argument(
            metavar="INDEX",
            description="A player's index, from 0: its # in `show`, minus 1.",
            show_default=False,
        ),
    ],
    into: Annotated[
        str | None, create_option("kind", "paragraphs, lines, sentences or words. By default the next finer.")
    ] = None,
    budget: Annotated[int | None, create_option("n", "The most coalitions to evaluate.")] = None,
    url: Url = None,
    out: Out = None,
    overwrite: Overwrite = False,
    as_json: AsJson = False,
) -> None:
    """Explain a job's answer with some players split more finely, and the rest pinned."""
    from sayso.cli.output import check_output_path, output_result, print_notice

    if out:
        check_output_path(out, overwrite)
    with _create_client(url) as client:
        refined = client.job(job_id).refine_players(player_indices, into, budget=budget)
        print_notice(f"Started job {refined.id}")
        result = refined.wait()
    output_result(result, out, as_json)


@app.command("cancel", epilog=format_examples("sayso jobs cancel ID"))
def cancel_jobs(ids: Ids, url: Url = None) -> None:
    """Stop jobs. What they have evaluated is kept."""
    _apply_to_jobs(ids, url, lambda job: job.cancel().state)


@app.command("delete", epilog=format_examples("sayso jobs delete ID ID"))
def delete_jobs(ids: Ids, url: Url = None) -> None:
    """Delete jobs, with their audio and answers."""

    def delete_job(job: "JobHandle") -> str:
        job.delete()
        return "deleted"

    _apply_to_jobs(ids, url, delete_job)


def _create_client(url: str | None) -> "Client":
    from sayso.client import Client

    return Client(url)


def _apply_to_jobs(ids: list[str], url: str | None, action: "Callable[[JobHandle], str]") -> None:
    from sayso.cli.output import print_notice

    has_missing_job = False
    with _create_client(url) as client:
        for job_id in ids:
            try:
                print(job_id, action(client.job(job_id)))
            except NotFound as error:
                print_notice(f"Error: {job_id}: {error}")
                has_missing_job = True
    raise typer.Exit(has_missing_job)


def _print_jobs(jobs: "Iterable[Job]", as_json: bool) -> None:
    from sayso.cli.output import dump_json_line
    from sayso.views.jobs import format_job_lines

    for line in map(dump_json_line, jobs) if as_json else format_job_lines(jobs):
        print(line)
