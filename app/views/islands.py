"""Islands: the map of a model's feature space, alone or beside others."""

import streamlit as st

from app.state import selected_image, url_state
from app.state.model_cache import Model
from app.widgets import html, map_panel, maps, model_picker, progress
from gaussviz.inference.predictor import Verdicts
from gaussviz.maps.overview import has_use

VIEWS = {"overview": "Overview", "pair": "Two islands"}
ABREAST = 3


def show() -> None:
    model = model_picker.page_top(
        "Islands of confidence",
        "Each dot is an image, where the network puts it. A Gauss network is sure only near a centroid; the rest is "
        "a sea of “I don't know”.",
        "mnist-gauss-2d",
    )
    picture, panel = st.columns([3.4, 1])
    with panel:
        strangers = url_state.toggle(
            "Overlay outliers", "strangers", help="Images of something else. They belong at sea."
        )
        abreast = url_state.toggle(
            "Side by side", "abreast", help="Other methods on the same data: the paper's Figure 1."
        )
        chosen = selected_image.current(model)
        judged = model.predictor(chosen.image[None])
        pair = None if model.flat else _chosen_pair(model, judged)
        companions = _companions(model) if abreast else []
    if companions:
        with picture:
            _side_by_side([model, *companions], pair, strangers)
        return
    with picture:
        shown = map_panel.choose_map(model, pair, overview=pair is None, around=judged.features)
        marks = [map_panel.mark(shown, judged, "chosen image")]
        height = "max(400px, 100vh - 205px)"
        map_panel.show_map("map", shown, height, strangers=strangers, marks=marks, focus=[marks[0]["at"]])
    with panel:
        html.section(model_picker.title(model))
        _figures(model)
        html.show(
            '<div class="gv-row gv-hint">{}<p class="gv-note">{}</p></div>',
            html.figure(html.pixels_url(chosen.image), "chosen image", 84),
            "Hover over a dot to see its image. Click it to inspect or attack it. Drag to pan."
            if model.familiar
            else "This model has no test images here, so there are no dots. Bring a photo on the Inspect page.",
        )
        _theorem_one(model)


def _chosen_pair(model: Model, judged: Verdicts) -> tuple[int, int] | None:
    """The two classes to show, or None for the overview."""
    offered = has_use(model.familiar.features)
    if (
        offered
        and url_state.choice(url_state.segments, "View", "view", VIEWS, label_visibility="collapsed") == "overview"
    ):
        return None
    names = {str(k): name for k, name in enumerate(model.classes)}
    usual = model.familiar.most_confused() if model.familiar else judged.top_two()
    left, right = st.columns(2)
    first = url_state.choice(left.selectbox, "Class", "first", names, str(usual[0]))
    del names[first]
    other = next(str(k) for k in usual[::-1] if str(k) != first)
    second = url_state.choice(right.selectbox, "Against", "second", names, other)
    return int(first), int(second)


def _companions(model: Model) -> list[Model]:
    offered = model_picker.relatives(model, flat=model.flat)
    if not offered:
        html.notice("No other model has the same data and the same kind of map.")
        return []
    return model_picker.open_all(
        [offered[name] for name in url_state.several("Beside it", "beside", list(offered), list(offered)[:ABREAST])]
    )


def _side_by_side(shown: list[Model], pair: tuple[int, int] | None, strangers: bool) -> None:
    across = 2 if len(shown) == 4 else min(len(shown), ABREAST)
    for position, (cell, model) in enumerate(zip(html.grid(len(shown), across), shown, strict=True)):
        with cell:
            html.section(model_picker.title(model), model.name)
            with progress.bar() as listener:
                model.scored_set(model.data, listener)
            chosen = map_panel.choose_map(model, pair, overview=pair is None)
            map_panel.show_map(f"map_{position}", chosen, f"{1000 // across - 40}px", strangers=strangers)
            _figures(model)


def _figures(model: Model) -> None:
    familiar, strange = model.familiar, maps.overlaid(model)
    if not familiar:
        return
    other = model.title(model.outlier_sets["other"])
    agrees = "Agrees with its own labels" if model.network.card.recipe.get("model_labelled") else "Test accuracy"
    html.stats(
        {
            agrees: f"{(familiar.predicted == familiar.labels).double().mean():.2%}",
            "Test images rejected": f"{familiar.outlier.double().mean():.1%}",
            f"{other} rejected, of {len(strange):,}": f"{strange.outlier.double().mean():.1%}",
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
            f"{model.agreement:,} of {len(model.familiar.labels):,} test images. The exact views draw their cells."
        )
