"""Islands: the map of a model's feature space, alone or beside others, and the model's mistakes."""

from functools import partial

import streamlit as st
import torch

from app import frontend
from app.frontend import html
from app.frontend.payloads import Highlight, SelectEvent
from app.state import selected_image, url_state
from app.state.model_cache import Model, is_private
from app.state.selected_image import SelectedImage
from app.views.islands import confusion_matrix, image_list, label_errors, relabel
from app.widgets import map_data, map_panel, model_picker
from app.widgets.map_data import Map
from gaussviz import InputError
from gaussviz.formats import counted, percent
from gaussviz.inference.prediction import Verdicts
from gaussviz.maps import filters

SUBSETS = {"all": "All", "wrong": "Wrong", "rejected": "Rejected"}
MISTAKES = {"matrix": "Confusion matrix", "labels": "Likely label errors"}
_LONGEST_SELECTION = 4000  # characters, in a link
_FEW_DOTS = 200
SIDE_BY_SIDE = 3  # maps in a row


def show() -> None:
    model = model_picker.page_top(
        "Islands of confidence",
        "Each dot is an image, where the network puts it. A Gauss network is sure only near a centroid; the rest is "
        "a sea of “I don't know”.",
        "mnist-gauss-2d",
    )
    picture, panel = st.columns([3.4, 1])
    with panel:
        show_outliers = url_state.toggle(
            "Overlay outliers", "strangers", help="Images of something else. They belong at sea."
        )
        side_by_side = url_state.toggle(
            "Side by side", "abreast", help="Other methods on the same data: the paper's Figure 1."
        )
        trained = _shows_training(model)
        chosen = selected_image.current(model)
        verdict = model.predictor(chosen.image[None])
        view = map_panel.chosen_view([model])
        pair = _chosen_pair(model, verdict) if view == "pair" and not model.flat else None
        companions = _companions(model) if side_by_side else []
    if companions:
        with picture:
            _side_by_side([model, *companions], view, pair, show_outliers)
        return
    with picture:
        only, classes = _filters(model) if model.familiar else (None, [])
        selection = _selection(model, only, show_outliers)
        chart = map_panel.choose_map(model, view, pair, verdict.features)
        chart = map_data.with_training(chart) if trained and only is None else chart
        mark = map_panel.mark(chart, verdict, "chosen image", chosen.image)
        map_panel.show_map(
            "map",
            chart,
            "max(400px, 100vh - 255px)",
            on_select=partial(_select, model),
            show_outliers=show_outliers,
            only=only,
            marks=[mark],
            focus=[mark["at"], *([] if only is None else map_data.bulk_corners(chart.places[only]))],
            highlights=_highlights(chart, selection) if selection else [],
            faint=selection is not None,
        )
    with panel:
        if selection:
            _selected_images(model, selection)
        else:
            _summary(model, chosen)
    if model.familiar and not model.network.card.model_labelled and len(model.classes) > 1:
        _mistakes(model, classes)


def _shows_training(model: Model) -> bool:
    """Unasked, where the test images alone would leave the map nearly empty."""
    if not (is_private() and model.training):
        return False
    explanation = "The model was fitted to these, so they lie further inland than new images would."
    return url_state.toggle("Training images too", "trained", len(model.familiar) < _FEW_DOTS, help=explanation)


def _filters(model: Model) -> tuple[list[int] | None, list[int]]:
    """The test images to draw, or None for all; and the classes that were chosen."""
    labelled = not model.network.card.model_labelled and len(model.classes) > 1
    subsets = {name: title for name, title in SUBSETS.items() if labelled or name != "wrong"}
    with st.container(horizontal=True, vertical_alignment="center"):
        subset = url_state.choice(url_state.segments, "Show", "show", subsets, label_visibility="collapsed")
        names = url_state.several(
            "Classes",
            "classes",
            [str(k) for k in range(len(model.classes))],
            [],
            "class",
            format_func=lambda k: model.classes[int(k)],
            placeholder="Every class",
            label_visibility="collapsed",
        )
        classes = [int(name) for name in names]
        only = filters.matching(model.familiar, wrong=subset == "wrong", rejected=subset == "rejected", labels=classes)
        colours = "their labels" if labelled else "the model's answers"
        html.note(f"{len(only):,} of {counted(len(model.familiar), 'test image')}, coloured by {colours}")
    return only.tolist() if len(only) < len(model.familiar) else None, classes


def _tag(model: Model) -> str:
    return model.weights_hash[:6]


def _select(model: Model, event: SelectEvent) -> None:
    url_state.remember("selected", ".".join([_tag(model), *map(url_state.packed, (event["test"], event["outliers"]))]))


def _checked_selection(text: str) -> str:
    _, *sets = text.split(".")
    if len([url_state.unpacked(each, 1) for each in sets]) != 2:
        raise InputError("It is not a selection.")
    return text


def _selection(model: Model, only: list[int] | None, show_outliers: bool) -> SelectEvent | None:
    """Those of the points that the user dragged round that are still on the map."""
    if not (text := url_state.setting("selected", "", _checked_selection)):
        return None
    if len(text) > _LONGEST_SELECTION:
        url_state.withhold("selected")
    tag, *sets = text.split(".")
    if tag != _tag(model):
        return None
    sizes = len(model.familiar), len(map_data.overlaid(model))
    event = dict(zip(("test", "outliers"), map(url_state.unpacked, sets, sizes), strict=True))
    test = event["test"] if only is None else sorted({*event["test"]} & {*only})
    outliers = event["outliers"] if show_outliers else []
    return {"kind": "select", "test": test, "outliers": outliers} if test or outliers else None


