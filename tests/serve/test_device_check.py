"""`sayso device check`."""

import re

import pytest
import yaml
from typer.testing import CliRunner

from sayso import Refused
from sayso.cli import app


def run_check(tmp_path, model):
    (path := tmp_path / "sayso.yaml").write_text(yaml.safe_dump({"models": {"m": model}}))
    return CliRunner().invoke(app, ["device", "check", "--config", str(path)], catch_exceptions=False).stdout


def test_report_has_the_device_each_fast_path_and_the_rates(tmp_path, checkpoints):
    model = {"kind": "transformers", "model": checkpoints("hybrid"), "gpus": 0}
    report = run_check(tmp_path, model | {"disabled_fast_paths": ["shared_prefix"]})
    assert "Device: cpu" in report
    assert re.search(r"fused_modules +on", report)
    assert re.search(r"packed_batches +off: layer_types includes conv", report)
    assert re.search(r"shared_prefix +off: disabled_fast_paths", report)
    assert len(re.findall(r"(?:prefill|decode, \d+ at once) +[1-9][\d,]*\n", report)) == 3


def test_model_without_a_device_is_refused(tmp_path):
    with pytest.raises(Refused, match="m is of kind mock"):
        run_check(tmp_path, {"kind": "mock"})
