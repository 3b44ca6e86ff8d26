"""What the commands share: options, tables, progress, and saving a model."""

import json
import re
import shlex
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn
from rich.table import Table
from typer import Argument, Option

from gaussviz.errors import InputError
from gaussviz.formats import duration_text
from gaussviz.listener import Epoch, Listener

# Markup is off: file and class names are text.
out, err = (Console(stderr=stderr, markup=False, emoji=False, highlight=False) for stderr in (False, True))

_NEXT = {
    "evaluate": ((), "see how it copes with outliers, damage and attacks"),
    "calibrate": ((), "promise how few faults it misses"),
    "export": ((), "use it in your own program"),
    "inspect": (("PHOTO", "--model"), "get a photo's verdict and radius"),
}
_SILENCE = 30  # seconds between two lines about one stage
NOT_MET = 3  # the exit status of a gate
USUAL_MODEL = "mnist-certified"  # of `gaussviz inspect`
Model = Annotated[str, Option(help="A name from `gaussviz models`, or a checkpoint's path.")]
ModelArgument = Annotated[str, Argument(metavar="MODEL", help="A name from `gaussviz models`, or a checkpoint's path.")]
Json = Annotated[bool, Option("--json", help="Print JSON for a program to read.")]
Clean = Annotated[bool, Option(help="Prepare images as the model expects them, or only resize them.")]
Device = Annotated[str | None, Option(help="cpu, cuda or mps. Default: GAUSSVIZ_DEVICE, else CUDA, else the CPU.")]
Group = Annotated[
    str | None,
    Option(help="The column of --data that names each image's patient, part or clip; none takes all for independent."),
]
Force = Annotated[bool, Option("--force", help="Replace the output if it exists.")]


def progress_bar() -> Progress:
    columns = (TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn(), TimeRemainingColumn())
    return Progress(*columns, console=err, transient=True, disable=not err.is_terminal)


def print_table(rows: Iterable[Mapping[str, str]], title: str | None = None) -> None:
    table = Table(title=title, title_justify="left", min_width=len(title or ""), box=None, header_style="bold")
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

    def __init__(self, bar: Progress, *, quiet_start: bool = False) -> None:
        """With `quiet_start`, a stage gets a line only once it has taken a while."""
        self._quiet_start = quiet_start
        self._bar, self._task, self._title = bar, bar.add_task("", total=1), ""
        self._began = self._told = time.monotonic()

    def stage(self, title: str, done: float) -> None:
        if title != self._title:
            self._title = title
            self._bar.reset(self._task, description=printable(title))
            self._began = self._told = time.monotonic()
            if not (err.is_terminal or self._quiet_start):
                say(title)
        elif not err.is_terminal and 0 < done < 1 and (now := time.monotonic()) - self._told > _SILENCE:
            self._told = now
            say(f"{title}: {done:.0%} done, {duration_text((now - self._began) * (1 - done) / done)} left")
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


Name = Annotated[str | None, Option("--name", help="Save it under this name in your models folder.")]
Output = Annotated[Path | None, Option("--out", help="Or save it as this file.")]
Size = Annotated[str | None, Option(help="The network's input in pixels: a side, or HEIGHTxWIDTH.")]


def parse_size(text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    if not (found := re.fullmatch(r"(-?\d{1,9})(?:[x×,](\d{1,9}))?", text.lower().replace(" ", ""))):
        raise InputError(f"The size must be a side such as 224, or a height and a width such as 32x128, not '{text}'.")
    return int(found[1]), int(found[2] or found[1])


def chosen_place(name: str | None, output: Path | None) -> str | Path | None:
    """A name is never a path, whatever it ends in."""
    if name and output:
        raise InputError("Give either --name or --out.")
    return output or (name.removesuffix(".safetensors") if name else None)


def chosen_destination(name: str | None, output: Path | None, usual: str, force: bool) -> Path:
    from gaussviz.store.catalogue import destination

    place = chosen_place(name, output)
    return destination(usual if place is None else place, force)


def suggest(*words: object, to: str) -> None:
    """The next command to try, which can be pasted into a shell whatever the names in it are."""
    say(f"Next, to {to}: {shlex.join(['gaussviz', *map(str, words)])}")


def name_of(path: Path) -> str:
    """What a command calls the model at this path."""
    from gaussviz.store.catalogue import name_or_path

    return name_or_path(path)


def print_result(
    sentences: list[str], results: dict[str, float], path: Path, as_json: bool, then: str, *options: str
) -> None:
    """`then` is one of the `_NEXT` commands, and the `options` follow the model's name in it."""
    if as_json:
        print_json({"path": str(path)} | results)
        return
    for sentence in (*sentences, f"Saved as {path}"):
        out.print(printable(sentence), soft_wrap=True)
    words, purpose = _NEXT[then]
    suggest(then, *words, name_of(path), *options, to=purpose)
