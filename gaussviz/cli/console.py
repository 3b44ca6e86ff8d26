"""What the commands share: options, tables and progress."""

import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Annotated, Any

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn
from rich.table import Table
from typer import Option

from gaussviz.listener import Epoch, Listener

# Markup is off: file and class names are text.
out, err = (Console(stderr=stderr, markup=False, emoji=False, highlight=False) for stderr in (False, True))

USUAL_MODEL = "mnist-certified"  # of `gaussviz inspect`
Model = Annotated[str, Option(help="A name from `gaussviz models`, or a checkpoint's path.")]
Json = Annotated[bool, Option("--json", help="Print JSON for a program to read.")]
Clean = Annotated[bool, Option(help="Prepare images as the model expects them, or only resize them.")]
Device = Annotated[str | None, Option(help="cpu, cuda or mps. Default: GAUSSVIZ_DEVICE, else CUDA, else the CPU.")]
Force = Annotated[bool, Option("--force", help="Replace the output if it exists.")]


def progress_bar() -> Progress:
    columns = (TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn(), TimeRemainingColumn())
    return Progress(*columns, console=err, transient=True, disable=not err.is_terminal)


def print_table(rows: Iterable[Mapping[str, str]], title: str | None = None) -> None:
    table = Table(title=title, title_justify="left", box=None, header_style="bold")
    for row in rows:
        for heading in () if table.columns else row:
            table.add_column(heading, overflow="fold")
        table.add_row(*(printable(cell) for cell in row.values()))
    if not out.is_terminal:
        out.width = 1000  # a file or a pipe gets one line a row
    out.print(table)


def print_json(value: Any) -> None:
    print(json.dumps(value, indent=2))


def printable(text: str) -> str:
    """A name could otherwise carry a terminal's control codes."""
    return "".join(letter if letter.isprintable() else "?" for letter in text)


def say(text: str) -> None:
    err.print(printable(text), soft_wrap=True)


class Terminal(Listener):
    """A progress bar on a terminal, and a line for each stage elsewhere."""

    def __init__(self, bar: Progress) -> None:
        self._bar, self._task, self._title = bar, bar.add_task("", total=1), ""

    def stage(self, title: str, done: float) -> None:
        if title != self._title:
            self._title = title
            self._bar.reset(self._task, description=printable(title))
            if not err.is_terminal:
                say(title)
        self._bar.update(self._task, completed=done)

    def epoch(self, ended: Epoch) -> None:
        say(f"Epoch {ended.number}/{ended.total}: loss {ended.loss:.4f}, validation {ended.validation_accuracy:.2%}")

    def note(self, text: str) -> None:
        say(text)

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Without the bar, which would run into whatever is printed."""
        self._bar.stop()
        yield
        self._bar.start()


@contextmanager
def listening() -> Iterator[Terminal]:
    with progress_bar() as bar:
        yield Terminal(bar)
