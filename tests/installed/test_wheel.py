import subprocess
from importlib.metadata import distributions, requires

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from playwright.sync_api import expect


def list_dependencies(requirements):
    """These packages and all that they need, without extras."""
    direct = [
        each for each in map(Requirement, requirements or []) if not each.marker or each.marker.evaluate()
    ]
    return {
        name
        for each in direct
        for name in (canonicalize_name(each.name), *list_dependencies(requires(each.name)))
    }


def test_base_install_has_neither_torch_nor_ray(site):
    [wheel] = distributions(path=[str(site)])
    assert {"pydantic", "urllib3"} <= (base := list_dependencies(wheel.requires))
    assert not base & {"torch", "ray", "transformers", "matplotlib", "pandas"}


def test_installed_command_runs_a_job(installed, site, tmp_path):
    command = [site / "bin/sayso", "explain", "Is it so?", "--value", "answer_logprob", "--out", "r.html"]
    verbose = installed.env | {"PYTHONVERBOSE": "1"}
    done = subprocess.run(command, cwd=tmp_path, env=verbose, capture_output=True, text=True)
    assert "Exact Shapley values of answer_logprob" in done.stdout
    assert str(site / "sayso/views/html.py") in done.stderr
    assert "import 'numpy'" not in done.stderr
    assert "function mountView" in (tmp_path / "r.html").read_text()


def test_page_asks_for_a_key_and_runs_a_job_by_keyboard_alone(installed, page):
    page.goto(installed.url)
    for key, next_field in (("wrong", "API key"), (installed.key, "Message")):
        expect(page.get_by_label("API key", exact=True)).to_be_focused()
        page.keyboard.type(f"{key}\n")
        expect(page.get_by_label(next_field, exact=True)).to_be_focused()
        if key == "wrong":
            expect(page.locator("#key-error")).to_contain_text("does not know this key")
    page.keyboard.type("Name a fruit")
    page.keyboard.press("Control+Enter")
    expect(page.locator(".summary")).to_contain_text("8 coalitions")
    page.reload()
    expect(page.locator(".player")).to_have_text(["Name", "a", "fruit"])
    assert not any(installed.key in address for address in page.requested)
    assert page.evaluate("localStorage.length") == 0
    page.get_by_role("button", name="Forget my API key").press("Enter")
    expect(page.get_by_label("API key", exact=True)).to_be_focused()
