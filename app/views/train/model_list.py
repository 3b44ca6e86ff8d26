"""The user's own models, to open, harden, rename or remove."""

import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import streamlit as st

import gaussviz
from app import frontend, pages
from app.frontend import html
from app.state import url_state
from app.views.train import train_form
from app.widgets import model_picker
from gaussviz import InputError
from gaussviz.data import builtin
from gaussviz.errors import AlreadyExistsError
from gaussviz.export.to_onnx import export_onnx
from gaussviz.formats import counted
from gaussviz.hardening.fitting import can_harden
from gaussviz.hardening.harden import RADIUS
from gaussviz.models.card import Card
from gaussviz.store import models_folder, runs, user_models


def _description(card: Card) -> str:
    parts = [
        model_picker.METHOD_TITLES.get(card.method, card.method),
        f"{counted(len(card.classes), 'class')} of {builtin.title(card.data, card.title)}",
    ]
    if not card.model_labelled and (accuracy := card.results.get("test_accuracy")) is not None:
        parts.append(f"test accuracy {accuracy:.1%}")
    return " · ".join(parts)


def _attempt(action: Callable[[], str]) -> None:
    """For a callback. What came of it is said when the list is next drawn."""
    try:
        st.session_state["model_list_notice"] = action(), "info"
        st.session_state["model_list_round"] = st.session_state.get("model_list_round", 0) + 1  # closes the popover
    except InputError as error:
        st.session_state["model_list_notice"] = str(error), "problem"
    except OSError as error:
        st.session_state["model_list_notice"] = f"{error.filename}: {error.strerror}.", "problem"


def _rename(name: str, field: str) -> str:
    kinds = {job.folder.name: job.kind for job in runs.jobs(*runs.MAKING) if job.name == name}
    try:
        path = user_models.rename(name, st.session_state[field].strip())
    except AlreadyExistsError as error:
        raise InputError(f"There is a model called {st.session_state[field].strip()} already.") from error
    if url_state.recall("model") == name:
        url_state.remember("model", path.stem)
    if (kind := kinds.get(url_state.recall("job") or "")) and (job := runs.find(kind, path)):
        url_state.remember("job", job.folder.name)
    return f"{name} is now called {path.stem}."


def _remove(name: str) -> str:
    user_models.remove(name)
    if url_state.recall("model") == name:
        url_state.forget("model")
    return f"{name} has been removed."


def _actions(name: str) -> None:
    key = f"{st.session_state.get('model_list_round', 0)}_{name}"
    with st.popover("Rename", key=f"rename_{key}"), st.form(f"rename_form_{key}", border=False):
        st.text_input("New name", name, key=f"new_name_{key}")
        st.form_submit_button(
            "Rename it", type="primary", on_click=_attempt, args=(partial(_rename, name, f"new_name_{key}"),)
        )
    with st.popover("Remove", key=f"remove_{key}"):
        html.note(f"This deletes {name} for good, with its sample images, results and runs. Your own image files stay.")
        st.button("Remove it", f"confirm_{key}", type="primary", on_click=_attempt, args=(partial(_remove, name),))


def _harden(name: str) -> None:
    key = f"{st.session_state.get('model_list_round', 0)}_{name}"
    fields = [f"harden_{field}_{key}" for field in ("folder", "radius", "name")]

    def start() -> str:
        return train_form.start_hardening(name, *(st.session_state[field] for field in fields))

    with st.popover("Harden", key=f"harden_{key}"), st.form(f"harden_form_{key}", border=False):
        html.note(f"Makes a copy of {name} whose answers can be proven. It is slower, and a little less accurate.")
        st.text_input("Folder", key=fields[0], placeholder="the images that it was made from")
        st.number_input("L2 radius", 0.01, None, RADIUS, 0.25, key=fields[1])
        st.text_input("Name of the copy", f"{name}-hardened", key=fields[2])
        st.form_submit_button("Harden it", type="primary", on_click=_attempt, args=(start,))


def _exported(name: str) -> bytes:
    with TemporaryDirectory() as folder, html.progress_bar() as listener:
        export_onnx(gaussviz.load(name, "cpu"), Path(folder, "export", f"{name}.onnx"), listener)
        return Path(shutil.make_archive(str(Path(folder, "all")), "zip", Path(folder, "export"))).read_bytes()


def _export(name: str) -> None:
    with st.popover("Export", key=f"export_{name}"):
        html.note("An ONNX file with the class names and the threshold inside, and the code that reads a photo for it.")
        if st.button("Convert it", f"convert_{name}"):
            try:
                content = _exported(name)
            except InputError as error:
                html.notice(str(error), "problem")
                return
            st.download_button(
                "Download it", content, f"{name}.zip", "application/zip", type="primary", on_click="ignore"
            )


def _open_mistakes(name: str) -> None:
    pages.open_model(name, mistakes="labels")
    frontend.ask_to_reveal()


def _next_steps(name: str, card: Card) -> None:
    st.button("Open", f"open_{name}", on_click=pages.open_model, args=(name,))
    if len(card.classes) > 1 and not card.model_labelled:
        st.button("Find its mistakes", f"mistakes_{name}", on_click=_open_mistakes, args=(name,))
    if card.architecture.head != "softmax":
        st.button("Set its threshold", f"threshold_{name}", on_click=pages.open_model, args=(name, "outliers"))
    st.button("Try new images", f"explore_{name}", on_click=pages.open_model, args=(name, "explore"))
    if can_harden(card):
        _harden(name)
    _export(name)


def _row(name: str, description: str, card: Card | None) -> None:
    with st.container(border=True, key=f"model_row_{name}", gap="xsmall"):
        with st.container(horizontal=True, vertical_alignment="center"):
            html.show('<div class="gv-model"><b>{}</b><p class="gv-note">{}</p></div>', name, description)
            _actions(name)
        if card:
            with st.container(horizontal=True, gap="xsmall"):
                _next_steps(name, card)


def show() -> None:
    """Only for the computer's own user."""
    entries, notice = user_models.listed(), st.session_state.pop("model_list_notice", None)
    damaged = user_models.damaged()
    if not (entries or damaged or notice):
        return
    with st.container(gap="xsmall"):
        fetched = {name: entry for name, entry in entries.items() if entry.is_fetched}
        if len(fetched) < len(entries) or damaged:
            html.section("Your models", f"They are kept in {models_folder()}")
        if notice:
            html.notice(*notice)
        for name, entry in entries.items():
            if name not in fetched:
                _row(name, _description(entry.card), entry.card)
        for name, problem in damaged.items():
            _row(name, problem, None)
        if fetched:
            html.section("Downloaded models", "One that you remove is downloaded again when you next choose it.")
        for name, entry in fetched.items():
            _row(name, _description(entry.card), entry.card)
