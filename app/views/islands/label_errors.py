"""A model's likely label errors, each beside its nearest neighbours."""

from typing import Any

import streamlit as st

from app.frontend import html
from app.frontend.payloads import Cell
from app.state import selected_image
from app.state.model_cache import Model, cached
from app.views.islands import image_list
from app.widgets import map_panel
from app.widgets.table import Column, Table, csv_button
from gaussviz.evaluation.mistakes import Mistake, find_mistakes
from gaussviz.formats import confidence_text
from gaussviz.inference.file_verdicts import to_csv

_NEIGHBOURS = 5
_CSV_COLUMNS = ("file", "label", "prediction", "confidence", "rejected", "suspicion", "neighbours")


@cached(8, "Looking for label errors")
def _mistakes(model: Model) -> list[Mistake]:
    return find_mistakes(model.network, model.familiar)


def _label(model: Model, index: int) -> str:
    return model.classes[model.familiar.labels[index]]


def _pictures(model: Model, indices: list[int], *, captioned: bool) -> Cell:
    """Where the images are not on this computer, their labels stand for them."""
    if (found := model.images(model.data)) is None:
        return {"text": ", ".join(_label(model, index) for index in indices)} if captioned else {}
    return {
        "pictures": [
            {
                "url": html.pixels_url(selected_image.sample(found, index).image, 64),
                "title": found.file(index),
                "caption": _label(model, index) if captioned else "",
            }
            for index in indices
        ]
    }


def _columns(model: Model) -> list[Column[Mistake]]:
    def file(row: Mistake) -> str:
        return image_list.file_name(model, model.data, row.index)

    def prediction(row: Mistake) -> Cell:
        name = model.classes[row.prediction]
        return {"text": f"{name} (rejected)" if row.outlier else name}

    return [
        Column("Image", lambda row: _pictures(model, [row.index], captioned=False)),
        Column("File", lambda row: {"text": file(row)}, lambda row: file(row).casefold()),
        Column("Label", lambda row: {"text": model.classes[row.label]}, lambda row: row.label),
        Column("Read as", prediction, lambda row: row.prediction),
        Column("Confidence", lambda row: {"text": confidence_text(row.confidence)}, lambda row: row.confidence),
        Column(
            "Suspicion", lambda row: {"text": f"{row.suspicion:.2f}", "meter": row.suspicion}, lambda row: row.suspicion
        ),
        Column(
            "Nearest neighbours, with their labels",
            lambda row: _pictures(model, row.neighbours[:_NEIGHBOURS], captioned=True),
        ),
    ]


def _record(model: Model, row: Mistake) -> dict[str, Any]:
    neighbours = (
        f"{image_list.file_name(model, model.data, index)} ({_label(model, index)})"
        for index in row.neighbours[:_NEIGHBOURS]
    )
    return {
        "file": image_list.file_name(model, model.data, row.index),
        "label": model.classes[row.label],
        "prediction": model.classes[row.prediction],
        "confidence": row.confidence,
        "rejected": row.outlier,
        "suspicion": row.suspicion,
        "neighbours": "; ".join(neighbours),
    }


def show(model: Model, chosen_classes: list[int]) -> None:
    """Those whose label is among the `chosen_classes`, if there are any."""
    rows = [row for row in _mistakes(model) if not chosen_classes or row.label in chosen_classes]
    if not rows:
        html.notice("The model and the nearest neighbours agree with the label of every one of these test images.")
        return
    table, at_hand = Table("label_errors", _columns(model), rows), model.images(model.data) is not None
    words, action = st.columns([5, 1], vertical_alignment="center")
    with words:
        html.note(
            f"Test images that are read wrongly, or whose neighbours mostly have another label: {len(rows):,}. "
            "Suspicion is how strongly the model and the neighbours speak against the label. "
            "`gaussviz mistakes --data` also checks training images."
        )
    with action.container(horizontal_alignment="right"):
        csv_button(
            lambda: to_csv((_record(model, row) for row in table.sorted_rows()), _CSV_COLUMNS),
            "label-errors.csv",
            "label_errors_csv",
        )
    table.show("Likely label errors", lambda row: map_panel.open_image(model, model.data, row.index), lambda _: at_hand)
