import json
import os
import pty
import re
import subprocess
import sys
from contextlib import suppress
from types import SimpleNamespace

import pytest
from typer.testing import CliRunner

from sayso import Result
from sayso.cli import app
from sayso_serve.config import load
from sayso_serve.keys import find_key_name
from testkit import ROOT


@pytest.fixture
def sayso(tmp_path):
    (tmp_path / "echo.yaml").write_text("models: {echo: {kind: mock_audio}}")

    def run(*arguments, code="pass", **env):
        command = [
            sys.executable,
            "-c",
            f"import sys; {code}; from sayso.cli import main; main()",
            *arguments,
        ]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, env=os.environ | env)

    return run


ECHO = ("--config", "echo.yaml")


def test_checkpoint_directory_is_explained_in_process_without_ray(sayso, checkpoints):
    arguments = (
        "--model",
        checkpoints("llama"),
        "--value",
        "answer_logprob",
        "--max-new-tokens",
        "3",
        "--json",
    )
    result = json.loads(sayso("explain", "Is it so?", *arguments, code="sys.modules['ray'] = None").stdout)
    assert (len(result["values"]), result["exact"], result["model"]["id"]) == (3, True, checkpoints("llama"))


def test_prompt_is_coloured_and_the_table_ranked(sayso):
    arguments = ("explain", "red green blue", "--answer", "green", *ECHO)
    lines = sayso(*arguments).stdout.splitlines()
    assert lines[0] == "red green blue"
    assert [line.split()[1] for line in lines if re.match(r" +\d ", line)] == ["green", "red", "blue"]
    first = sayso(
        *arguments, FORCE_COLOR="1", COLORTERM="truecolor", TERM="xterm", NO_COLOR=""
    ).stdout.splitlines()[0]
    shades = {
        word: int(red) - int(blue) for red, blue, word in re.findall(r"48;2;(\d+);\d+;(\d+)m(\w+)", first)
    }
    assert shades["green"] > 0 > shades["red"]


@pytest.mark.parametrize("command", [("explain",), ("plan",), ("explain", "--json")])
def test_users_text_is_neither_markup_nor_a_terminal_command(sayso, command):
    shown = sayso(*command, "[bold]x[/red] \x1b]0;title\x07 \x9b2J :smile:", *ECHO).stdout
    assert "[bold]x[/red]" in shown
    assert ":smile:" in shown
    assert not set(shown) & set("\x1b\x07\x9b")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_request_file_as_editors_save_it_with_options_on_top(sayso, tmp_path, encoding):
    request = {"messages": "Łódź is far. It is cold.", "players": "sentences", "budget": 2}
    (tmp_path / "r.json").write_text(
        json.dumps(request, indent=2, ensure_ascii=False), encoding, newline="\r\n"
    )
    plan = json.loads(
        sayso(
            "plan",
            "--file",
            "r.json",
            "--budget",
            "4",
            "--coalition",
            "10",
            "--system",
            "Hi",
            "--json",
            *ECHO,
        ).stdout
    )
    assert (plan["prompt"], plan["exact"]) == ("system: Hi\nuser: Łódź is far.", True)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((), "either a PROMPT"),
        (("--file", "missing.json"), "missing.json"),
        (("--file", "echo.yaml"), "echo.yaml: it is not JSON"),
        (("Hi", "--players", "letters"), "players: Input should be 'words'"),
        (("Hi", "--value", '{"name": "contrastive"}'), "value.foil"),
        (("Hi", "--audio", "missing.m4a"), "missing.m4a"),
        ((" ",), "nothing to explain"),
    ],
)
def test_input_error_gets_one_line(sayso, arguments, cause):
    done = sayso("explain", *arguments, *ECHO)
    assert (done.returncode, done.stdout, len(done.stderr.splitlines())) == (1, "", 1)
    assert cause in done.stderr


