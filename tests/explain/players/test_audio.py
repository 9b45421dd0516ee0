import json
import subprocess
import sys
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sayso import Refused, Request, audio_part
from sayso.audio import MAX_SECONDS, Clip, decode_audio, find_voiced_runs
from sayso.players import decode_media
from testkit import pinned_part, user_message
from testkit.audio_files import RATE, audio_bytes_part, encode_audio, encode_wav, generate_tones
from tests.support import MemoryRecorder, create_test_backend, explain

FOUR = (300, 500, 700, 900)
TIMES = [(0.15 + 0.45 * i, 0.45 + 0.45 * i) for i in range(4)]


@pytest.fixture
def echo():
    return create_test_backend(kind="mock_audio")


@pytest.mark.parametrize(
    ("rate", "container", "codec", "layout"),
    [
        (8_000, "wav", "pcm_u8", "mono"),
        (44_100, "wav", "pcm_s16le", "stereo"),
        (48_000, "wav", "pcm_s16le", "5.1"),
        (48_000, "wav", "pcm_s24le", "stereo"),
        (96_000, "wav", "pcm_s32le", "mono"),
        (22_050, "wav", "pcm_f32le", "stereo"),
        (16_000, "wav", "pcm_f64le", "mono"),
        (8_000, "wav", "pcm_mulaw", "mono"),
        (44_100, "mp3", "mp3", "stereo"),
        (44_100, "flac", "flac", "stereo"),
        (48_000, "ogg", "libopus", "mono"),
        (44_100, "ipod", "aac", "stereo"),
        (48_000, "webm", "libopus", "stereo"),
    ],
)
def test_any_format_gives_the_players_of_the_clean_clip(echo, tmp_path, rate, container, codec, layout):
    (tmp_path / "clip").write_bytes(
        encode_audio(generate_tones(*FOUR, rate=rate), rate, container, codec, layout)
    )
    players = explain(echo, user_message(audio_part(tmp_path / "clip"))).players
    assert np.array([(player.start, player.end) for player in players]) == pytest.approx(
        np.array(TIMES), abs=0.04
    )


def test_half_precision_float_wav_is_not_read_as_integers():
    samples = generate_tones(*FOUR).astype(np.float16).view(np.int16)
    data = bytearray(Clip(samples, RATE, 0).encode_wav())
    data[20] = 3  # the format tag of floats
    with suppress(ValueError):  # FFmpeg decides whether it can be read at all
        assert decode_audio(bytes(data)).samples / 32768 == pytest.approx(generate_tones(*FOUR), abs=1e-3)


@pytest.mark.parametrize(("gain", "hiss"), [(0.01, 0), (1, 0.005)])
def test_runs_are_found_in_quiet_and_in_noisy_clips(gain, hiss):
    signal = gain * generate_tones(*FOUR)
    clip = decode_audio(encode_wav(signal + np.random.default_rng(0).normal(0, hiss, len(signal))))
    assert np.array(find_voiced_runs(clip)) / RATE == pytest.approx(np.array(TIMES), abs=0.005)


