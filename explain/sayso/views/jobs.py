"""Jobs as plain lines, each starting with the job's id, so that `grep` and `cut` work on them."""

from collections.abc import Iterable

from sayso.schema import Job
from sayso.views.text import escape_control_codes


def format_job_lines(jobs: Iterable[Job]) -> list[str]:
    rows = [["ID", "STATE", "DONE", "MODEL", "CREATED", "PROMPT"]]
    for job in jobs:
        created = f"{job.created.astimezone():%Y-%m-%d %H:%M}"
        rows.append([job.id, job.state, f"{job.done}/{job.total}", job.model, created, job.preview])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [escape_control_codes("  ".join(map(str.ljust, row, widths)).rstrip()) for row in rows]
