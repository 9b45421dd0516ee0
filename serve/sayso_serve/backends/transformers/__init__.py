"""The `transformers` kind: a model in this process, on the engine."""

from sayso_serve.backends.transformers.loading import load_backend
from sayso_serve.backends.transformers.wrapping import wrap_model

__all__ = ["load_backend", "wrap_model"]
