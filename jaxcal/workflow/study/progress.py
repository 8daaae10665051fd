"""The progress bar."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn


@contextmanager
def progress_bar(shown: bool, total: int | None, unit: str = "runs") -> Iterator[Callable[[int, str], None]]:
    """Yields a function of the number finished and a status text. The bar goes to stderr."""
    if not shown:
        yield lambda done, status: None
        return
    status_column = TextColumn("{task.description}", markup=False)
    columns = (TextColumn(unit), BarColumn(), MofNCompleteColumn(), TimeElapsedColumn(), status_column)
    with Progress(*columns, console=Console(stderr=True), redirect_stdout=False, refresh_per_second=4) as bar:
        task = bar.add_task("", total=total)
        yield lambda done, status: bar.update(task, completed=done, description=status)