def _highlights(chart: Map, selection: SelectEvent) -> list[Highlight]:
    highlights = chart.highlights(selection["test"])
    if indices := selection["outliers"]:
        places = chart.place_scored(map_data.overlaid(chart.model).take(torch.tensor(indices)))
        highlights.append({"places": map_data.numbers(places), "shape": "cross"})
    return highlights


def _selected_images(model: Model, selection: SelectEvent) -> None:
    indices = {model.data: selection["test"], model.outlier_sets["other"]: selection["outliers"]}
    with st.container(horizontal=True, vertical_alignment="bottom"):
        html.section(f"{sum(map(len, indices.values())):,} selected")
        st.button("Clear", icon=":material/close:", on_click=url_state.forget, args=("selected",))
    image_list.show("selected_images", model, indices, height=280)


def _summary(model: Model, chosen: SelectedImage) -> None:
    if not model.familiar:
        hint = "This model has no test images here, so there are no dots. Bring a photo on the Inspect page."
    elif model.images(model.data) is None:
        hint = "Hover over a dot for its class and confidence."
    else:
        hint = "Zoom in or hover to see the images, and click one to inspect or attack it."
    html.section(model_picker.title(model))
    _figures(model)
    picture = html.figure(html.pixels_url(chosen.image), "chosen image", 84)
    if model.familiar:
        hint += " Drag to pan, or with Shift to select."
    html.show('<div class="gv-row gv-hint">{}<p class="gv-note">{}</p></div>', picture, hint)
    _theorem_one(model)


def _mistakes(model: Model, classes: list[int]) -> None:
    with st.container(horizontal=True, vertical_alignment="center", gap="medium", key="mistakes_heading"):
        with st.container(width="content"):
            html.section("Mistakes")
        view = url_state.choice(url_state.segments, "Mistakes", "mistakes", MISTAKES, label_visibility="collapsed")
    if view == "matrix":
        confusion_matrix.show(model, classes)
    elif is_private() and model.origins and not model.network.card.model_labelled:
        relabel.show(model, classes)
    else:
        label_errors.show(model, classes)
    frontend.reveal(".st-key-mistakes_heading")


def _chosen_pair(model: Model, verdict: Verdicts) -> tuple[int, int]:
    names = {str(k): name for k, name in enumerate(model.classes)}
    usual = model.familiar.most_confused() if model.familiar else verdict.top_two()
    left, right = st.columns(2)
    first = url_state.choice(left.selectbox, "Class", "first", names, str(usual[0]))
    del names[first]
    other = next(str(k) for k in usual[::-1] if str(k) != first)
    second = url_state.choice(right.selectbox, "Against", "second", names, other)
    return int(first), int(second)


def _companions(model: Model) -> list[Model]:
    relatives = model_picker.relatives(model).items()
    offered = {name: entry for name, entry in relatives if entry.card.architecture.is_flat == model.flat}
    if not offered:
        html.notice("No other model has the same data and the same kind of map.")
        return []
    names = url_state.several("Beside it", "beside", list(offered), list(model_picker.peers(model))[:SIDE_BY_SIDE])
    return model_picker.open_all([offered[name] for name in names])


def _side_by_side(models: list[Model], view: str, pair: tuple[int, int] | None, show_outliers: bool) -> None:
    across = 2 if len(models) == 4 else min(len(models), SIDE_BY_SIDE)
    for position, (cell, model) in enumerate(zip(html.grid(len(models), across), models, strict=True)):
        with cell:
            html.section(model_picker.title(model), model.name)
            with html.progress_bar() as listener:
                model.scored_set(model.data, listener)
            chart = map_panel.choose_map(model, view, pair)
            map_panel.show_map(f"map_{position}", chart, f"{1000 // across - 40}px", show_outliers=show_outliers)
            _figures(model)


def _figures(model: Model) -> None:
    familiar, outliers = model.familiar, map_data.overlaid(model)
    if not familiar:
        return
    other = model.title(model.outlier_sets["other"])
    accuracy = (
        "Unknown"
        if model.network.card.model_labelled
        else percent(int((familiar.predicted == familiar.labels).sum()), len(familiar))
    )
    html.stats(
        ({"Test accuracy": accuracy} if len(model.classes) > 1 else {})
        | {
            "Test images rejected": f"{filters.share(familiar, rejected=True):.1%}",
            f"{other} rejected, of {len(outliers):,}": f"{filters.share(outliers, rejected=True):.1%}",
        }
    )


def _theorem_one(model: Model) -> None:
    if model.has_sea or not model.familiar:
        return
    if model.agreement is None:
        html.notice("Theorem 1 has no solution for this many classes in so few dimensions, so no centroids are drawn.")
    else:
        html.notice(
            f"Theorem 1: softmax picks the nearest of some centroids, however far away. The two rules agree on "
            f"{model.agreement:,} of {counted(len(model.familiar.labels), 'test image')}. The exact views "
            f"draw their cells."
        )
