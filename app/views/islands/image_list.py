"""Some images of a model's sets: as pictures that open on Inspect, and as CSV."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import streamlit as st

from app import frontend
from app.frontend import html
from app.frontend.payloads import Picture
from app.state import selected_image
from app.state.model_cache import Model
from app.widgets import map_panel
from app.widgets.table import csv_button
from gaussviz.formats import confidence_text
from gaussviz.inference import file_verdicts

PICTURES = 60  # the CSV has all the images


class _Record(NamedTuple):
    file: str
    label: str | None
    prediction: str  # the nearest class, even of an outlier
    confidence: float
    rejected: bool


def file_name(model: Model, set_key: str, index: int) -> str:
    found = model.images(set_key)
    return found.file(index) if found else f"{model.title(set_key)} image {index}"


def _records(model: Model, set_key: str, indices: Sequence[int]) -> list[_Record]:
    scored, found = model.scored_set(set_key), model.images(set_key)
    names = model.classes if set_key == model.data else found.classes if found else ()
    columns = (scored.labels, scored.predicted, scored.confidence, scored.outlier)
    return [
        _Record(
            file_name(model, set_key, index),
            names[label] if names else None,
            model.classes[predicted],
            confidence,
            outlier,
        )
        for index, label, predicted, confidence, outlier in zip(
            indices, *(column[list(indices)].tolist() for column in columns), strict=True
        )
    ]


def _caption(record: _Record) -> str:
    text = record.label if record.label == record.prediction else f"{record.label or ''} → {record.prediction}"
    return f"{text} (rejected)" if record.rejected else f"{text}"


def show(key: str, model: Model, indices: Mapping[str, Sequence[int]], height: int | None = None) -> None:
    """`indices` lists the images of each set, by its key."""
    members = [(set_key, index) for set_key, own in indices.items() for index in own]
    records = [record for set_key, own in indices.items() if own for record in _records(model, set_key, own)]
    pictures: list[Picture] = []
    pictured: list[tuple[str, int]] = []
    for (set_key, index), record in zip(members[:PICTURES], records, strict=False):
        if found := model.images(set_key):
            url = html.pixels_url(selected_image.sample(found, index).image, 64)
            title = f"{record.file}, confidence {confidence_text(record.confidence)}"
            pictures.append({"url": url, "title": title, "caption": _caption(record)})
            pictured.append((set_key, index))
    if pictures:
        with st.container(height=height or "content", border=False):
            frontend.tiles(key, {"pictures": pictures}, lambda at: map_panel.open_image(model, *pictured[at]))
        rest = f" The first {len(pictures)} are shown, and the CSV lists all." if len(pictures) < len(records) else ""
        html.note(f"Label → nearest class. Click one to inspect it.{rest}")
    else:
        html.note("Their pictures are not on this computer, but the CSV lists them.")
    csv_button(lambda: file_verdicts.to_csv(map(_Record._asdict, records), _Record._fields), "images.csv", f"{key}_csv")