@pytest.mark.parametrize(
    ("part", "cause"),
    [
        (audio_bytes_part(b""), "is empty"),
        (audio_bytes_part(encode_wav(np.zeros(0))), "is empty"),
        (audio_bytes_part(encode_wav(generate_tones(440))[:5000]), "cut short"),
        (audio_bytes_part(encode_wav(np.ones(100))), "at least 0.1 s"),
        (audio_bytes_part(b"no audio at all" * 100), "corrupt"),
        (
            audio_bytes_part(b"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\nclip.wav\n#EXT-X-ENDLIST\n"),
            "corrupt",
        ),
        (audio_bytes_part(encode_audio(np.full(RATE, np.nan), RATE, "wav", "pcm_f32le")), "not numbers"),
        (audio_bytes_part(encode_wav(np.zeros(RATE))), "nothing to explain"),
        ({"type": "input_audio", "input_audio": {"data": "/recordings/clip.wav"}}, "not a path or a URL"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_clip_is_refused_with_its_cause(echo, part, cause):
    with pytest.raises(Refused, match=cause):
        explain(echo, user_message(part))


def test_too_much_audio_is_refused_in_one_clip_or_in_several(echo):
    half = np.zeros(8000 * (MAX_SECONDS // 2 + 1))
    for parts in (
        [audio_bytes_part(encode_audio(np.tile(half, 2), 8000, "flac", "flac"))],
        [audio_bytes_part(encode_wav(half, 8000))] * 2,
    ):
        with pytest.raises(Refused, match=f"at most {MAX_SECONDS} s"):
            explain(echo, user_message(*parts))


@given(st.lists(st.integers(0, 100), min_size=2, max_size=8, unique=True))
def test_edits_touch_only_the_absent_samples_and_never_click(points):
    clip = decode_audio(encode_wav(0.9 * np.cos(np.arange(RATE) * 2 * np.pi * 70 / RATE)))
    edges = sorted(points)
    spans = [(a / 100, b / 100) for a, b in zip(edges[::2], edges[1::2], strict=False)]
    present = np.ones(RATE, bool)
    for start, end in spans:
        present[round(start * RATE) : round(end * RATE)] = False
    silenced, cut = clip.remove_spans(spans, cut=False), clip.remove_spans(spans, cut=True)
    assert (silenced.samples[present] == clip.samples[present]).all()
    assert np.count_nonzero(silenced.samples[~present]) <= len(spans) * 0.008 * RATE
    assert len(cut.samples) <= max(present.sum() + len(spans) * 0.008 * RATE, 0.1 * RATE)
    steepest = np.abs(np.diff(clip.samples.astype(int))).max()
    assert np.abs(np.diff(silenced.samples.astype(int))).max() <= steepest
    assert np.abs(np.diff(cut.samples[: present.sum()].astype(int))).max(initial=0) <= steepest


def test_typed_and_spoken_words_of_several_clips_play_in_one_game(echo):
    messages = user_message(
        "before ",
        audio_bytes_part(encode_wav(generate_tones(300, 500))),
        pinned_part("and"),
        audio_bytes_part(encode_wav(generate_tones(700)), player="second"),
        " after",
    )
    result = explain(echo, messages, recorder := MemoryRecorder())
    assert [(player.kind, player.part) for player in result.players] == [
        ("text", 0),
        ("audio", 1),
        ("audio", 1),
        ("audio", 3),
        ("text", 4),
    ]
    words = result.answer.split()
    for mask, row in recorder.index_by_mask().items():
        kept = [*mask[:3], 1, *mask[3:]]
        assert row.outcome.answer.split() == [
            word for word, present in zip(words, kept, strict=True) if present
        ]


def test_mock_audio_runs_without_the_audio_extra_and_other_formats_name_it(tmp_path):
    (tmp_path / "clip.wav").write_bytes(encode_wav(generate_tones(*FOUR)))
    (tmp_path / "clip.flac").write_bytes(encode_audio(generate_tones(*FOUR), RATE, "flac", "flac"))
    (tmp_path / "config.yaml").write_text("models: {echo: {kind: mock_audio}}")
    bare = "import sys; sys.modules.update(dict.fromkeys(['av', 'soundfile', 'torch']))"
    bare += "; from sayso.cli import main; main()"

    def run(clip):
        arguments = ["explain", "--config", "config.yaml", "--json", "--audio", clip, "What is asked?"]
        return subprocess.run(
            [sys.executable, "-c", bare, *arguments], cwd=tmp_path, capture_output=True, text=True
        )

    assert [player["kind"] for player in json.loads(run("clip.wav").stdout)["players"]] == ["audio"] * 4 + [
        "text"
    ] * 3
    assert 'pip install ".[audio]"' in run("clip.flac").stderr


def test_long_audio_at_a_high_rate_is_kept_at_the_rate_that_models_hear(monkeypatch):
    monkeypatch.setattr("sayso.players.audio.MAX_SAMPLES", 3 * 192_000)
    part = audio_bytes_part(encode_audio(generate_tones(*FOUR, rate=192_000), 192_000, "flac", "flac"))
    first, second = decode_media(Request(messages=user_message(part, part))).values()
    assert (first.rate, second.rate, second.seconds) == (192_000, RATE, pytest.approx(first.seconds))
    assert np.array(find_voiced_runs(second)) / RATE == pytest.approx(np.array(TIMES), abs=0.005)


@given(st.lists(st.integers(0, 1999), max_size=30))
def test_voiced_runs_match_a_plain_scan(positions):
    samples = np.zeros(2000, np.int16)
    samples[positions] = -32768
    runs = []
    for position in sorted(positions):
        if runs and position - (runs[-1][1] - 1) <= 0.04 * 4000:
            runs[-1] = (runs[-1][0], position + 1)
        else:
            runs.append((position, position + 1))
    assert find_voiced_runs(Clip(samples, 4000, 2)) == [
        (start, end) for start, end in runs if end - start >= 40
    ]
