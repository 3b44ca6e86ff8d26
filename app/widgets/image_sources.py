"""The ways to bring an image: upload it, draw it, or pick a sample."""

import base64
import random
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import streamlit as st

from app import frontend
from app.frontend import html
from app.frontend.payloads import Picture
from app.frontend.streamlit_internals import UploadedFile
from app.state import selected_image, uploads, url_state
from app.state.model_cache import Model, cached, is_private
from app.widgets import model_picker
from gaussviz import InputError
from gaussviz.data.builtin import WHOLE_PHOTOS
from gaussviz.data.images import ImageSet
from gaussviz.data.prepare.file_formats import MAX_PIXELS
from gaussviz.formats import counted
from gaussviz.listener import KeptNotes, Listener

_HINTS = {
    "strokes": "A photo of a digit on paper works.",
    "object": "One garment on a plain ground works best.",
    "photo": "It is resized as the model's training images were.",
}
_TILES = 10
DRAWING = "Your drawing"
_LISTED_PROBLEMS = 2  # more than this are folded away


class _Arrival(NamedTuple):
    new: uploads.Batch
    whole: uploads.Batch | None  # the visitor's files with the new ones; None for a drawing, which does not join them


def _open_with_their_model(batch: uploads.Batch, shown: str) -> None:
    """An attacked image fools the model that it was made for, and a PNG saved from the Attack page names that."""
    if (name := batch.saved_model()) in (None, shown):
        return
    if name in model_picker.listed():
        url_state.remember("model", name)
        st.session_state["arrival_notice"] = f"This was saved from an attack on {name}, so it opens with that model."
    else:
        st.session_state["arrival_notice"] = (
            f"This was saved from an attack on {name:.80}, which is not here. {shown} may well read it otherwise."
        )


def _receive(make: Callable[[Listener], uploads.Batch], replaceable: str | None, *, afresh: bool = False) -> None:
    """Note what has arrived, for `read_arrivals`. Callbacks run before the page and so cannot draw.

    replaceable: the name of the model on the page, if the files may ask for another.
    afresh: they take the place of the visitor's files so far.
    """
    try:
        batch = make(kept := KeptNotes())
        st.session_state["arrival_notice"] = " ".join(kept.notes)
        if not afresh and (waiting := st.session_state.get("arrived")):  # these were still being read
            batch = uploads.Batch([*waiting.new.files, *batch.files]) if waiting.whole else batch
        st.session_state["arrived"] = _Arrival(batch, batch if afresh else uploads.with_current(batch))
        if replaceable:
            _open_with_their_model(batch, replaceable)
    except InputError as error:
        st.session_state["arrival_problem"] = str(error)


def _arrival_notices() -> None:
    for key, kind in (("arrival_problem", "problem"), ("arrival_notice", "info")):
        if text := st.session_state.pop(key, None):
            html.notice(text, kind)


def keep_arrivals() -> None:
    """For a page that reads all of the visitor's files together."""
    _arrival_notices()
    if (arrival := st.session_state.get("arrived")) and arrival.whole:
        uploads.keep(arrival.whole)
        del st.session_state["arrived"]


def read_arrivals(model: Model) -> None:
    """Read what has just arrived and study its first readable image. If there is none, nothing is lost."""
    _arrival_notices()
    if (arrival := st.session_state.get("arrived")) is None:
        return
    read = list(zip(arrival.new.files, arrival.new.problems(model, selected_image.is_cleaned()), strict=True))
    if first := next((file for file, problem in read if problem is None), None):
        selected_image.choose_own(model, first)
        if arrival.whole:
            uploads.keep(arrival.whole)
            frontend.ask_to_reveal()
    st.session_state.pop("arrived", None)  # only now: a click can interrupt the run at any line above
    problems = [f"{file.name}: {problem}" for file, problem in read if problem]
    if len(problems) > _LISTED_PROBLEMS:
        html.folded_problems(f"{counted(len(problems), 'file')} could not be read.", problems)
    else:
        for problem in problems:
            html.notice(problem, "problem")


