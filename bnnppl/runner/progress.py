"""Progress on standard error."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console


@contextmanager
def progress_bar(label: str, total: int, shown: bool) -> Iterator[Callable[..., None]]:
    """Yields a function that any thread may call with the number of steps that it has just taken.

    A run that does not know its length passes its latest guess of the total as well.
    """
    if not shown or not ((console := Console(stderr=True)).is_terminal or console.is_jupyter):
        yield lambda steps, total=None: None
        return
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

    columns = (TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn(), TimeRemainingColumn())
    with Progress(*columns, "left", console=console, transient=True, refresh_per_second=4) as progress:
        task = progress.add_task(label, total=total)
        yield lambda steps, total=None: progress.update(task, advance=steps, total=total)
