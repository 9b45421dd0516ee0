"""Where explanations run: model backends, the engine, the store and the Ray Serve application."""

import logging


def log_to_stderr() -> None:
    """For a process that sayso itself has started."""
    logging.basicConfig(format="%(levelname)s %(name)s: %(message)s")
