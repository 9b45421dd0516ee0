"""`sayso explain --batch`: many requests, each written down as it finishes."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from sayso.cli import compose
from sayso.cli.exports import Export, create_export
from sayso.cli.manifest import Manifest, lock_output
from sayso.cli.output import check_output_path, print_notice
from sayso.cli.results_file import Entry, ResultsFile
from sayso.cli.rows import read_rows
from sayso.client import Client
from sayso.errors import Refused, SaysoError, Unavailable
from sayso.explainer import DEFAULT_CONCURRENCY, run_concurrently
from sayso.result import Result
from sayso.schema import ModelInfo, Request, parse
from sayso.schema.fingerprint import apply_format_2_settings, dump_for_fingerprint
from sayso.schema.request import ValueChoice
from sayso.schema.response import resolve_model_name
from sayso.views.formats import get_format
from sayso.views.progress import show_progress

if TYPE_CHECKING:
    from sayso_serve.local import Local

type DescribeModel = Callable[[str | None], ModelInfo]


class Batch:
    """A row is known by a fingerprint of its request and model, so rows may be added, moved or corrected."""

    def __init__(self, path: Path, options: compose.Fields, out: Path | None, overwrite: bool) -> None:
        parse(Request, {"messages": "Any prompt"} | options)
        self._source, self._options, self._overwrite = path, options, overwrite
        self._rows = {row.number: row for row in read_rows(path)}
        results_path = (
            out if out and get_format(out) == ".jsonl" else (out or path).with_suffix(".results.jsonl")
        )
        self._results, self._out = ResultsFile(results_path, overwrite), out or results_path
        self._is_format_2 = False
        for each in (self._out, results_path):
            check_output_path(each, True, path)

    def run(self, explainer: "Client | Local", concurrency: int | None, as_json: bool) -> bool:
        """Whether every row has a result."""
        with lock_output(self._results.path):
            self._manifest = Manifest(self._results.path)
            export = create_export(self._out, self._results, self._manifest, self._overwrite)
            entries = self._build_entries(_cache_models(explainer))
            pending = self._resume(entries, export)
            done = resumed = len(entries) - sum(map(len, pending))
            resumed -= sum(entry.error is not None for entry in entries)
            for entry in self._results.merge_entries(entries) if as_json else ():
                print(entry.dump_line().decode(), end="", flush=True)
            try:
                with show_progress(True, "Rows") as update_progress:
                    update_progress(done, len(entries))
                    finished = run_concurrently(
                        lambda duplicates: self._explain(explainer, duplicates[0]),
                        pending,
                        concurrency or DEFAULT_CONCURRENCY,
                    )
                    for duplicates, outcome in finished:
                        for entry in duplicates:
                            self._record(entry, outcome, export, as_json)
                        update_progress(done := done + len(duplicates), len(entries))
            except KeyboardInterrupt:
                print_notice(
                    f"Stopped after {done:,} of {len(entries):,} rows. The same command goes on from there."
                )
                raise
            finally:
                self._rewrite(entries, export)
        failed = sum(entry.error is not None for entry in entries)
        notes = f" ({resumed:,} in an earlier run)" * (resumed > 0) + f", {failed:,} failed" * (failed > 0)
        print_notice(f"Explained {len(entries) - failed:,} of {len(entries):,} rows{notes}. Wrote {export}")
        return not failed

    def _build_request(self, row: int) -> Request:
        request = parse(Request, self._options | self._rows[row].fields())
        return apply_format_2_settings(request) if self._is_format_2 else request

    def _build_entries(self, describe_model: DescribeModel) -> list[Entry]:
        if "model" in self._options:
            describe_model(self._options["model"])
        entries, format_2_fingerprints = [], {}
        for number, row in self._rows.items():
            entries.append(entry := Entry(row=number, id=row.id, fingerprint=None))
            try:
                request = self._build_request(number)
                model = describe_model(request.model)
            except Refused as error:
                _record_error(entry, error)
            else:
                entry.fingerprint = _compute_fingerprint(request, model)
                format_2_fingerprints[number] = _compute_fingerprint(apply_format_2_settings(request), model)
        stored = {line.fingerprint for line in self._results.index_lines() if line.has_result}
        if (stored - {entry.fingerprint for entry in entries}) & set(format_2_fingerprints.values()):
            self._is_format_2 = True
            for entry in entries:
                entry.fingerprint = format_2_fingerprints.get(entry.row)
            print_notice(
                f"{self._results.path} is from sayso 0.2, so its rows keep that version's defaults. "
                "For today's, choose another --out."
            )
        return entries

    def _resume(self, entries: list[Entry], export: Export) -> list[list[Entry]]:
        """Gives the rows that are left, with equal ones together."""
        for path in export.list_paths(self._rows):
            check_output_path(path, True, self._source)
        is_new = not self._results.path.exists()
        self._check_nothing_is_lost(entries, export)
        if is_new or self._overwrite:
            self._manifest.start_run()
        self._rewrite(entries, export)
        stored = {line.fingerprint for line in self._results.index_lines() if line.has_result}
        pending = defaultdict(list)
        for entry in entries:
            if entry.fingerprint and entry.fingerprint not in stored:
                pending[entry.fingerprint].append(entry)
        return list(pending.values())

    def _explain(self, explainer: "Client | Local", entry: Entry) -> Result:
        request = self._build_request(entry.row)
        fields = {name: getattr(request, name) for name in request.model_fields_set}
        if not isinstance(explainer, Client):
            return explainer.explain(progress=False, **fields)
        # The same key finds the job of a run that was stopped, however far that job has come.
        key_parts = [self._results.path.resolve(), entry.fingerprint, *filter(None, [self._manifest.run_id])]
        job = explainer.submit(idempotency_key=hashlib.sha256(repr(key_parts).encode()).hexdigest(), **fields)
        while job.submitted_state in ("failed", "cancelled"):  # in an earlier run
            job = job.reanalyze(idempotency_key=f"after-{job.id}")  # it reuses the stored outcomes
        return job.wait(progress=False)

    def _record(self, entry: Entry, outcome: Result | SaysoError, export: Export, as_json: bool) -> None:
        if isinstance(outcome, Result):  # the batch's own entries stay small
            entry = entry.model_copy(update={"result": outcome.model_dump(mode="json")})
        else:
            _record_error(entry, outcome)
        self._results.append(entry)
        export.append(entry)
        if as_json:
            print(entry.dump_line().decode(), end="", flush=True)

    def _check_nothing_is_lost(self, entries: list[Entry], export: Export) -> None:
        self._results.check_nothing_is_lost(entries)
        export.check_nothing_is_lost(self._rows)

    def _rewrite(self, entries: list[Entry], export: Export) -> None:
        """The export goes first: until it is replaced, the results file must account for its lines."""
        self._check_nothing_is_lost(entries, export)  # the files can be edited during the run
        export.rewrite(self._results.merge_entries(entries), self._rows)
        self._results.rewrite(entries)


def _compute_fingerprint(request: Request, model: ModelInfo) -> str:
    if request.value.name == "auto":
        request = request.model_copy(update={"value": ValueChoice(**model.default_value)})
    document = json.dumps([dump_for_fingerprint(request), model.identity.model_dump(exclude={"device"})])
    return hashlib.sha256(document.encode()).hexdigest()[:32]


def _record_error(entry: Entry, error: SaysoError) -> None:
    entry.error = str(error)
    print_notice(f"Row {entry.row}: {error}")


def _cache_models(explainer: "Client | Local") -> DescribeModel:
    offered = {model.name: model for model in explainer.models()} if isinstance(explainer, Client) else {}

    @cache
    def describe_model(name: str | None) -> ModelInfo:
        if isinstance(explainer, Client):
            model = offered[
                resolve_model_name(
                    name, {configured_name: each.identity.id for configured_name, each in offered.items()}
                )
            ]
        else:
            model = explainer.describe_model(name)
        if model.outage:  # its revision is unknown, so it would pass for another model
            raise Unavailable(model.outage, "model")
        return model

    return describe_model
