"""Putting a map on a page."""

from typing import Any

import streamlit as st
from torch import Tensor

from app import frontend, pages
from app.state import selected_image
from app.state.model_cache import Model, is_private
from app.widgets import html, maps
from app.widgets.maps import Map
from gaussviz.inference.predictor import Verdicts
from gaussviz.maps.overview import build_layout, has_use


def show_map(key: str, shown: Map, height: str, **overlay: Any) -> None:
    """A click on any test point offers to inspect or attack it."""

    def opened(event: dict[str, Any]) -> None:
        selected_image.choose_sample(shown.model, event["set"], event["index"])
        pages.go(event["page"])

    frontend.island_map(key, shown.payload(**overlay), opened, height)
    html.note(shown.explanation())


def mark(shown: Map, verdict: Verdicts, label: str, shape: int = 0) -> dict[str, Any]:
    """A pin for one image, in its class's colour unless it is an outlier."""
    at = shown.place(verdict.features, verdict.log_confidences)[0].tolist()
    colour = None if verdict.outlier else shown.colour(int(verdict.proof.label))
    return {"at": at, "label": label, "colour": colour, "shape": shape}


def choose_map(
    model: Model, pair: tuple[int, int] | None = None, *, overview: bool, around: Tensor | None = None
) -> Map:
    """The overview if it is wanted and d > 2; else the exact view, by default of the two classes confused most."""
    if overview and has_use(model.familiar.features):
        if shown := maps.overview_map(model):
            return shown
        html.note(f"The overview of {model.name} has not been laid out yet, so this map shows two of its classes.")
        if is_private() and st.button("Lay out all the classes (about a minute)", key=f"lay_out_{hash(model.name)}"):
            with st.spinner("Laying out the overview with UMAP", show_time=True):
                build_layout(model.familiar.features, model.weights_hash)
            st.rerun()
    return maps.exact_map(model, pair or model.familiar.most_confused(), around)
