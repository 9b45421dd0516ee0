from tests.support import list_imported_modules


def test_mock_needs_no_torch_and_the_backends_no_ray():
    run = "from sayso_serve.local import *; Local(Config(models={'m': {'kind': 'mock'}})).explain('Hi there')"
    assert not list_imported_modules(run) & {"torch", "transformers", "ray"}
    assert "ray" not in list_imported_modules(
        "import sayso_serve.backends.transformers, sayso_serve.backends.api"
    )
