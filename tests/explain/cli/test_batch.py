"""`sayso explain --batch`, in-process."""

import csv
import json
import shutil
from pathlib import Path

import pytest
from typer.testing import CliRunner

from sayso import Refused, Unavailable
from sayso.cli import app
from sayso.cli.manifest import lock_output
from sayso_serve.background import find_free_port
from sayso_serve.local import Local
from testkit import ROOT
from testkit.audio_files import encode_wav, generate_tones
from tests.support.logs import CLEAN_FORMS, read_log

PROMPTS = ["Łódź, then home", 'Say "hi"; twice\nnow']


@pytest.fixture
def batch(tmp_path, monkeypatch):
    """Runs a file. What it gives also has `submitted`, the number of jobs that were run."""
    monkeypatch.chdir(tmp_path)
    Path("echo.yaml").write_text("models: {echo: {kind: mock_audio}}")
    asked, submit = [], Local.submit

    def note(self, messages=None, **fields):
        asked.append(messages)
        return submit(self, messages, **fields)

    monkeypatch.setattr(Local, "submit", note)

    def run(name, content, *options):
        asked.clear()
        Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
        command = ["explain", "--batch", name, "--config", "echo.yaml", *options]
        done = CliRunner().invoke(app, command, catch_exceptions=False)
        done.submitted = len(asked)
        return done

    return run


def read_entries(name="p.results.jsonl"):
    return [json.loads(line) for line in Path(name).read_text().splitlines()]


def read_texts(name="p.results.jsonl"):
    return [entry["result"] and entry["result"]["texts"][-1] for entry in read_entries(name)]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("p.csv", 'id,prompt\n1,"Łódź, then home"\n2,"Say ""hi""; twice\nnow"'),
        ("p.csv", '\ufeffID;Prompt \r\n\r\n1;Łódź, then home\r\n;\r\n2;"Say ""hi""; twice\r\nnow"\r\n\r\n'),
        ("p.csv", 'sep=;\nMy prompts;;\n;;\nPROMPT;Notes;\nŁódź, then home;x;\n"Say ""hi""; twice\nnow";;\n'),
        ("p.csv", 'prompt\nŁódź, then home\n"Say ""hi""; twice\nnow"\n'),
        ("p.csv", 'id, prompt\r1, "Łódź, then home"\r2, "Say ""hi""; twice\rnow"\r'),
        ("p.tsv", 'prompt\tMax New Tokens\tPlayers\nŁódź, then home\t8.0\tWords\n"Say ""hi""; twice\nnow"\n'),
        (
            "p.jsonl",
            "\ufeff" + "\r\n\r\n".join(json.dumps({"prompt": p}, ensure_ascii=False) for p in PROMPTS),
        ),
        ("p.jsonl", f"{json.dumps(PROMPTS[0])}\n{json.dumps([{'role': 'user', 'content': PROMPTS[1]}])}"),
        ("p.json", json.dumps([{"messages": prompt} for prompt in PROMPTS], indent=2)),
    ],
)
def test_file_as_people_save_it_gives_the_same_prompts(batch, name, content):
    assert batch(name, content).exit_code == 0
    assert read_texts() == PROMPTS


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("p.csv", "prompt\ncafé".encode("cp1252"), "line 2 is not UTF-8"),
        ("p.jsonl", '"Hi"'.encode("utf-16"), "not UTF-8"),
        ("p.csv", "Name a fruit\nName a city", "a column named prompt"),
        ("p.csv", "prompt,Prompt\na,b", "two columns named prompt"),
        ("p.csv", "prompt\n\n", "no prompts"),
        ("p.json", '[\n"a",\n"b",\n]', "neither one JSON list nor JSON Lines"),
        ("p.xlsx", b"PK", "save the sheet as CSV"),
    ],
)
def test_file_that_cannot_be_read_is_refused_with_the_cause(batch, name, content, cause):
    with pytest.raises(Refused, match=cause):
        batch(name, content)


def test_bad_rows_are_reported_by_number_and_the_others_continue(batch):
    rows = ["prompt,budget", "good,", "", "one, two,4", '"open,4', "big,2.000", ",4", "last,4"]
    done = batch("p.csv", "\n".join(rows))
    assert done.exit_code == 1
    assert [entry["row"] for entry in read_entries()] == [2, 4, 5, 6, 7, 8]
    assert read_texts() == ["good", None, None, None, None, "last"]
    for report in ("Row 4: it has 3 cells", "Row 5: it has a stray", "Row 6: budget: 2.000", "Row 7: prompt"):
        assert report in done.stderr

    lines = [
        '"good"',
        "{oops",
        '" "',
        '{"prompt": "a", "budgte": 4}',
        '{"prompt": "a", "model": "x"}',
        "7",
        '"b"',
    ]
    done = batch("q.jsonl", "\n".join(lines), "--json")
    assert read_texts("q.results.jsonl") == ["good", None, None, None, None, None, "b"]
    assert sorted(json.loads(line)["row"] for line in done.stdout.splitlines()) == list(range(1, 8))
    assert "Row 3: messages: there is nothing to explain" in done.stderr


