"""Which optimizations are on. Each is compared with the plain computation at load, on the model's device."""

import logging
from collections.abc import Callable, Collection

log = logging.getLogger(__name__)


class FastPaths:
    def __init__(self, model_name: str, disabled: Collection[str] = ()) -> None:
        self._model_name, self._disabled = model_name, disabled
        #: By name: None if it is on, or else why it is off.
        self.causes: dict[str, str | None] = {}

    def is_on(self, name: str) -> bool:
        return self.causes.get(name, "unchecked") is None

    def turn_off(self, name: str, cause: str, level: int = logging.DEBUG) -> None:
        self.causes[name] = cause
        log.log(level, "The fast path %s is off for %s: %s", name, self._model_name, cause)

    def check_path[T](
        self, name: str, probe: Callable[[], T], requires: str | None = None, level: int = logging.WARNING
    ) -> T | None:
        """Turn it on unless `probe` raises, and return the probe's result. A failure is logged at `level`."""
        if name in self._disabled:
            self.turn_off(name, "disabled_fast_paths names it")
        elif requires and not self.is_on(requires):
            self.turn_off(name, f"it needs {requires}")
        else:
            try:
                result = probe()
            except Exception as error:  # a model or a compiler can raise anything
                message = str(error).strip().partition("\n")[0]
                is_expected = isinstance(error, NotImplementedError)
                self.turn_off(name, message if is_expected else f"{type(error).__name__}: {message}", level)
            else:
                self.causes[name] = None
                return result
        return None
