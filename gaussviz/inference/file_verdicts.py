"""A file as a model's input, and verdicts as CSV."""

import csv
import io
from collections.abc import Iterable, Sequence
from typing import Any

from gaussviz.certificates.proof import NORMS
from gaussviz.data.prepare import Prepared, prepare
from gaussviz.inference.prediction import headline_radius, radius_field
from gaussviz.models.card import Card

COLUMNS = ("file", "label", "confidence", "outlier", "radius", "outlier_radius", "error", "nearest")


def prepare_for(card: Card, content: bytes, clean: bool = True) -> Prepared:
    return prepare(content, card.shape, card.preparation, clean=clean, crop=card.crop, sample_range=card.sample_range)


def _cell(value: Any) -> Any:
    """A spreadsheet would run text that starts like a formula; an apostrophe keeps it text."""
    risky = isinstance(value, str) and (value.lstrip().startswith(tuple("=+-@")) or value.startswith(("\t", "\r")))
    return f"'{value}" if risky else value


def _csv_record(record: dict[str, Any]) -> dict[str, Any]:
    """No class accepts an outlier, so it has no label here. Its nearest class has a column of its own.

    A radius is the one that the tables show, which for an outlier is how far it stays one.
    """
    record = record | {radius_field(norm): headline_radius(record, norm) for norm in NORMS}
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
