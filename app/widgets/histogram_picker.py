"""Histograms of familiar and strange images, whose bars the user selects."""

from collections.abc import Hashable

import streamlit as st

from app import frontend
from app.frontend.payloads import HistogramData, HistogramEvent
from app.widgets.charts import FAMILIAR, STRANGE
from gaussviz.detectors.histogram import Histogram


def show(
    key: str, counted: Histogram, names: tuple[str, str], axis: str, threshold: float, scope: Hashable
) -> set[int]:
    """The selected bins. They stay selected until the user lets go, or `scope` changes: it says what is counted."""
    memory = f"{key}_selection"
    earlier_scope, selected = st.session_state.get(memory, (scope, None))
    if earlier_scope != scope:
        selected = None

    def picked(event: HistogramEvent) -> None:
        st.session_state[memory] = scope, event["selected"]

    payload: HistogramData = {
        "edges": counted.edges.tolist(),
        "series": [
            {"name": name, "colour": colour, "counts": counts.tolist()}
            for name, colour, counts in zip(names, (FAMILIAR, STRANGE), counted.counts, strict=True)
        ],
        "axis": axis,
        "threshold": threshold,
        "selected": selected,
    }
    frontend.histogram(key, payload, picked)
    return {k for k in range(len(counted.middles)) if selected and selected["first"] <= k <= selected["last"]}
