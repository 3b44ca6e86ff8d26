"""Verdicts for any number of files, a few at a time, and their CSV form."""

import csv
import io
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gaussviz.analysis.verdicts import Judge
from gaussviz.data.decode import MAX_BYTES, SUFFIXES
from gaussviz.data.prepare import Prepared, prepare
from gaussviz.errors import InputError

COLUMNS = ("file", "label", "confidence", "outlier", "radius", "outlier_radius", "error")

Source = tuple[str, Callable[[], bytes]]  # a file's name, and how to get its bytes


@dataclass(frozen=True)
class Inspected:
    record: dict[str, Any]  # `file` with the verdict, or with `error`
    prepared: Prepared | None


def read_file(path: Path) -> bytes:
    """At most one byte past the limit: enough for decoding to refuse the file."""
    try:
        with path.open("rb") as file:
            return file.read(min(path.stat().st_size or MAX_BYTES, MAX_BYTES) + 1)
    except IsADirectoryError as error:
        raise InputError("This folder holds no image files.") from error
    except OSError as error:
        raise InputError(f"The file cannot be opened: {(error.strerror or 'unknown cause').lower()}.") from error


def is_image_name(relative: Path) -> bool:
    """Whether a file found in a folder should be read. Hidden files, such as macOS's ._ companions, are not."""
    return relative.suffix.lower() in SUFFIXES and not any(part.startswith(".") for part in relative.parts)


def images_under(folder: Path) -> Iterator[Path]:
    return (file for file in folder.rglob("*") if is_image_name(file.relative_to(folder)) and file.is_file())


def expand(paths: Iterable[Path]) -> Iterator[Path]:
    """Each path as it is, but a folder as the images anywhere under it."""
    for path in paths:
        yield from sorted(images_under(path)) or [path]


def inspect(judge: Judge, sources: Iterable[Source], *, clean: bool = True) -> Iterator[Inspected]:
    """One result for each file, in order. A file that cannot be read does not stop the rest."""
    card = judge.model.card
    for name, read in sources:
        try:
            prepared = prepare(read(), card.shape, card.preparation, clean=clean)
        except InputError as error:
            yield Inspected({"file": name, "error": str(error)}, None)
        else:
            yield Inspected({"file": name} | judge(prepared.image[None]).record(), prepared)


def _cell(value: Any) -> Any:
    """A spreadsheet would run text that starts like a formula; an apostrophe keeps it text."""
    risky = isinstance(value, str) and (value.lstrip().startswith(tuple("=+-@")) or value.startswith(("\t", "\r")))
    return f"'{value}" if risky else value


def to_csv(records: Iterable[dict[str, Any]]) -> bytes:
    """UTF-8 with a byte-order mark, without which Excel garbles names."""
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(COLUMNS)
    writer.writerows([_cell(record.get(column)) for column in COLUMNS] for record in records)
    return text.getvalue().encode("utf-8-sig", errors="replace")
