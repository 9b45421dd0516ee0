"""Decoder models that hear, against their own processors one prompt at a time."""

import sys

import numpy as np
import pytest
import torch

from sayso import Refused
from sayso.audio import decode_audio
from sayso.players import Prompt, Turn
from sayso_serve.waveforms import convert_to_waveform
from testkit import pinned_part, user_message
from testkit.audio_files import RATE, audio_bytes_part, encode_wav, generate_tones
from testkit.audio_reference import AUDIO_FAMILIES, AudioReference
from tests.support import MemoryRecorder, create_test_backend, explain

RUNS = {"audio_players": "runs", "max_new_tokens": 5}


@pytest.fixture(scope="module", params=AUDIO_FAMILIES)
def directory(request, checkpoints):
    return checkpoints(request.param)


@pytest.fixture(scope="module")
def backend(directory):
    return create_test_backend(kind="transformers", model=directory)


@pytest.mark.parametrize("packed", [True, False])
def test_two_clips_and_text_match_plain_transformers_on_both_paths(directory, packed, monkeypatch):
    if not packed:
        monkeypatch.setattr("sayso_serve.engine.validation._probe_packed_path", lambda *_: None)
    backend, plain = create_test_backend(kind="transformers", model=directory), AudioReference(directory)
    assert (backend.engine.max_packed_length > 2048) == packed
    messages = user_message(
        "Hear",
        audio_bytes_part(encode_wav(generate_tones(300, 500))),
        pinned_part("and"),
        audio_bytes_part(encode_wav(generate_tones(700)), explain=False),
    )
    for value in ("tfidf_cosine", "answer_logprob"):
        request = {"messages": messages, "value": value, "audio_absence": "cut", **RUNS}
        result = explain(backend, recorder=(recorder := MemoryRecorder()), **request)
        plain.check(
            request, result.players, [(row.mask, row.value, row.outcome.answer) for row in recorder.rows]
        )


def test_text_before_audio_is_reused_and_audio_never(directory, backend):
    uncached = create_test_backend(kind="transformers", model=directory, kv_cache=False)
    lead, found = pinned_part("Listen closely to the following recording."), []
    # Text alone comes first: an adapter that is on only for audio must not meet those keys.
    explain(backend, user_message(lead, " Now."), max_new_tokens=2)
    for clip in (generate_tones(300, 500), generate_tones(900, 1100)):
        request = {
            "messages": user_message(lead, audio_bytes_part(encode_wav(clip))),
            "value": "answer_logprob",
            "answer": "yes",
            **RUNS,
        }
        on, off = explain(backend, **request), explain(uncached, **request)
        assert [*on.values, on.grand_value] == pytest.approx([*off.values, off.grand_value], abs=1e-4)
        assert on.usage.tokens_reused >= 3 * len(lead["text"])
        assert off.usage.tokens_reused == 0
        found.append(on.grand_value)
    assert abs(found[0] - found[1]) > 1e-3


def test_text_alone_matches_the_models_own_generate_after_audio(directory, backend):
    explain(backend, user_message(audio_bytes_part(encode_wav(generate_tones(300)))), **RUNS)
    request = {"messages": user_message("Two words"), "max_new_tokens": 5, "value": "tfidf_cosine"}
    result = explain(backend, recorder=(recorder := MemoryRecorder()), **request)
    AudioReference(directory).check(
        request, result.players, [(r.mask, r.value, r.outcome.answer) for r in recorder.rows]
    )


def test_placeholder_in_a_users_text_is_no_audio_slot(backend):
    clip = decode_audio(encode_wav(generate_tones(300)))
    encoded = [
        backend.prompt_encoder.encode(Prompt([Turn({"role": "user"}, [text, clip])], None))
        for text in ("", "<|AUDIO|><|audio|>[AUDIO]")
    ]
    assert len(encoded[0].media_positions) == len(encoded[1].media_positions) > 1
    assert len(encoded[1].ids) == len(encoded[0].ids) + len("<|AUDIO|><|audio|>[AUDIO]")


def test_transcript_is_never_sent(backend):
    parts = (
        audio_bytes_part(encode_wav(generate_tones(300)), transcript="secret"),
        audio_bytes_part(encode_wav(generate_tones(300))),
    )
    first, second = (explain(backend, user_message(part), value="answer_logprob", **RUNS) for part in parts)
    assert first.grand_value == pytest.approx(second.grand_value, abs=1e-4)


def test_clip_past_the_window_is_refused_with_both_lengths_or_heard_whole(directory, backend):
    messages = user_message(
        audio_bytes_part(encode_wav(np.concatenate([generate_tones(300), np.zeros(30 * RATE)])))
    )
    if "qwen2" in directory:
        with pytest.raises(Refused, match=r"30\.60 s long, and this model takes at most 30 s"):
            explain(backend, messages, **RUNS)
    else:
        assert explain(backend, messages, **RUNS).usage.tokens_computed > 2 * 305


def test_audio_for_a_text_model_is_refused(checkpoints):
    with pytest.raises(Refused, match="text-only"):
        explain(
            create_test_backend(kind="transformers", model=checkpoints("llama")),
            user_message(audio_bytes_part(encode_wav(generate_tones(300)))),
        )


@pytest.mark.parametrize(
    ("name", "library", "extra"),
    [("granite-speech", "peft", "local"), ("voxtral", "mistral_common", "audio")],
)
def test_missing_library_is_named_with_its_install_command(checkpoints, monkeypatch, name, library, extra):
    directory = checkpoints(name)
    monkeypatch.setitem(sys.modules, library, None)
    with pytest.raises(Refused, match=rf'{library} is missing.*pip install "\.\[{extra}\]"'):
        create_test_backend(kind="transformers", model=directory)


@pytest.mark.parametrize("rate", [8_000, 44_100, 44_101, 48_000])
def test_any_sample_rate_reaches_the_model_as_the_same_sound(rate):
    heard, clean = (
        convert_to_waveform(decode_audio(encode_wav(generate_tones(300, rate=r), r)), RATE)
        for r in (rate, RATE)
    )
    assert len(heard) == pytest.approx(len(clean), abs=1)
    assert torch.cosine_similarity(heard[:9500], clean[:9500], 0) > 0.995