def test_rows_own_fields_win_and_audio_is_found_beside_the_file(batch):
    Path("in").mkdir()
    Path("in/a.wav").write_bytes(encode_wav(generate_tones(300, 500)))
    content = "prompt,audio,system,estimand\nHi,a.wav,Be brief,shapley\nHo,,,\nHe,gone.wav,,"
    assert "Row 4: audio:" in batch("in/p.csv", content, "--estimand", "banzhaf").stderr
    first, second, _ = (entry["result"] for entry in read_entries("in/p.results.jsonl"))
    assert (first["texts"], len(first["players"]), first["estimand"]) == (["Be brief", "Hi"], 3, "shapley")
    assert second["estimand"] == "banzhaf"


def test_resuming_computes_only_missing_rows(batch):
    assert batch("p.csv", "prompt\na\nb\na\nc", "--out", "all.csv").submitted == 3
    results_path = Path("all.results.jsonl")
    results_path.write_bytes(results_path.read_bytes()[:-40])  # as if killed while writing
    assert batch("p.csv", "prompt\nnew\na\nb\na\nc", "--out", "all.csv").submitted == 2
    assert read_texts(results_path) == ["new", "a", "b", "a", "c"]
    with open("all.csv", encoding="utf-8-sig", newline="") as file:
        assert [(row["row"], row["text"]) for row in csv.DictReader(file)] == list(
            zip("23456", read_texts(results_path), strict=True)
        )
    for out in ("all.json", "all.html", "all.json", "all.html"):
        assert batch("p.csv", "prompt\nnew\na\nb\na\nc", "--out", out).submitted == 0
    assert json.loads(Path("all.json").read_text()) == read_entries(results_path)
    assert sorted(path.name for path in Path().glob("*.html")) == [f"all-{row}.html" for row in "23456"]


def test_other_results_are_neither_reused_nor_lost(batch):
    batch("p.csv", "prompt\na b")
    with pytest.raises(Refused, match="other rows, options or models"):
        batch("p.csv", "prompt\na b", "--estimand", "banzhaf")
    Path("echo.yaml").write_text("models: {echo: {kind: mock}}")
    with pytest.raises(Refused, match="other rows, options or models"):
        batch("p.csv", "prompt\na b")
    assert read_entries()[0]["result"]["model"]["id"] == "mock_audio"
    assert batch("p.csv", "prompt\na b", "--overwrite").submitted == 1
    assert [entry["result"]["model"]["id"] for entry in read_entries()] == ["mock"]


@pytest.mark.parametrize(
    ("out", "mine"), [("p.json",) * 2, ("x.csv",) * 2, ("x.jsonl",) * 2, ("x.png", "x-2.png")]
)
def test_users_own_file_is_not_replaced(batch, out, mine):
    batch("p.csv", "prompt\na")
    Path(mine).write_text("mine")
    with pytest.raises(Refused, match="--overwrite"):
        batch("p.csv", "prompt\na", "--out", out)
    assert Path(mine).read_text() == "mine"


def test_input_is_never_replaced(batch):
    with pytest.raises(Refused, match="this command's input"):
        batch("p.csv", "prompt\na", "--out", "./p.csv", "--overwrite")


def test_ids_answers_and_errors_stay_text_in_the_table_and_the_terminal(batch):
    rows = [{"id": "=1+1", "prompt": "a", "answer": "=2+2\x1b[2J"}, {"messages": "a", "-budget\x1b": 1}]
    done = batch("p.jsonl", "\n".join(map(json.dumps, rows)), "--out", "all.csv")
    table = Path("all.csv").read_text("utf-8-sig")
    good, bad = csv.DictReader(table.splitlines())
    assert (good["id"], good["answer"], bad["error"][:2]) == ("'=1+1", r"'=2+2\x1b[2J", "'-")
    assert "\x1b" not in table + done.stderr


def test_logs_are_rows(batch):
    batch("p.jsonl", "\n".join(json.dumps(read_log(name)) for name in CLEAN_FORMS))
    batch("clean.jsonl", "\n".join(map(json.dumps, CLEAN_FORMS.values())))
    fingerprints = [
        [entry["fingerprint"] for entry in read_entries(f"{name}.results.jsonl")] for name in ("p", "clean")
    ]
    assert fingerprints[0] == fingerprints[1]
    assert all(read_texts())
    batch("one.json", json.dumps(read_log("langchain_dump")))
    assert read_texts("one.results.jsonl") == ["Is the shop open?"]


def test_batch_of_format_2_resumes_with_the_settings_of_its_time(batch):
    shutil.copytree(ROOT / "tests/explain/cli/batch_format_2", ".", dirs_exist_ok=True)
    rows, expected, table = Path("p.jsonl").read_text(), read_entries(), Path("p.csv").read_bytes()
    assert batch("p.jsonl", rows, "--out", "p.csv").submitted == 0
    assert (read_entries(), Path("p.csv").read_bytes()) == (expected, table)
    Path("p.results.jsonl").write_text(json.dumps(expected[2]) + "\n")
    done = batch("p.jsonl", rows, "--out", "p.csv")
    assert (done.submitted, "from sayso 0.2" in done.stderr) == (2, True)
    assert Path("p.csv").read_bytes() == table


