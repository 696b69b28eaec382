"""Progress and questions on stderr. Without a terminal there is no animation and no prompt."""

import contextlib
import getpass
import os
import sys
import threading
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, Self

import click

from ranon.records.observer import Observer
from ranon.records.printable import printable

if TYPE_CHECKING:
    from rich.progress import Progress

    from ranon.stages.connection import Connection


class Terminal(Observer):
    def __init__(self) -> None:
        self._animated = sys.stderr.isatty() and os.environ.get("TERM") != "dumb"
        self._attended = sys.stderr.isatty() and sys.stdin is not None and sys.stdin.isatty()
        self._bar: Progress | None = None
        self._showing: tuple[str, bool] | None = None
        self._lock = threading.RLock()

    def progress(self, activity: str, done: float | None = None, total: float | None = None) -> None:
        if not self._animated:
            return
        with self._lock:
            bar = self._bar = self._bar or _start_bar()
            if self._showing != (activity, total is None):
                self._showing = activity, total is None
                for task in bar.task_ids:
                    bar.remove_task(task)
                bar.add_task(printable(activity), total=total)
            bar.update(bar.task_ids[0], completed=done or 0, total=total)

    def clear(self) -> None:
        """Takes the bar off the screen, until the next report."""
        with self._lock:
            if self._bar:
                self._bar.stop()
            self._bar = self._showing = None

    def notice(self, message: str) -> None:
        self.clear()
        click.echo(printable(message), err=True)

    def confirm(self, question: str) -> bool | None:
        if not self._attended:
            return None
        self.clear()
        return click.confirm("\n".join(map(printable, question.splitlines())), err=True)

    def secret(self, prompt: str) -> str | None:
        if not self._attended:
            return None
        self.clear()
        try:
            return getpass.getpass(printable(prompt).rstrip(": ") + ": ")
        except EOFError:
            return None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.clear()


def _start_bar() -> "Progress":
    from rich import progress
    from rich.console import Console

    bar = progress.Progress(
        progress.SpinnerColumn(),
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(bar_width=24),
        progress.TaskProgressColumn(),
        progress.TimeElapsedColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
        # Seldom, since on a local run the drawing competes with the model.
        refresh_per_second=4,
    )
    bar.start()
    return bar


@contextlib.contextmanager
def connected(
    on: str, options: Mapping[str, Any], terminal: Terminal | None = None
) -> Iterator["Connection"]:
    from ranon import pipeline

    with terminal or Terminal() as observer, pipeline.connect(on, options, observer) as board:
        yield board
