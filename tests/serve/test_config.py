import re
import tomllib

import pytest
import yaml
from packaging.requirements import Requirement

from sayso import Refused
from sayso_serve.config import Config, load
from sayso_serve.keys import hash_secret
from testkit import ROOT

CLEAN = "models:\n  modèle:\n    kind: transformers\n    model: a/b\n"
CLEAN += "    replicas: {min: 1, max: 4}\n    gpus: 0.5\n"
HASH = hash_secret("secret")


def test_no_config_serves_the_default_model():
    (model,) = load(None).models.values()
    assert (model.model, model.kv_cache, model.dtype) == ("HuggingFaceTB/SmolLM2-360M-Instruct", True, "auto")


@pytest.mark.parametrize("path", sorted((ROOT / "configs").glob("*.yaml")), ids=lambda path: path.name)
def test_examples_load(path):
    assert "models" in load(path).model_fields_set


def test_kubernetes_example_fits_the_project_and_its_own_models():
    spec = yaml.safe_load((ROOT / "configs/cluster/rayservice.yaml").read_text())["spec"]
    config = Config(**yaml.safe_load(spec["serveConfigV2"])["applications"][0]["args"])
    (workers,) = spec["rayClusterConfig"]["workerGroupSpecs"]
    gpus = workers["template"]["spec"]["containers"][0]["resources"]["limits"]["nvidia.com/gpu"]
    assert (
        sum(model.gpus * model.replicas.max for model in config.models.values())
        <= gpus * workers["maxReplicas"]
    )
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    extras = project["project"]["optional-dependencies"]
    (ray,) = (needed for needed in map(Requirement, extras["serve"]) if needed.name == "ray")
    assert spec["rayClusterConfig"]["rayVersion"] in ray.specifier
    dockerfile = (ROOT / "configs/cluster/Dockerfile").read_text()
    copied = " ".join(re.findall(r"^COPY (.+) \S+$", dockerfile, re.MULTILINE)).split()
    packages = {
        path.split("/")[0] for path in project["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]
    }
    assert set(copied) == {"pyproject.toml", project["project"]["readme"], *packages}
    assert set(re.search(r"/src\[(.+)\]", dockerfile)[1].split(",")) <= set(extras)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_file_as_editors_save_it(tmp_path, encoding):
    (tmp_path / "c.yaml").write_text(CLEAN + "\n", encoding, newline="\r\n")
    model = load(tmp_path / "c.yaml").models["modèle"]
    assert (model.replicas.min, model.replicas.max, model.gpus) == (1, 4, 0.5)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("modles: {}", "modles: Extra inputs"),
        ("models: {}", "at least 1"),
        ("models: {a: {kind: llama}}", "'transformers', 'api', 'lmstudio', 'mock', 'mock_audio'"),
        ("models: {a: {kind: transformers}}", "model: Field required"),
        (
            "models: {a: {kind: mock, replicas: {min: 3, max: 2}}}",
            r"replicas.min \(3\) exceeds replicas.max \(2\)",
        ),
        ("models: {a: {kind: mock, gpus: 1.5}}", "whole number"),
        ("keys: {ann: sk-secret}", "ann needs the hash"),
        (f"keys: {{ann: '{HASH}', bob: '{HASH}'}}", "the same key"),
        (f"keys: {{'': '{HASH}'}}", "pattern"),
        ("keyless_jobs_go_to: ann", "a name under keys"),
        ("limits: {budget: 1000000}", "100000"),
        ("models:\n  a: {kind: mock}\n  a: {kind: mock}", "a is given twice"),
        ("models:\n\ta: {kind: mock}", "line 2"),
        ("models: {a: {kind: lmstudio, model: m, audio: true}}", "transcript"),
        ("models: {a: {kind: api, model: m, api_key_env: sk-secret}}", "api_key_env"),
        ("models: {a: {kind: api, model: m, base_url: 'http://u:sk-secret@localhost/v1'}}", "no credentials"),
    ],
)
def test_input_error_is_named_and_no_secret_repeated(tmp_path, content, cause):
    (tmp_path / "c.yaml").write_text(content)
    with pytest.raises(Refused, match=cause) as refusal:
        load(tmp_path / "c.yaml")
    assert "sk-secret" not in str(refusal.value)


def test_configuration_loads_from_a_string_path_and_a_model_is_found_by_its_id():
    config = load(str(ROOT / "configs/remote.yaml"))
    assert [config.resolve_model(name) for name in ("studio", "qwen2.5-7b-instruct")] == ["studio"] * 2


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("retention_days: yes", "retention_days needs a number"),
        ("retention_days: 030", "030 is ambiguous"),
        ("lease_seconds: 1:30", "1:30 is ambiguous"),
        ("models: {m: {kind: mock, replicas: on}}", "needs a number"),
    ],
)
def test_number_that_yaml_would_misread_is_refused(tmp_path, line, cause):
    (tmp_path / "config.yaml").write_text(line)
    with pytest.raises(Refused, match=cause):
        load(tmp_path / "config.yaml")