def _uploader(label: str, replaceable: str | None, *, whole_folder: bool) -> None:
    key = f"upload_{whole_folder}_{st.session_state.get('upload_round', 0)}"

    def received() -> None:
        # A click during the run makes the browser report the same files again, and by then they may be released.
        if files := [file for file in st.session_state.get(key) or () if isinstance(file, UploadedFile)]:
            _receive(partial(uploads.from_uploads, files, whole_folder=whole_folder), replaceable)
            st.session_state["upload_round"] = st.session_state.get("upload_round", 0) + 1  # empties the widget
            uploads.release(files)

    st.file_uploader(label, accept_multiple_files="directory" if whole_folder else True, key=key, on_change=received)


def upload(model: Model, *, keep_model: bool = False, folder_first: bool = False) -> None:
    """Unless `keep_model`, images that were saved from an attack open with the model that it was on."""
    replaceable = None if keep_model else model.name
    _uploader("One image or many", replaceable, whole_folder=False)
    hint = _HINTS[model.network.card.preparation]
    html.note(f"{hint} Any common format, up to {MAX_PIXELS // 10**6} megapixels.")
    with st.expander("A whole folder", expanded=folder_first):
        _uploader("Upload a folder", replaceable, whole_folder=True)
        if is_private():

            def named() -> None:
                if text := st.session_state["folder"].strip():
                    _receive(partial(uploads.from_folder, text), replaceable, afresh=True)

            st.text_input("Or read one on this computer", key="folder", placeholder="~/scans", on_change=named)
    if uploads.current():
        explanation = "More uploads are added to those that you have. This starts afresh."
        st.button("Clear my files", icon=":material/close:", type="tertiary", help=explanation, on_click=_clear_files)


def _clear_files() -> None:
    uploads.keep(None)
    selected_image.drop_own()
    st.session_state["folder"] = ""


def cleaning_switch() -> None:
    def switched() -> None:
        st.session_state["clean"] = st.session_state["clean_switch"]

    st.session_state["clean_switch"] = selected_image.is_cleaned()
    explanation = "Makes your images look like the model's training images. Switched off, they are only resized."
    st.toggle("Clean up my images", key="clean_switch", on_change=switched, help=explanation)


def draw() -> None:
    def drawn(png: str) -> None:
        if png:
            st.session_state["arrived"] = _Arrival(uploads.spooled([(DRAWING, base64.b64decode(png))]), None)
            return
        if (waiting := st.session_state.get("arrived")) and waiting.whole is None:
            del st.session_state["arrived"]
        if (own := selected_image.own_file()) and own.name == DRAWING:
            selected_image.drop_own()

    frontend.pad(drawn)


def camera() -> None:
    """The browser asks for the camera as soon as this is drawn."""

    def taken() -> None:
        if isinstance(photo := st.session_state["camera"], UploadedFile):
            st.session_state["arrived"] = _Arrival(uploads.spooled([("Your photo", photo.getvalue())]), None)
            frontend.ask_to_reveal()

    st.camera_input("Camera", key="camera", on_change=taken, label_visibility="collapsed")


def _pick_random(model: Model, found: ImageSet, *, rejected: bool = False) -> None:
    """A model that rejects none of them gets any."""
    among = model.scored_set(found.key).outlier.nonzero()[:, 0].tolist() if rejected else []
    selected_image.choose_sample(model, found.key, random.choice(among or range(len(found.images))))
    frontend.ask_to_reveal()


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
            on_click=partial(_pick_random, model, strange, rejected=True),
        )


@cached(24)
def _offered(model: Model) -> tuple[list[tuple[str, int]], list[Picture]]:
    """The first test image of each of the first classes, and a few of no class."""
    own, strange = _sets(model)
    labels = own.images.labels.tolist()
    firsts = [labels.index(k) for k in sorted(set(labels))[:_TILES]] if own.classes else range(WHOLE_PHOTOS)
    offered = [(own, index) for index in firsts] + [(strange, index) for index in range(5)]
    images = [selected_image.sample(*which) for which in offered]
    tiles: list[Picture] = [
        {"url": html.pixels_url(item.image, 64), "title": f"{item.truth} ({item.name})" if item.truth else item.name}
        for item in images
    ]
    return [(found.key, index) for found, index in offered], tiles


def samples(model: Model) -> None:
    offered, tiles = _offered(model)

    def pick(index: int) -> None:
        selected_image.choose_sample(model, *offered[index])
        frontend.ask_to_reveal()

    frontend.tiles("samples", {"pictures": tiles}, pick)
    random_buttons(model)
