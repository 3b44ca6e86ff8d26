"""The selected images: unticking those that do not belong, and making a class of the rest."""

import math

import streamlit as st
import torch

from app import frontend, pages
from app.frontend import html
from app.frontend.payloads import Picture
from app.state.model_cache import is_private, open_model
from app.views.explore.study import Study
from app.widgets import map_panel, model_picker
from gaussviz import InputError
from gaussviz.data.sources.splitting import slug
from gaussviz.errors import AlreadyExistsError
from gaussviz.exploration.add_class import add_images, addition_summary, refusal
from gaussviz.exploration.added_labels import as_one_class, check_label
from gaussviz.store.catalogue import user_path
from gaussviz.store.user_models import place_for

_ON_A_PAGE = 96


def show(study: Study) -> None:
    if not study.selected:
        return
    pictures, naming = st.columns([2.5, 1], gap="medium")
    with pictures:
        html.section(f"{len(study.ticked):,} selected", "Click a picture that does not belong to untick it.")
        _tiles(study)
    with naming:
        html.section("Add a class")
        if not is_private():
            html.note("Only this server's owner can save a model.")
        elif problem := refusal(study.model.network):
            html.note(problem)
        else:
            _form(study)
    if entry := model_picker.listed().get(study.saved_as or ""):
        grown = open_model(entry)
        html.summary(f"Saved as {grown.name}", addition_summary(grown.network))
        st.button("Open the new model", type="primary", on_click=pages.open_model, args=(grown.name,))
        map_panel.show_map("grown", map_panel.choose_map(grown), "440px")


def _tiles(study: Study) -> None:
    page, count = 1, math.ceil(len(study.selected) / _ON_A_PAGE)
    if count > 1:
        page = st.number_input(f"Page, of {count}", 1, count, width=160)
    rows = study.selected[(page - 1) * _ON_A_PAGE : page * _ON_A_PAGE]
    tiles: list[Picture] = [
        {
            "url": study.picture(row, faded=row in study.unticked),
            "title": study.found.images.file(row),
            "caption": "left out" if row in study.unticked else "✓",
        }
        for row in rows
    ]
    frontend.tiles("selected", {"pictures": tiles}, lambda position: study.toggle(rows[position]))


def _form(study: Study) -> None:
    with st.form("new_class", border=False):
        label = st.text_input(
            "Name of the class", max_chars=80, help="A class that the model has already gains these images."
        )
        name = st.text_input("Save the new model as", placeholder="This model's name and the class's").strip()
        if not st.form_submit_button("Add the class", type="primary", icon=":material/landscape:"):
            return
    model, images = study.model, study.found.images
    chosen = images.part(torch.isin(torch.arange(len(images.images)), torch.tensor(study.ticked, dtype=torch.long)))
    try:
        label = check_label(label)
        name = name or f"{model.name}-{slug(label)}"
        path = user_path(name.removesuffix(".safetensors"))  # a name is never a path
        place_for(path.stem, force=False)
        with html.progress_bar() as listener:
            add_images(model.network, as_one_class(model.network, chosen, label), path, False, listener)
        study.saved_as = path.stem
    except AlreadyExistsError:
        html.notice("A model of that name exists already: choose another.", "problem")
    except InputError as error:
        html.notice(str(error), "problem")
