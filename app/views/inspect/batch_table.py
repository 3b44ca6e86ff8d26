"""The answers for several of the visitor's own files, on the screen and as CSV."""

from collections.abc import Callable
from functools import partial

import streamlit as st

from app import frontend
from app.frontend import html
from app.frontend.payloads import Cell
from app.state import selected_image, uploads
from app.state.model_cache import Model, open_model
from app.state.uploads import Batch, Row
from app.widgets import model_picker
from app.widgets.table import Column, Table, csv_button
from gaussviz.certificates.by_vote import Vote
from gaussviz.certificates.confidence import ALPHA
from gaussviz.certificates.proof import NORMS
from gaussviz.formats import confidence_text, counted, floored
from gaussviz.inference import file_verdicts
from gaussviz.inference.prediction import answer_word, headline_radius, radii_of, radius_field


def _thumbnail(url: str | None, title: str) -> Cell:
    return {"pictures": [{"url": url, "title": title}]} if url else {}


def _confidence(row: Row) -> Cell:
    confidence = row.record.get("confidence")
    return {} if confidence is None else {"text": confidence_text(confidence), "meter": confidence}


def _lacks_radius(row: Row) -> bool:
    return row.pixels is not None and "radius" not in row.record


def _radius_column(norm: str, voted: bool) -> Column[Row]:
    def cell(row: Row) -> Cell:
        radius = headline_radius(row.record, norm)
        text = "…" if _lacks_radius(row) else "" if radius is None else floored(radius)
        return {"text": text + ", still growing" * row.record.get("growing", False)}

    title = f"Radius ({NORMS[norm]})" + f", with probability {1 - ALPHA:.1%}" * voted
    return Column(title, cell, lambda row: headline_radius(row.record, norm), filled_in=True)


def _columns(norms: list[str], models: list[Model], rows: list[Row]) -> list[Column[Row]]:
    def text(title: str, value: Callable[[Row], str | None]) -> Column[Row]:
        return Column(
            title, lambda row: {"text": value(row) or ""}, lambda row: value(row) and str(value(row)).casefold()
        )

    return [
        Column("Original", lambda row: _thumbnail(row.thumbnails[0], "original")),
        Column("Input", lambda row: _thumbnail(row.thumbnails[1], "network input")),
        text("File", lambda row: row.file.name),
        text("Answer", lambda row: answer_word(row.record)),
        Column("Confidence", _confidence, lambda row: row.record.get("confidence")),
        *(_radius_column(norm, any(model.network.traits.smoothed for model in models)) for norm in norms),
        *[text("Model", lambda row: row.record["model"])] * (len(models) > 1),
        *[text("Problem", lambda row: row.record.get("error"))] * any(row.pixels is None for row in rows),
    ]


def _rows(batch: Batch, model: Model) -> tuple[list[Row], dict[str, Model]]:
    """Files from attacks on several models, as in a race, are each judged by their own."""
    clean, entries = selected_image.is_cleaned(), model_picker.listed()
    rows = batch.rows(model, clean)
    named = {name: entries[name] for row in rows if (name := row.saved_for or "") in entries}
    models = {name: open_model(entry) for name, entry in named.items()} if len(named) > 1 else {}
    for index, row in enumerate(rows):
        if (judge := models.get(row.saved_for or "", model)) is not model:
            rows[index] = Batch([row.file]).rows(judge, clean)[0]
        rows[index].record["model"] = judge.name
    return sorted(rows, key=lambda row: row.pixels is None), models | {model.name: model}


def _prove(models: dict[str, Model], row: Row) -> bool:
    """Give a row the radii that it shows when it is opened, unless it has them."""
    model = models[row.record["model"]]
    if row.pixels is None or model.has_quick_proof or row.record.get("final"):
        return False
    if not model.network.traits.smoothed:
        row.record.update(model.predictor.best_records(row.pixels[None] / 255)[0])
    elif row.record["growing"]:
        for proof in Vote().growing(model.predictor, row.pixels / 255):
            st.session_state.get("any")  # lets a click end this run
            row.record.update(radii_of(proof), growing=proof.growing)
    row.record["final"] = True
    return True


def show(model: Model) -> Callable[[], None]:
    """Returns the slow work that fills in the radii."""
    batch = uploads.current()
    if batch is None or len(batch.files) < 2:
        return lambda: None
    rows, models = _rows(batch, model)
    norms = [norm for norm in NORMS if any(norm in each.network.card.norms for each in models.values())]
    table = Table("batch", _columns(norms, [*models.values()], rows), rows)

    def as_csv() -> bytes:
        for row in filter(_lacks_radius, rows):
            _prove(models, row)
        columns = (*file_verdicts.COLUMNS, *map(radius_field, norms[1:]), *["model"] * (len(models) > 1))
        columns += ("undecided", "probability", "growing") * any(
            each.network.traits.smoothed for each in models.values()
        )
        return file_verdicts.to_csv((row.record for row in table.sorted_rows()), columns)

    def pick(row: Row) -> None:
        selected_image.choose_own(models[row.record["model"]], row.file)
        frontend.ask_to_reveal()

    with st.container(horizontal=True, vertical_alignment="bottom"):
        html.section(
            f"Your {counted(len(batch.files), 'file')}",
            "Click a heading to sort, or a row to open it. An outlier's radius is how far it stays one.",
        )
        csv_button(as_csv, "gaussviz.csv", "batch_csv")
    own = selected_image.own_file()
    picked = next((index for index, row in enumerate(rows) if row.file == own), None)
    table.show("Your files", pick, lambda row: row.pixels is not None, picked)
    return partial(table.fill_in, partial(_prove, models))
