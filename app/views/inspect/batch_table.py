"""The answers for several of the visitor's own files, on the screen and as CSV."""

import streamlit as st

from app.frontend import html
from app.frontend.payloads import Cell
from app.state import selected_image, uploads
from app.state.model_cache import Model
from app.state.uploads import Row
from app.widgets.table import Column, Table, csv_button
from gaussviz.certificates.confidence import ALPHA
from gaussviz.formats import floored
from gaussviz.inference import file_verdicts
from gaussviz.inference.prediction import headline_radius


def _answer(row: Row) -> str | None:
    return "outlier" if row.record.get("outlier") else row.record.get("label")


def _thumbnail(url: str | None, title: str) -> Cell:
    return {"pictures": [{"url": url, "title": title}]} if url else {}


def _confidence(row: Row) -> Cell:
    confidence = row.record.get("confidence")
    return {} if confidence is None else {"text": f"{confidence:.3f}", "meter": confidence}


def _radius(row: Row) -> Cell:
    radius = headline_radius(row.record)
    return {} if radius is None else {"text": floored(radius)}


def _columns(radius: str) -> list[Column[Row]]:
    return [
        Column("Original", lambda row: _thumbnail(row.thumbnails[0], "original")),
        Column("Input", lambda row: _thumbnail(row.thumbnails[1], "network input")),
        Column("File", lambda row: {"text": row.file.name}, lambda row: row.file.name.casefold()),
        Column("Answer", lambda row: {"text": _answer(row) or ""}, _answer),
        Column("Confidence", _confidence, lambda row: row.record.get("confidence")),
        Column(radius, _radius, lambda row: headline_radius(row.record)),
        Column("Problem", lambda row: {"text": row.record.get("error") or ""}, lambda row: row.record.get("error")),
    ]


def show(model: Model) -> None:
    batch = uploads.current()
    if batch is None or len(batch.files) < 2:
        return
    rows = sorted(batch.rows(model, selected_image.is_cleaned()), key=lambda row: row.pixels is None)
    voted = f"Radius (L2), with probability {1 - ALPHA:.1%}"
    table = Table("batch", _columns("Lipschitz radius (L2)" if model.network.noise is None else voted), rows)
    with st.container(horizontal=True, vertical_alignment="bottom"):
        html.section(
            f"Your {len(batch.files):,} files",
            "Click a heading to sort, or a row to see that file's best proof. "
            "An outlier's radius is how far it stays one.",
        )
        csv_button(lambda: file_verdicts.to_csv(row.record for row in table.sorted_rows()), "gaussviz.csv", "batch_csv")
    own = selected_image.own_file()
    table.show(
        "Your files",
        on_pick=lambda row: selected_image.choose_own(model, row.file),
        can_pick=lambda row: row.pixels is not None,
        picked=next((index for index, row in enumerate(rows) if row.file == own), None),
    )
