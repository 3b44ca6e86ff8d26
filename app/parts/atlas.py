"""Putting a map on a page."""

from typing import Any

import streamlit as st
from torch import Tensor

from app import components, look, maps, pages, subject
from app.maps import Map
from app.store import Model, is_private
from gaussviz.analysis.overview import build_layout, has_use
from gaussviz.analysis.verdicts import Verdicts


def show_map(key: str, shown: Map, height: str, **overlay: Any) -> None:
    """A click on any test point offers to inspect or attack it."""

    def opened(event: dict[str, Any]) -> None:
        subject.choose_sample(shown.model, event["set"], event["index"])
        pages.go(event["page"])

    components.island_map(key, shown.payload(**overlay), opened, height)
    look.note(shown.explanation())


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
        look.note(f"The overview of {model.name} has not been laid out yet, so this map shows two of its classes.")
        if is_private() and st.button("Lay out all the classes (about a minute)", key=f"lay_out_{hash(model.name)}"):
            with st.spinner("Laying out the overview with UMAP", show_time=True):
                build_layout(model.familiar.features, model.weights_hash)
            st.rerun()
    return maps.exact_map(model, pair or model.familiar.most_confused(), around)