@pytest.mark.parametrize(
    ("arguments", "module", "extra"),
    [
        *[(("explain", "Hi"), name, "local") for name in ("yaml", "torch", "transformers", "accelerate")],
        (("plan", "Hi"), "torch", "local"),
        (("explain", "--batch", "rows.jsonl"), "torch", "local"),
        (("explain", "Hi", "--config", "remote.yaml"), "openai", "local"),
        (("explain", "Hi", "--value", "entailment", *ECHO), "torch", "local"),
        (("explain", "Hi", "--out", "plot.png", *ECHO), "matplotlib", "plot"),
        (("key", "ada"), "yaml", "local"),
        *[(("serve",), name, "serve") for name in ("ray", "sqlalchemy", "yaml")],
    ],
)
def test_missing_extra_is_reported_with_install_command(sayso, tmp_path, arguments, module, extra):
    (tmp_path / "remote.yaml").write_text("models: {m: {kind: lmstudio, model: m}}")
    (tmp_path / "rows.jsonl").write_text('"Hi"')
    process = sayso(*arguments, code=f"sys.modules[{module!r}] = None")
    assert (process.returncode, len(process.stderr.splitlines())) == (1, 1)
    assert f'pip install ".[{extra}]"' in process.stderr


def test_serve_names_the_python_version_that_ray_needs(monkeypatch):
    monkeypatch.setattr("sayso.cli.serve.sys", SimpleNamespace(version_info=(3, 15, 1)))
    assert "needs Python 3.14, as Ray has no build" in str(CliRunner().invoke(app, ["serve"]).exception)


def test_docs_value_function_plugs_in(sayso, tmp_path):
    page = (ROOT / "docs/value-functions.md").read_text()
    code, entry = re.search(r"```python\n(# mentions.py.*?)```.*?```toml\n(.*?)```", page, re.DOTALL).groups()
    assert len((code + entry).splitlines()) < 20
    (tmp_path / "mentions.py").write_text(code)
    (info := tmp_path / "mentions-1.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: mentions\nVersion: 1\n")
    (info / "entry_points.txt").write_text(entry.replace("project.entry-points.", "").replace('"', ""))
    done = sayso(
        "explain", "a refund now", "--value", '{"name": "mentions", "word": "refund"}', "--json", *ECHO
    )
    assert json.loads(done.stdout)["values"] == pytest.approx([0, 1, 0])


def test_out_writes_a_file_and_replaces_none_unasked(sayso, tmp_path):
    (tmp_path / "r.json").write_text("mine")
    arguments = ("explain", "a b", "--curves", "--out", "r.json", *ECHO)
    assert "--overwrite" in sayso(*arguments).stderr
    assert (tmp_path / "r.json").read_text() == "mine"
    assert "deletion curve" in sayso(*arguments, "--overwrite").stdout
    assert Result.load(tmp_path / "r.json").curves.counts == [0, 1, 2]


@pytest.mark.parametrize("no_color", ["", "1"])
def test_terminal_gets_colour_and_a_progress_bar_and_no_color_is_respected(tmp_path, no_color):
    screen, terminal = pty.openpty()
    command = [sys.executable, "-m", "sayso", "explain", "a b", "--config", ROOT / "configs/mock.yaml"]
    env = os.environ | {"NO_COLOR": no_color, "TERM": "xterm-256color"}
    shown = b""
    with subprocess.Popen([*command, "--model", "echo"], stdout=terminal, stderr=terminal, env=env):
        os.close(terminal)
        with suppress(OSError):  # how Linux says that the other end has closed
            while chunk := os.read(screen, 4096):
                shown += chunk
    os.close(screen)
    assert b"Coalitions" in shown
    assert bool(re.search(rb"\x1b\[[\d;]*[34]8;", shown)) == (not no_color)


def test_pipe_that_takes_only_ascii_gets_escapes(sayso):
    done = sayso("explain", "周五", *ECHO, PYTHONIOENCODING="ascii")
    assert (done.returncode, done.stdout.splitlines()[0]) == (0, r"\u5468\u4e94")


@pytest.mark.parametrize(
    "command", ["", "explain", "plan", "serve", "key", "jobs", "jobs list", "jobs show", "jobs refine"]
)
def test_help_has_examples(command):
    shown = CliRunner().invoke(app, [*command.split(), "--help"]).stdout
    assert re.search(rf"Examples:\n +sayso {command}", shown)


def test_help_does_not_load_the_client(sayso):
    blocked = "sys.modules.update(dict.fromkeys(['numpy', 'requests', 'rich', 'sayso.schema']))"
    assert "--batch" in sayso("explain", "--help", code=blocked).stdout


def test_new_key_opens_the_configuration_that_is_printed_with_it(tmp_path):
    shown = CliRunner().invoke(app, ["key", "no"]).stdout  # YAML would read this name as false
    (path := tmp_path / "keys.yaml").write_text(shown[shown.index("keys:") :])
    assert find_key_name(re.search(r"SAYSO_API_KEY=(\S+)", shown)[1], load(path).keys) == "no"
