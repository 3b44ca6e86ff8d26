"""Explore: whether new images differ from those that a model knows, and which groups of them are new."""

from functools import partial

import streamlit as st

from app.frontend import html
from app.state import selected_image, uploads
from app.state.model_cache import Model
from app.views.explore import chart, selection
from app.views.explore.study import Study
from app.widgets import image_sources, model_picker
from app.widgets.table import csv_button
from gaussviz import InputError
from gaussviz.exploration.explore import explore_images
from gaussviz.reporting.exploration import exploration_report

_GROUPS, _PICTURES = 12, 6


def show() -> None:
    model = model_picker.page_top(
        "Explore new images",
        "Do they differ from those that the model knows, and what is new among them?",
        "mnist-certified",
    )
    bringing, answering = st.columns([1, 2.5], gap="medium")
    with answering:
        image_sources.keep_arrivals()
    with bringing:
        image_sources.upload(model, keep_model=True, folder_first=True)
    with answering:
        if (study := _study(model)) is None:
            return
        _answer(study)
        chart.show(study)
    _groups(study)
    selection.show(study)


def _study(model: Model) -> Study | None:
    if (batch := uploads.current()) is None:
        st.session_state.pop("study", None)
        html.notice(
            "Bring some dozens of images or more, such as last week's. They need no labels. Like images of a new kind "
            "are found as a group, even where the model accepts each one. They last until the page is reloaded."
        )
        return None
    key = model.key, selected_image.is_cleaned(), batch
    if (study := st.session_state.get("study")) is None or study.key != key:
        try:
            with html.progress_bar() as listener:
                images, files = batch.as_images(model, selected_image.is_cleaned(), listener)
                found = explore_images(model.network, images, lambda name: files[name].path, listener)
        except InputError as error:
            html.notice(str(error), "problem")
            return None
        study = st.session_state["study"] = Study(key, model, found, files)
        if found.groups:
            study.choose_group(0)
    return study


def _answer(study: Study) -> None:
    found = study.found
    html.show(
        '<div class="gv-notice gv-summary gv-{}" role="status" data-field="drift"><b style="font-size:1.2rem">{}</b>'
        "<ul>{}</ul></div>",
        "caution" if found.drifted or found.inconclusive else "proof",
        found.headline,
        html.joined(html.markup("<li>{}</li>", sentence) for sentence in (*found.details, *found.notes)),
    )
    if unreadable := found.images.left_out.unreadable:
        html.folded_problems("The files that could not be read", (f"{name}: {why}" for name, why in unreadable))


def _groups(study: Study) -> None:
    found = study.found
    with st.container(horizontal=True, vertical_alignment="bottom"):
        with st.container():
            more = f" These are the {_GROUPS} largest; the CSV has all." if len(found.groups) > _GROUPS else ""
            html.section("Groups", f"Like images, accepted or not.{more}" if found.groups else "None stands out.")
        if found.groups:
            csv_button(found.to_csv, "groups.csv", "groups_csv")
        st.download_button(
            "Download report",
            lambda: exploration_report(study.model.name, found).encode(errors="replace"),
            "explore.html",
            "text/html",
            icon=":material/description:",
            on_click="ignore",
        )
    shown = found.groups[:_GROUPS]
    for number, (cell, group) in enumerate(zip(html.grid(len(shown), 2), shown, strict=True)):
        with cell, st.container(border=True):
            html.section(f"Group {number + 1}: {group.title}", group.sentence)
            rows = group.rows[:: max(1, len(group) // (2 * _PICTURES))][:_PICTURES].tolist()
            html.gallery(html.figure(study.picture(row), "", 84, crisp=False) for row in rows)
            with st.container(horizontal=True):
                chosen = study.group == number
                label = "Selected" if chosen else "Select"
                st.button(label, key=f"group_{number}", disabled=chosen, on_click=study.choose_group, args=(number,))
                csv_button(partial(found.to_csv, group), f"group-{number + 1}.csv", f"group_csv_{number}")
