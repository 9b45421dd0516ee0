"""`sayso explain` and `sayso plan`, which take the same options."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from sayso.cli.options import AsJson, ConfigFile, Out, Overwrite, create_flag, create_option, format_examples
from sayso.errors import Refused, require_extra

if TYPE_CHECKING:
    from sayso.client import Client
    from sayso_serve.local import Local

EXPLAIN_EXAMPLES = format_examples(
    'sayso explain "Can I still get a refund?"',
    "sayso explain --file log.json --players sentences --out result.html",
    'sayso explain --audio clip.wav "What is asked?" --url http://127.0.0.1:8000',
    "sayso explain --batch prompts.csv --out values.csv     # again, to resume",
)
PLAN_EXAMPLES = format_examples(
    "sayso plan --file request.json", 'sayso plan "Name a red fruit" --coalition 1101'
)


def run_request_command(
    context: typer.Context,
    prompt: Annotated[str | None, typer.Argument(description="One user message.", show_default=False)] = None,
    file: Annotated[
        Path | None, create_option("file", "A request or a log, in JSON. Options override it.")
    ] = None,
    batch: Annotated[Path | None, create_option("file", "JSON Lines, or CSV with a prompt column.")] = None,
    audio: Annotated[
        list[Path] | None, create_option("file", "A recording before the prompt. Repeatable.")
    ] = None,
    transcript: Annotated[list[str] | None, create_option("text", "What is said in each recording.")] = None,
    system: Annotated[str | None, create_option("text", "A system message to put first.")] = None,
    url: Annotated[
        str | None, create_option("url", "The service. Without one, run in-process.", envvar="SAYSO_URL")
    ] = None,
    model: Annotated[
        str | None, create_option("name", "A configured name; in-process also a hub id or directory.")
    ] = None,
    config: ConfigFile = None,
    value: Annotated[
        str | None, create_option("name", "A value function's name, or JSON with its options.")
    ] = None,
    players: Annotated[
        str | None, create_option("kind", "words, sentences, lines, paragraphs, fields, messages or tokens.")
    ] = None,
    roles: Annotated[
        str | None, create_option("list", "Whose text holds players, as in system,user,tool,tools,reasoning.")
    ] = None,
    audio_players: Annotated[str | None, create_option("kind", "words, or runs between pauses.")] = None,
    audio_absence: Annotated[str | None, create_option("kind", "silence or cut.")] = None,
    answer: Annotated[
        str | None, create_option("text", "Explain this answer, and not the model's own.")
    ] = None,
    estimand: Annotated[str | None, create_option("kind", "shapley or banzhaf.")] = None,
    budget: Annotated[int | None, create_option("n", "The most coalitions to evaluate.")] = None,
    tolerance: Annotated[
        float | None, create_option("share", "Stop early at this relative accuracy.")
    ] = None,
    curves: Annotated[bool, create_flag("--curves", "Add deletion and insertion curves.")] = False,
    seed: Annotated[int | None, create_option("n", "Picks the sample of coalitions.")] = None,
    max_new_tokens: Annotated[
        int | None, create_option("n", "The longest answer, with its reasoning.")
    ] = None,
    continue_final_message: Annotated[
        bool, create_flag("--continue-final-message", "The last message only starts the answer.")
    ] = False,
    no_chat_template: Annotated[
        bool, create_flag("--no-chat-template", "Give the text to the model as it is.")
    ] = False,
    chat_template_kwargs: Annotated[
        str | None, create_option("json", "Variables for the chat template.")
    ] = None,
    coalition: Annotated[
        str | None, create_option("bits", "With plan: show this coalition's prompt, as in 1011.")
    ] = None,
    concurrency: Annotated[
        int | None, create_option("n", "With --batch: rows at a time, by default 4.", ge=1)
    ] = None,
    out: Out = None,
    overwrite: Overwrite = False,
    as_json: AsJson = False,
) -> None:
    from sayso.cli import compose, output
    from sayso.schema import PlanRequest, Request, parse

    is_plan = context.info_name == "plan"
    if [prompt is not None or bool(audio), file is not None, batch is not None].count(True) != 1:
        raise Refused("give either a PROMPT, with any --audio, or a --file, or a --batch")
    if is_plan and (batch or out):
        raise Refused("they are for `sayso explain`", field="--batch and --out")
    options = compose.read_option_fields(context.params)

    if batch:
        from sayso.cli.batch import Batch

        runner = Batch(batch, options, out, overwrite)
        with _open_explainer(url, config, model) as explainer:
            sys.exit(0 if runner.run(explainer, concurrency, as_json) else 1)

    if out:
        output.check_output_path(out, overwrite, file, config)
    given = (
        compose.read_file_fields(file)
        if file
        else compose.build_prompt_fields(prompt, audio or [], transcript or [])
    )
    fields = given | options
    parse(PlanRequest if is_plan else Request, fields)  # before a model is loaded
    messages = fields.pop("messages", None)
    with _open_explainer(url, config, fields.get("model")) as explainer:
        if not is_plan:
            output.output_result(explainer.explain(messages, **fields), out, as_json)
        elif as_json:
            print(output.dump_json_line(explainer.plan(messages, **fields)))
        else:
            from rich.console import Console

            from sayso.views.terminal import show_plan

            show_plan(Console(), explainer.plan(messages, **fields))


def _open_explainer(url: str | None, config: Path | None, model: Any) -> "Client | Local":
    if url and config:
        raise Refused(
            "it is for in-process runs, and a service is named by --url or SAYSO_URL", field="--config"
        )
    if url:
        from sayso.client import Client

        return Client(url)
    with require_extra("local", "running without --url"):
        from sayso.schema import parse
        from sayso_serve import log_to_stderr
        from sayso_serve.config import Config, load
        from sayso_serve.local import Local

    log_to_stderr()
    if config or not isinstance(model, str):
        return Local(load(config))
    return Local(parse(Config, {"models": {model: {"kind": "transformers", "model": model}}}))
