"""The HTTP interface. No Ray import."""

from sayso_serve.http.routes import build_api

__all__ = ["build_api"]
