"""Real weights on synthetic speech: the aligner, and Whisper."""

import asyncio

import numpy as np
import pytest
import torch
from transformers import AutoProcessor, WhisperForConditionalGeneration

from sayso import Refused, Request
from sayso.audio import decode_audio
from sayso.players import Game, decode_media
from sayso_serve.auxiliary_models import AuxiliaryModel
from sayso_serve.config import Config
from sayso_serve.waveforms import convert_to_waveform
from testkit import WHISPER, pinned_part, user_message
from testkit.audio_files import (
    RATE,
    audio_bytes_part,
    encode_wav,
    generate_tones,
    synthesize_speech,
    synthesize_words,
)
from tests.support import MemoryRecorder, create_test_backend, explain


@pytest.fixture(scope="module")
def aligner():
    return AuxiliaryModel("aligner", Config().aligner, accelerated=False)


@pytest.fixture(scope="module")
def whisper():
    return create_test_backend(kind="transformers", model=WHISPER)


def assert_each_word_is_held(segments, times):
    for segment, (start, end) in zip(segments, times, strict=True):
        assert min(segment.end, end) - max(segment.start, start) > 0.8 * (end - start), segment


@pytest.mark.parametrize("transcript", ["We need 7 green apples — café, $5!", None])
def test_words_are_found_where_they_sound_with_or_without_a_transcript(aligner, transcript):
    words = ["we", "need", "seven", "green", "apples", "cafe", "five dollars"][: 7 if transcript else 5]
    data, times = synthesize_words(words)
    segments = asyncio.run(aligner(decode_audio(data), transcript))
    assert_each_word_is_held(segments, times)
    if transcript:
        assert [segment.text for segment in segments] == transcript.replace("— ", "").split()


def test_clip_longer_than_the_aligners_window_keeps_its_times(aligner):
    words = ["morning", "window", "yellow", "river"]
    data, times = synthesize_words(words, pause=5.5)
    assert times[-1][0] > 22
    assert_each_word_is_held(asyncio.run(aligner(decode_audio(data), " ".join(words))), times)


def test_transcript_too_long_for_its_clip_is_refused(aligner):
    with pytest.raises(Refused, match=r"50 words cannot be said in a clip of 0\.60 s"):
        asyncio.run(aligner(decode_audio(encode_wav(generate_tones(300))), "word " * 50))


def test_transcript_in_a_script_that_the_aligner_lacks_is_refused(aligner):
    with pytest.raises(Refused, match="does not know its script"):
        asyncio.run(aligner(decode_audio(encode_wav(generate_tones(300, 500))), "你好"))


def test_whisper_matches_its_own_generate_and_forward(whisper, aligner):
    model, processor = (
        WhisperForConditionalGeneration.from_pretrained(WHISPER),
        AutoProcessor.from_pretrained(WHISPER),
    )
    messages = user_message(audio_bytes_part(synthesize_speech("Good morning"), transcript="Good morning"))
    fields = {
        "messages": messages,
        "auxiliary_models": {"aligner": aligner},
        "max_new_tokens": 12,
        "audio_absence": "cut",
    }
    explain(whisper, recorder=(said := MemoryRecorder()), value="word_error_rate", **fields)
    result = explain(whisper, recorder=(scored := MemoryRecorder(said)), value="answer_logprob", **fields)
    request, answer = Request(messages=messages, audio_absence="cut"), scored.setup.answer.ids
    game = Game(request, result.players, decode_media(request))
    opening = processor.tokenizer.convert_tokens_to_ids(
        ["<|startoftranscript|>", "<|en|>", "<|transcribe|>", "<|notimestamps|>"]
    )
    for mask, outcome, value in scored.rows:
        heard = convert_to_waveform(game.render(mask).media[0], RATE).numpy()
        features = processor(heard, sampling_rate=RATE, return_tensors="pt").input_features
        ids = model.generate(features, language="en", task="transcribe", max_new_tokens=12)[0]
        assert outcome.answer == processor.decode(ids, skip_special_tokens=True)
        with torch.no_grad():
            logits = model(features, decoder_input_ids=torch.tensor([opening + answer[:-1]])).logits[0, 3:]
        assert value == pytest.approx(
            logits.log_softmax(-1)[range(len(answer)), answer].sum().item(), abs=2e-3
        )
    assert len(scored.rows) == 4


def test_whisper_credits_each_word_to_the_speech_that_says_it(whisper, aligner):
    sentence = "Open the window"
    result = explain(
        whisper,
        user_message(audio_bytes_part(synthesize_speech(sentence), transcript=sentence)),
        auxiliary_models={"aligner": aligner},
        value="answer_logprob",
    )
    assert [result.answer_tokens[i].strip().lower() for i in (0, 2)] == ["open", "window"]
    assert np.argmax(result.token_values, 1)[[0, 2]].tolist() == [0, 2]


@pytest.mark.parametrize(
    ("messages", "cause"),
    [
        ("Only text", "exactly one clip, and there are 0"),
        (
            user_message(audio_bytes_part(encode_wav(np.tile(generate_tones(300), 51)), player="all")),
            r"30\.60 s long, and this model takes at most 30 s",
        ),
    ],
    ids=["text", "long"],
)
def test_whisper_refuses_unsupported_audio(whisper, messages, cause):
    with pytest.raises(Refused, match=cause):
        explain(whisper, messages)


def test_text_beside_the_clip_is_whispers_prompt_and_the_language_can_be_set():
    backend = create_test_backend(kind="transformers", model=WHISPER, language="de")
    request = Request(
        messages=user_message(
            pinned_part("Names: Lee"), audio_bytes_part(encode_wav(generate_tones(300)), explain=False)
        )
    )
    shown = backend.prompt_encoder.render_prompt(Game(request, [], decode_media(request)).render([]))
    assert shown.endswith(
        "<|startofprev|> Names: Lee<|startoftranscript|><|de|><|transcribe|><|notimestamps|>"
    )
    with pytest.raises(Refused, match="does not know 'klingon'"):
        create_test_backend(kind="transformers", model=WHISPER, language="klingon")


def test_given_transcript_is_scored_after_whispers_leading_space():
    messages = user_message(audio_bytes_part(synthesize_speech("Open the door."), player="clip"))
    bare, spaced = (
        explain(
            create_test_backend(kind="transformers", model=WHISPER, language="en"), messages, answer=answer
        )
        for answer in ("Open the door.", " Open the door.")
    )
    assert bare.token_grand_values == pytest.approx(spaced.token_grand_values, abs=1e-3)
    assert bare.answer == "".join(bare.answer_tokens) == "Open the door."


@pytest.mark.parametrize(
    ("sentence", "voice", "has_words"),
    [
        ("Ich möchte morgen früh nach München fahren.", "de", False),
        ("Open the door, and turn on the light.", "en-us", True),
    ],
)
def test_speech_that_the_aligner_cannot_recognise_gets_voiced_runs(
    whisper, aligner, sentence, voice, has_words
):
    result = explain(
        whisper,
        user_message(audio_bytes_part(synthesize_speech(sentence, voice))),
        auxiliary_models={"aligner": aligner},
        budget=2,
        max_new_tokens=4,
    )
    assert {player.text.startswith("[") for player in result.players} == {not has_words}
    assert any("voiced runs" in warning for warning in result.warnings) != has_words


def test_loading_the_aligner_prints_no_load_report(caplog, capfd):
    asyncio.run(
        AuxiliaryModel("aligner", Config().aligner, accelerated=False)(
            decode_audio(encode_wav(generate_tones(300))), "a"
        )
    )
    assert "MISSING" not in caplog.text + capfd.readouterr().err
