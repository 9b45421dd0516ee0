"""Results as files, in a terminal, and in other libraries."""

import base64
import csv
import io
import sys

import numpy as np
import pytest
from matplotlib import pyplot
from PIL import Image
from rich.console import Console

from sayso import Refused, Result, SaysoError
from sayso.audio import decode_audio
from sayso.files import open_atomically
from sayso.views.terminal import show_result


@pytest.fixture(autouse=True)
def no_screen():
    pyplot.switch_backend("agg")
    yield
    pyplot.close("all")


def read_csv(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize("name", ["scored", "spoken", "hostile", "released"])
def test_every_result_saves_in_every_format_and_loads_back(request, tmp_path, name):
    result = request.getfixturevalue(name)
    for suffix in ("json", "CSV", "html"):
        result.save(tmp_path / f"r.{suffix}")
    assert Result.load(tmp_path / "r.json") == result
    assert [float(row["value"]) for row in read_csv(tmp_path / "r.CSV")] == result.values


def test_result_carries_its_sound_at_a_lower_rate(spoken):
    [recording] = spoken.recordings
    clip = decode_audio(base64.b64decode(recording.wav))
    assert (recording.part, recording.offset, clip.rate, clip.seconds) == (1, 6, 16_000, 1.5)
    assert recording.wav[:40] not in repr(spoken)


def test_spreadsheet_gets_no_formula_and_no_control_code(hostile, tmp_path):
    hostile.save(path := tmp_path / "r.csv")
    texts = [row["text"] for row in read_csv(path)]
    assert {"'=1+1", "'@SUM(A1)", "</script><img", r"\x1b]0;title\x07"} <= set(texts)
    assert hostile.to_pandas().text[0] == "=1+1"


def test_terminal_gets_no_control_code(hostile):
    show_result(Console(file=(shown := io.StringIO())), hostile)
    assert not set(shown.getvalue()) & set("\x1b\x07\x9b\u202e")
    assert (
        r"Answer: =1+1 </script><img src=x onerror=window.hacked=1> <!--<script> \x1b]0;" in shown.getvalue()
    )


def test_plot_ranks_the_players_with_their_intervals(scored):
    axes, top = scored.plot(top=3), scored.ranking()[:3]
    assert [label.get_text() for label in axes.get_yticklabels()] == [scored.players[i].text for i in top]
    assert [bar.get_width() for bar in axes.patches] == [scored.values[i] for i in top]
    assert list(axes.lines[0].get_xdata()) == [scored.low[top[0]], scored.high[top[0]]]


def test_dollar_sign_is_no_formula_in_a_picture(hostile, tmp_path):
    hostile.save(tmp_path / "r.png")  # `$\frac$` would fail to parse
    with Image.open(tmp_path / "r.png") as picture:
        assert (240, 140, 40) in {colour for _, colour in picture.convert("RGB").getcolors(10**6)}


def test_shaps_own_plots_take_a_result(scored, hostile):
    import shap

    whole, by_token = scored.to_shap(), scored.to_shap(by_token=True)
    assert whole.base_values + whole.values.sum() == pytest.approx(scored.grand_value)
    assert np.allclose(by_token.values.sum(1), scored.values)
    assert "seven" in shap.plots.text(by_token, display=False)
    assert "<img" not in shap.plots.text(hostile.to_shap(), display=False)
    for plot in (shap.plots.bar, shap.plots.waterfall):
        axes = plot(hostile.to_shap(), max_display=20, show=False)
        axes.figure.canvas.draw()
        assert any(
            "frac" in label.get_text() for each in axes.figure.axes for label in each.get_yticklabels()
        )
        pyplot.close("all")


@pytest.mark.parametrize(
    ("package", "method"), [("pandas", "to_pandas"), ("shap", "to_shap"), ("matplotlib", "plot")]
)
def test_missing_library_is_named(spoken, monkeypatch, package, method):
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(SaysoError, match=f"{package} is missing.*pip install"):
        getattr(spoken, method)()


def test_wrong_name_or_file_is_refused(spoken, tmp_path):
    with pytest.raises(Refused, match=r"should end in one of \.json"):
        spoken.save(tmp_path / "r.pdf")
    (tmp_path / "request.json").write_text('{"messages": "Hi"}')
    with pytest.raises(Refused, match=r"request\.json: it is not a result"):
        Result.load(tmp_path / "request.json")


def test_file_is_replaced_whole_or_not_at_all_and_stays_private(tmp_path):
    (path := tmp_path / "r.json").write_text("old")
    path.chmod(0o600)

    def write(interrupted):
        with open_atomically(path) as file:
            file.write(b"new")
            if interrupted:
                raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write(interrupted=True)
    assert (path.read_text(), list(tmp_path.iterdir())) == ("old", [path])
    write(interrupted=False)
    assert (path.read_text(), path.stat().st_mode & 0o777) == ("new", 0o600)
