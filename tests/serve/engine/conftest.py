import copy

import pytest

from sayso_serve.engine import Engine
from tests.support.engine import DEVICE


@pytest.fixture
def start():
    engines = []

    def start(model, **settings):
        engines.append(Engine(copy.deepcopy(model).to(DEVICE), owns_model=True, **settings))
        return engines[-1]

    yield start
    for engine in engines:
        engine.close()
