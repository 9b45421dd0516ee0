import gc
import os
import sys

import pytest
from hypothesis import settings

# A default start of Ray contacts outside addresses. Only `sayso serve`, in a child process, may import it.
sys.modules["ray"] = None
os.environ.pop("SAYSO_URL", None)
# Tests run side by side. Idle threads must not spin, and Ray's workers must not give way to other tests.
os.environ.update(OMP_WAIT_POLICY="PASSIVE", RAY_worker_niceness="0")

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=150)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Tests that share a service, or a file's fixtures, stay in one process.

    Those that start Ray go first. They are the longest, and need the memory that the others leave taken.
    """
    with_ray = ["deployments", "end_to_end", "installed", "test_service"]

    def group(item):
        return item.path.parent.name if item.path.parent.name in with_ray else item.path.stem

    items.sort(key=lambda item: with_ray.index(group(item)) if group(item) in with_ray else len(with_ray))
    for item in items:
        item.add_marker(pytest.mark.xdist_group(group(item)))


@pytest.fixture(scope="module", autouse=True)
def close_engines():
    from tests.support import open_engines

    yield
    while open_engines:
        open_engines.pop().close()
    gc.collect()


@pytest.fixture(scope="session")
def checkpoints(tmp_path_factory):
    """Gives the directory of a tiny random model by name, building it at the first use."""
    from testkit import tiny_models

    root = tmp_path_factory.mktemp("checkpoints")

    def directory(name):
        if not (root / name).exists():
            tiny_models.save_checkpoint(name, root / name)
        return str(root / name)

    return directory
