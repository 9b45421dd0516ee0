"""The service's log. It names jobs by their ids, and never holds a prompt or an answer."""

import logging
import traceback

from sayso.errors import SaysoError

log = logging.getLogger("sayso_serve")


def start_logging() -> None:
    """For a replica's process."""
    logging.basicConfig(format="%(asctime)s %(levelname)s %(name)s: %(message)s")
    log.setLevel(logging.INFO)


def report_internal_error(error: BaseException, during: str) -> SaysoError:
    """Log where a fault arose, and give what its user may read. Neither has its message, which can quote."""
    frames = "".join(traceback.format_tb(error.__traceback__))
    log.error("%s: %s, raised at\n%s", during, type(error).__name__, frames.rstrip())
    return SaysoError(f"internal error ({type(error).__name__}); see the service's log")
