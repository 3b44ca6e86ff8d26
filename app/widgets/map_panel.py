"""Putting a map on a page."""

from collections.abc import Callable, Sequence
from typing import Unpack

import streamlit as st
from torch import Tensor

from app import frontend, pages
from app.frontend import html
from app.frontend.payloads import Mark, OpenEvent, Overlay, SelectEvent
from app.state import selected_image, url_state
from app.state.model_cache import Model, cached_for_images, is_private
from app.widgets import map_data
from app.widgets.map_data import Map
from gaussviz.inference.prediction import Verdicts
from gaussviz.jobs.tracking import Snapshot
from gaussviz.maps.overview import build_layout, has_use
from gaussviz.maps.scenery import Chart
from gaussviz.models.hashing import tensors_hash

VIEWS = {"archipelago": "Archipelago", "pair": "Two islands", "overview": "Overview"}


def open_image(model: Model, set_key: str, index: int, page: str = "inspect") -> None:
    """For a callback: take one image of a set to another page."""
    selected_image.choose_sample(model, set_key, index)
    pages.go(page)


def show_map(
    key: str,
    chart: Map,
    height: str,
    on_select: Callable[[SelectEvent], None] | None = None,
    *,
    explained: bool = True,
    **overlay: Unpack[Overlay],
) -> None:
    """A click on any point offers to inspect or attack it. With `on_select`, the user can also drag round points."""

    def happened(event: OpenEvent | SelectEvent) -> None:
        if event["kind"] == "open":
            open_image(chart.model, event["set_key"], event["index"], event["page"])
        elif on_select:
            on_select(event)

    payload = chart.payload(overlay)
    frontend.island_map(key, {"map": payload, "height": height, "selectable": on_select is not None}, happened)
    if explained:
        html.note(chart.explanation())


def show_snapshot(taken: Snapshot, chart: Chart) -> None:
    payload = map_data.snapshot_payload(taken, chart)
    frontend.island_map("snapshot", {"map": payload, "height": "410px", "selectable": False}, lambda _: None)
    html.note(chart.explanation())


@cached_for_images(64)
def _penultimate(model: Model, key: str, _image: Tensor) -> Tensor:
    return model.network.split_votes(model.network.trunk.embed_all(_image[None]))[0]


def mark(chart: Map, verdict: Verdicts, label: str, image: Tensor, shape: int = 0) -> Mark:
    """A pin for one image (C, H, W), in its class's colour unless it is an outlier."""
    fitted = chart.chart and chart.model.network.islands is not None
    penultimate = _penultimate(chart.model, tensors_hash({"": image}), image) if fitted else verdict.features
    at = chart.place(verdict.features, verdict.log_confidences, penultimate)[0].tolist()
    colour = None if verdict.outlier else chart.colour(int(verdict.label))
    return {"at": at, "label": label, "colour": colour, "shape": shape}


def offer_overview(model: Model) -> Map | None:
    """The overview, if d > 2. Where it has not been laid out, the page says so and offers to do it."""
    if not has_use(model.familiar.features):
        return None
    if chart := map_data.overview_map(model):
        return chart
    html.note(f"The overview of {model.name} has not been laid out yet, so this is its archipelago.")
    if is_private() and st.button("Lay out all the classes (about a minute)", key=f"lay_out_{hash(model.name)}"):
        with st.spinner("Laying out the overview with UMAP", show_time=True):
            build_layout(model.familiar.features, model.weights_hash)
        st.rerun()
    return None


def chosen_view(models: Sequence[Model], name: str = "view") -> str:
    """One of the VIEWS, from a row of buttons. At d = 2 or with one class there is only one view."""
    if all(model.flat for model in models):
        return "pair"
    if len(models[0].classes) == 1:
        return "archipelago"
    overview = any(has_use(model.familiar.features) for model in models)
    views = {view: title for view, title in VIEWS.items() if overview or view != "overview"}
    return url_state.choice(url_state.segments, "View", name, views, label_visibility="collapsed")


def whole_map(model: Model, view: str = "archipelago") -> Map | None:
    """The archipelago or the overview. None for the two-island view, and at d = 2."""
    if model.flat or view == "pair":
        return None
    return (offer_overview(model) if view == "overview" else None) or map_data.archipelago_map(model)


def choose_map(
    model: Model, view: str = "archipelago", pair: tuple[int, int] | None = None, around: Tensor | None = None
) -> Map:
    """One of the VIEWS, or the plane at d = 2. The two islands are by default those of the classes confused most."""
    return whole_map(model, view) or map_data.exact_map(model, pair or model.familiar.most_confused(), around)
