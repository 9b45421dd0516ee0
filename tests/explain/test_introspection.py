"""Annotations are evaluated lazily, so a name that is imported only for type checking must stay quoted."""

import inspect
import pkgutil
import pydoc
from importlib import import_module

import pytest

import sayso
from sayso_serve.local import Local, LocalJob

MODULES = [module.name for module in pkgutil.walk_packages(sayso.__path__, "sayso.")]


@pytest.mark.parametrize("name", [*sorted(set(MODULES) - {"sayso.__main__"}), "sayso_serve.local"])
def test_every_function_has_a_signature_and_help(name):
    module = import_module(name)
    members = [value for value in vars(module).values() if getattr(value, "__module__", None) == name]
    for cls in filter(inspect.isclass, list(members)):
        members += [getattr(value, "__func__", value) for value in vars(cls).values()]
    for function in filter(inspect.isfunction, members):
        inspect.signature(function)
    assert name in pydoc.render_doc(module)


def test_every_public_call_documents_its_arguments_and_an_example():
    calls = [sayso.estimate, sayso.audio_part, Local.explain, Local.plan, LocalJob.refine_players]
    for cls in (sayso.Client, sayso.JobHandle, sayso.Result):
        calls += [
            method
            for name, method in inspect.getmembers(cls, inspect.isroutine)
            if not name.startswith("_") and method.__module__.startswith("sayso.")
        ]
    for call in (*calls, sayso.Client, Local):
        docstring = inspect.getdoc(call)
        assert "Example:" in docstring, call
        assert all(
            f"{name}:" in docstring for name in inspect.signature(call).parameters if name != "self"
        ), call
