"""The `api` and `lmstudio` kinds: a model behind an OpenAI-compatible server."""

from sayso_serve.backends.api.backend import ApiBackend

__all__ = ["ApiBackend"]
