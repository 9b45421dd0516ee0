"""A progress bar on standard error."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module


@contextmanager
def show_progress(enabled: bool, unit: str = "Coalitions") -> Iterator[Callable[[int, int], None]]:
    """Yields a function that takes the number done and the total. Only a terminal or a notebook shows it."""
    in_notebook = "IPython" in sys.modules and hasattr(sys.modules["IPython"].get_ipython(), "kernel")
    if not (enabled and (in_notebook or (sys.stderr and sys.stderr.isatty()))):
        yield lambda done, total: None
    else:
        with (_show_in_notebook if in_notebook else _show_in_terminal)(unit) as show:
            yield show


@contextmanager
def _show_in_terminal(unit: str) -> Iterator[Callable[[int, int], None]]:
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn

    columns = (unit, BarColumn(), MofNCompleteColumn(), TimeElapsedColumn())
    with Progress(
        *columns,
        console=Console(stderr=True),
        transient=True,
        refresh_per_second=2,
        redirect_stdout=sys.stdout.isatty(),  # or what is meant for a pipe would land on the screen
    ) as bar:
        task = bar.add_task("", total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)


@contextmanager
def _show_in_notebook(unit: str) -> Iterator[Callable[[int, int], None]]:
    """rich's own bar would need ipywidgets."""

    def render_bar(done: int, total: int) -> dict[str, str]:
        text = f"{unit}: {done:,} of {total:,}" if total else unit
        return {
            "text/plain": text,
            "text/html": f'<progress value="{done}" max="{total or 1}"></progress> {text}',
        }

    handle = import_module("IPython.display").DisplayHandle()
    handle.display(render_bar(0, 0), raw=True)
    try:
        yield lambda done, total: handle.update(render_bar(done, total), raw=True)
    finally:
        handle.update({"text/plain": "", "text/html": ""}, raw=True)