def test_null_leaves_a_field_to_the_options_and_another_key_is_noted(batch):
    row = {"prompt": "a b c", "system": None, "budget": None, "seed": None, "speaker": "Ada"}
    done = batch("p.jsonl", json.dumps(row), "--system", "Be brief", "--budget", "4")
    [result] = [entry["result"] for entry in read_entries()]
    assert (result["texts"][0], result["usage"]["coalitions"]) == ("Be brief", 4)
    assert "these keys are not used: speaker" in done.stderr


@pytest.mark.parametrize("content", ["text,kind\nHi,answer\nHo,prompt\nHe,x", "text\nHi\nprompt\nHe"])
def test_cell_that_reads_prompt_is_no_header(batch, content):
    with pytest.raises(Refused, match="its header seems to be 'text"):
        batch("p.csv", content)


def test_rows_that_a_quotation_mark_joins_are_noted(batch):
    assert "row 2 is lines 2 to 4" in batch("p.csv", 'prompt\n"Which TV\nIs it big\nIs it 27"\nLast').stderr


def test_second_writer_of_an_output_is_refused(batch):
    with lock_output(Path("all.results.jsonl")), pytest.raises(Refused, match="another batch is writing it"):
        batch("p.csv", "prompt\na", "--out", "all.csv")
    assert batch("p.csv", "prompt\na", "--out", "all.csv").submitted == 1


def test_users_keys_stay_with_their_rows(batch):
    batch("p.csv", "prompt\na\nb\nb")
    edited = [entry | {"note": index} for index, entry in enumerate(read_entries())]
    edited[0]["result"]["checked"] = True
    Path("p.results.jsonl").write_text("".join(json.dumps(entry) + "\n" for entry in edited))
    assert batch("p.csv", "prompt\nb\nb\na\nc").submitted == 1
    assert [(entry.get("note"), entry["result"].get("checked")) for entry in read_entries()] == [
        (2, None),
        (1, None),
        (0, True),
        (None, None),
    ]
    with pytest.raises(Refused, match="has your key 'note'"):
        batch("p.csv", "prompt\nb\na\nc")


@pytest.mark.parametrize("name", ["all.csv", "all.json", "all-2.html", "all.results.jsonl"])
def test_users_line_in_an_output_stops_the_run(batch, name):
    options = ("--out", name.replace("-2", ""))
    batch("p.csv", "prompt\na", *options)
    Path(name).write_bytes(edited := Path(name).read_bytes() + b'{"mine": 1}\n')
    with pytest.raises(Refused, match="--overwrite"):
        batch("p.csv", "prompt\na", *options)
    assert Path(name).read_bytes() == edited


def test_every_output_shows_the_current_results(batch):
    batch("t.csv", "prompt\nokapi\nibex\ngnu", "--out", "t.html")
    batch("t.csv", "prompt\nibex\nokapi", "--estimand", "banzhaf", "--overwrite")
    batch("t.csv", "prompt\nibex\nokapi", "--estimand", "banzhaf", "--out", "t.html")
    pages = {path.name: path.read_text() for path in Path().glob("*.html")}
    assert {name: ("ibex" in page, '"estimand":"banzhaf"' in page) for name, page in pages.items()} == {
        "t-2.html": (True, True),
        "t-3.html": (False, True),
    }


def test_files_cut_off_at_any_byte_resume(batch):
    batch("p.csv", "prompt\na\nb", "--out", "all.csv")
    results, table = Path("all.results.jsonl"), Path("all.csv")
    whole_results, whole_table = results.read_bytes(), table.read_bytes()
    header_size = whole_table.index(b"\n") + 1
    states = [(whole_results[:size], whole_table[:header_size]) for size in range(0, len(whole_results), 211)]
    states += [(whole_results, whole_table[:size]) for size in range(header_size, len(whole_table), 23)]
    for results_content, table_content in states:
        results.write_bytes(results_content)
        table.write_bytes(table_content)
        assert batch("p.csv", "prompt\na\nb", "--out", "all.csv").exit_code == 0
        assert (read_texts(results), table.read_bytes()) == (["a", "b"], whole_table)


def test_unreachable_server_is_not_taken_for_another_model(batch):
    batch("p.csv", "prompt\na")
    stored, url = read_entries(), f"http://127.0.0.1:{find_free_port()}/v1"
    Path("echo.yaml").write_text(f"models: {{m: {{kind: api, model: m, base_url: '{url}', retries: 0}}}}")
    with pytest.raises(Unavailable, match="cannot be reached"):
        batch("p.csv", "prompt\na", "--overwrite")
    assert read_entries() == stored
