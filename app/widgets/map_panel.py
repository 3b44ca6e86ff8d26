"""Putting a map on a page."""

from collections.abc import Callable
from typing import Unpack

import streamlit as st
from torch import Tensor

from app import frontend, pages
from app.frontend import html
from app.frontend.payloads import Mark, OpenEvent, Overlay, SelectEvent
from app.state import selected_image
from app.state.model_cache import Model, is_private
from app.widgets import map_data
from app.widgets.map_data import Map
from gaussviz.inference.prediction import Verdicts
from gaussviz.maps.overview import build_layout, has_use


def open_image(model: Model, set_key: str, index: int, page: str = "inspect") -> None:
    """For a callback: take one image of a set to another page."""
    selected_image.choose_sample(model, set_key, index)
    pages.go(page)


def show_map(
    key: str,
    chart: Map,
    height: str,
    on_select: Callable[[SelectEvent], None] | None = None,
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
    html.note(chart.explanation())


def mark(chart: Map, verdict: Verdicts, label: str, shape: int = 0) -> Mark:
    """A pin for one image, in its class's colour unless it is an outlier."""
    at = chart.place(verdict.features, verdict.log_confidences)[0].tolist()
    colour = None if verdict.outlier else chart.colour(int(verdict.label))
    return {"at": at, "label": label, "colour": colour, "shape": shape}


def offer_overview(model: Model) -> Map | None:
    """The overview, if d > 2. Where it has not been laid out, the page says so and offers to do it."""
    if not has_use(model.familiar.features):
        return None
    if chart := map_data.overview_map(model):
        return chart
    html.note(f"The overview of {model.name} has not been laid out yet, so this map shows two of its classes.")
    if is_private() and st.button("Lay out all the classes (about a minute)", key=f"lay_out_{hash(model.name)}"):
        with st.spinner("Laying out the overview with UMAP", show_time=True):
            build_layout(model.familiar.features, model.weights_hash)
        st.rerun()
    return None


def choose_map(
    model: Model, pair: tuple[int, int] | None = None, *, overview: bool, around: Tensor | None = None
) -> Map:
    """The overview if it is wanted and d > 2; else the exact view, by default of the two classes confused most."""
    chart = offer_overview(model) if overview else None
    return chart or map_data.exact_map(model, pair or model.familiar.most_confused(), around)
