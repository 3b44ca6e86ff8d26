"""The ways to bring an image: upload it, draw it, or pick a sample."""

import base64
import random
from collections.abc import Callable
from functools import partial

import streamlit as st
from streamlit.runtime.uploaded_file_manager import UploadedFile

from app import frontend
from app.state import selected_image, uploads
from app.state.model_cache import Model, cached, is_private
from app.widgets import html
from gaussviz import InputError
from gaussviz.data.image_sets import WHOLE_PHOTOS, ImageSet
from gaussviz.data.prepare.limits import MAX_PIXELS
from gaussviz.inference import inspection
from gaussviz.inference.predictor import headline_radius
from gaussviz.reporting.formats import floored

_HINTS = {
    "strokes": "A photo of a digit on paper works.",
    "object": "One garment on a plain ground works best.",
    "photo": "It is cropped to its centre and resized.",
}
_TILES = 10


def _receive(make: Callable[[], uploads.Batch], keep: bool = True) -> None:
    """Note what has arrived, for `take_in`. Callbacks run before the page and so cannot draw."""
    try:
        st.session_state["arrived"] = make(), keep
    except InputError as error:
        st.session_state["arrival_problem"] = str(error)


def read_arrivals(model: Model) -> None:
    """Read what has just arrived and study its first readable image. If there is none, nothing is lost."""
    if problem := st.session_state.pop("arrival_problem", None):
        html.notice(problem, "problem")
    if "arrived" not in st.session_state:
        return
    batch, keep = st.session_state["arrived"]
    rows = batch.rows(model, selected_image.is_cleaned())
    readable = [position for position, row in enumerate(rows) if row.pixels is not None]
    if readable:
        selected_image.choose_own(model, batch, readable[0])
        if keep:
            st.session_state["batch"] = batch
    del st.session_state["arrived"]  # only now: a click can interrupt the run at any line above
    unread = [row.record for row in rows if row.pixels is None]
    for record in unread[:8]:
        html.notice(f"{record['file']}: {record['error']}", "problem")
    if len(unread) > 8:
        html.notice(f"{len(unread) - 8:,} more files could not be read.", "problem")


def _uploader(label: str, *, whole_folder: bool) -> None:
    key = f"upload_{whole_folder}_{st.session_state.get('upload_round', 0)}"

    def received() -> None:
        # A click during the run makes the browser report the same files again, and by then they may be released.
        if files := [file for file in st.session_state.get(key) or () if isinstance(file, UploadedFile)]:
            _receive(partial(uploads.from_uploads, files, whole_folder=whole_folder))
            st.session_state["upload_round"] = st.session_state.get("upload_round", 0) + 1  # empties the widget
            uploads.release(files)

    st.file_uploader(label, accept_multiple_files="directory" if whole_folder else True, key=key, on_change=received)


def upload(model: Model) -> None:
    _uploader("One image or many", whole_folder=False)
    hint = _HINTS[model.network.card.preparation]
    html.note(f"{hint} Any common format, up to {MAX_PIXELS // 10**6} megapixels.")
    with st.expander("A whole folder"):
        _uploader("Upload a folder", whole_folder=True)
        if is_private():

            def named() -> None:
                if text := st.session_state["folder"].strip():
                    _receive(partial(uploads.from_folder, text))

            st.text_input("Or read one on this computer", key="folder", placeholder="~/scans", on_change=named)


def cleaning_switch() -> None:
    def switched() -> None:
        st.session_state["clean"] = st.session_state["clean_switch"]

    st.session_state["clean_switch"] = selected_image.is_cleaned()
    explanation = "Makes your images look like the model's training images. Switched off, they are only resized."
    st.toggle("Clean up my images", key="clean_switch", on_change=switched, help=explanation)


def draw() -> None:
    def drawn(png: str) -> None:
        _receive(lambda: uploads.spooled([("Your drawing", base64.b64decode(png))]), keep=False)

    frontend.pad(drawn)


def _pick_random(model: Model, found: ImageSet) -> None:
    selected_image.choose_sample(model, found.key, random.randrange(len(found.images)))


def _sets(model: Model) -> tuple[ImageSet, ImageSet]:
    """Where familiar images come from, and strange ones."""
    own, strange = (selected_image.at_hand(model, key) for key in (model.data, model.outlier_sets["other"]))
    return own, selected_image.at_hand(model, "noise") if own is strange else strange


def random_buttons(model: Model) -> None:
    own, strange = _sets(model)
    with st.container(horizontal=True, gap="small"):
        st.button("Random", icon=":material/shuffle:", on_click=_pick_random, args=(model, own))
        st.button(
            "An outlier",
            icon=":material/sailing:",
            help=f"A random image of another kind, which this model never saw: {strange.title}.",
            on_click=_pick_random,
            args=(model, strange),
        )


@cached(24)
def _offered(model: Model) -> tuple[list[tuple[str, int]], list[dict[str, str]]]:
    """The first test image of each of the first classes, and a few of no class."""
    own, strange = _sets(model)
    labels = own.images.labels.tolist()
    firsts = [labels.index(k) for k in sorted(set(labels))[:_TILES]] if own.classes else range(WHOLE_PHOTOS)
    offered = [(own, index) for index in firsts] + [(strange, index) for index in range(5)]
    shown = [selected_image.sample(*which) for which in offered]
    tiles = [
        {"url": html.pixels_url(item.image, 64), "title": f"{item.truth} ({item.name})" if item.truth else item.name}
        for item in shown
    ]
    return [(found.key, index) for found, index in offered], tiles


def samples(model: Model) -> None:
    offered, tiles = _offered(model)
    frontend.tiles(tiles, lambda position: selected_image.choose_sample(model, *offered[position]))
    random_buttons(model)


def batch_table(model: Model) -> None:
    batch = uploads.current()
    if batch is None or len(batch.files) < 2:
        return
    rows = batch.rows(model, selected_image.is_cleaned())
    key = f"batch_table_{id(batch)}"

    def selected() -> None:
        for position in st.session_state[key].selection.rows:
            if rows[position].pixels is not None:
                selected_image.choose_own(model, batch, position)

    words, download = st.columns([4, 1], vertical_alignment="bottom")
    with words:
        html.section(f"Your {len(rows):,} files", "Click a heading to sort, or tick a row to inspect that file.")
    table = inspection.to_csv(row.record for row in rows)
    download.download_button(
        "Download CSV",
        table,
        "gaussviz.csv",
        "text/csv",
        icon=":material/download:",
        on_click="ignore",
        width="stretch",
    )
    st.dataframe(
        [_cells(row) for row in rows],
        key=key,
        on_select=selected,
        selection_mode="single-row",
        hide_index=True,
        row_height=44,
        height=min(38 + 44 * len(rows), 310),
        placeholder="",
        column_config={
            "Original": st.column_config.ImageColumn(width=70),
            "Input": st.column_config.ImageColumn(width=70),
            "Confidence": st.column_config.ProgressColumn(min_value=0, max_value=1, format="%.3f"),
            "Certified L2 radius": st.column_config.NumberColumn(format="plain", help="An outlier's: it stays one."),
        },
    )


def _cells(row: uploads.Row) -> dict[str, object]:
    record = row.record
    radius = headline_radius(record)
    return {
        "Original": row.thumbnails[0],
        "Input": row.thumbnails[1],
        "File": record["file"],
        "Answer": "outlier" if record.get("outlier") else record.get("label"),
        "Confidence": record.get("confidence"),
        "Certified L2 radius": None if radius is None else float(floored(radius)),
        "Problem": record.get("error"),
    }
