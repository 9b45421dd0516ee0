"""The api and lmstudio kinds, against real inference servers."""

import sys
from pathlib import Path

import pytest

from testkit import SMOL, require_program, user_message
from testkit.audio_files import audio_bytes_part, encode_wav, generate_tones
from testkit.servers import start_server, write_gguf
from tests.support import MemoryRecorder, create_test_backend, explain

QUESTION = "Capital of France?"


@pytest.fixture(scope="module")
def transformers_serve(tmp_path_factory):
    command = [
        Path(sys.executable).with_name("transformers"),
        "serve",
        "--device",
        "cpu",
        "--dtype",
        "float32",
    ]
    with start_server(command, tmp_path_factory.mktemp("serve") / "log") as url:
        yield url


@pytest.fixture(scope="module")
def llama_cpp(tmp_path_factory):
    server, directory = require_program("llama-server"), tmp_path_factory.mktemp("llama")
    write_gguf(SMOL, directory / "smol.gguf")
    command = [server, "-m", directory / "smol.gguf", "-c", 1024, "-np", 2, "-ctk", "f32", "-ctv", "f32"]
    with start_server(command, directory / "log") as url:
        yield url


@pytest.fixture(scope="module")
def local():
    return create_test_backend(kind="transformers", model=SMOL)


def collect_outcomes(backend, messages, **fields):
    explain(backend, messages, recorder := MemoryRecorder(), **{"value": "tfidf_cosine"} | fields)
    return {mask: row.outcome for mask, row in recorder.index_by_mask().items()}


@pytest.mark.parametrize("kind", ["api", "lmstudio"])
@pytest.mark.parametrize("server", ["transformers_serve", "llama_cpp"])
def test_generated_answers_match_the_transformers_kind(request, local, kind, server):
    remote = create_test_backend(
        kind=kind, model=SMOL, base_url=request.getfixturevalue(server), concurrency=2
    )
    assert collect_outcomes(remote, "Name Paris", max_new_tokens=4) == collect_outcomes(
        local, "Name Paris", max_new_tokens=4
    )


def test_input_audio_is_heard(transformers_serve, checkpoints):
    directory = checkpoints("qwen2-audio")
    fields = {
        "messages": user_message(audio_bytes_part(encode_wav(generate_tones(300, 900)))),
        "audio_players": "runs",
        "max_new_tokens": 8,
    }
    heard = collect_outcomes(
        create_test_backend(kind="api", model=directory, base_url=transformers_serve, concurrency=1), **fields
    )
    expected = collect_outcomes(create_test_backend(kind="transformers", model=directory), **fields)
    assert {mask: o.answer.rstrip("\ufffd") for mask, o in heard.items()} == {
        mask: o.answer for mask, o in expected.items()
    }
    assert len({outcome.answer for outcome in heard.values()}) > 1


@pytest.mark.parametrize("answer", [None, 'Lyon, "naturellement" 🚀 好', "Paris<|im_end|> is"])
def test_teacher_forcing_on_llama_cpp_matches_the_transformers_kind(llama_cpp, local, answer):
    fields = {"value": "answer_logprob", "answer": answer, "max_new_tokens": 12, "budget": 4}
    found = collect_outcomes(
        create_test_backend(kind="api", model="smol", base_url=llama_cpp, concurrency=2), QUESTION, **fields
    )
    for mask, expected in collect_outcomes(local, QUESTION, **fields).items():
        assert found[mask].logprobs["answer"] == pytest.approx(expected.logprobs["answer"], abs=0.05)
