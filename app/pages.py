"""The pages and their addresses."""

from importlib import import_module

import streamlit as st
from streamlit.navigation.page import StreamlitPage

_ICONS = {
    "islands": "map",
    "inspect": "search",
    "attack": "swords",
    "outliers": "bar_chart",
    "compare": "fact_check",
    "train": "model_training",
}


def page(name: str) -> StreamlitPage:
    def show() -> None:
        import_module(f"app.views.{name}").show()

    return st.Page(
        show, title=name.title(), icon=f":material/{_ICONS[name]}:", url_path=name, default=name == "islands"
    )


def all_pages() -> list[StreamlitPage]:
    return [page(name) for name in _ICONS]


def go(name: str) -> None:
    """For a callback: open another page without first running this one again."""
    st.session_state["going_to"] = name


def follow() -> None:
    if (name := st.session_state.pop("going_to", None)) in _ICONS:
        st.switch_page(page(name))
