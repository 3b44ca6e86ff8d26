"""Verdicts for any number of files, a few at a time, and their CSV form."""

import csv
import io
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from gaussviz.certificates.proof import Proof
from gaussviz.data.prepare import Prepared, prepare
from gaussviz.errors import InputError
from gaussviz.inference.prediction import Predictor
from gaussviz.models.card import Card

COLUMNS = ("file", "label", "confidence", "outlier", "radius", "outlier_radius", "error", "nearest")

Source = tuple[str, Callable[[], bytes]]  # a file's name, and how to get its bytes


@dataclass(frozen=True)
class Inspected:
    record: dict[str, Any]  # `file` with the verdict, or with `error`
    prepared: Prepared | None


def prepare_for(card: Card, content: bytes, clean: bool = True) -> Prepared:
    return prepare(content, card.shape, card.preparation, clean=clean, crop=card.crop, sample_range=card.sample_range)


def inspect(
    predictor: Predictor,
    sources: Iterable[Source],
    preparing: Callable[[bytes], Prepared],
    proving: Callable[[Tensor], Proof] | None = None,
) -> Iterator[Inspected]:
    """One result for each file, in order. A file that cannot be read does not stop the rest.

    proving: gives the proof for a batch of one image, in place of the quick one.
    """
    for name, read in sources:
        try:
            prepared = preparing(read())
        except InputError as error:
            yield Inspected({"file": name, "error": str(error)}, None)
        else:
            images = prepared.image[None]
            record = predictor(images).record(proof=proving(images) if proving else None)
            yield Inspected({"file": name} | record, prepared)


def _cell(value: Any) -> Any:
    """A spreadsheet would run text that starts like a formula; an apostrophe keeps it text."""
    risky = isinstance(value, str) and (value.lstrip().startswith(tuple("=+-@")) or value.startswith(("\t", "\r")))
    return f"'{value}" if risky else value


def _csv_record(record: dict[str, Any]) -> dict[str, Any]:
    """No class accepts an outlier, so it has no label here. Its nearest class has a column of its own."""
    if record.get("outlier") and "nearest" not in record:
        return record | {"label": None, "nearest": record.get("label")}
    return record


def to_csv(records: Iterable[dict[str, Any]], columns: Sequence[str] = COLUMNS) -> bytes:
    """UTF-8 with a byte-order mark, without which Excel garbles names."""
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(map(_cell, columns))
    rows = map(_csv_record, records) if "nearest" in columns else records
    writer.writerows([_cell(row.get(column)) for column in columns] for row in rows)
    return text.getvalue().encode("utf-8-sig", errors="replace")
