"""The pages and their addresses."""

from importlib import import_module
from urllib.parse import urlsplit

import streamlit as st
from streamlit.navigation.page import StreamlitPage

from app.state import url_state

_ICONS = {
    "islands": "map",
    "inspect": "search",
    "attack": "swords",
    "outliers": "bar_chart",
    "explore": "travel_explore",
    "compare": "fact_check",
    "train": "model_training",
}
PATHS = ("", *_ICONS)


def _page(name: str, *, at_root: bool = False, listed: bool = True) -> StreamlitPage:
    def show() -> None:
        import_module(f"app.views.{name}").show()

    return st.Page(
        show,
        title=name.title(),
        icon=f":material/{_ICONS[name]}:",
        url_path="home" if at_root else name,
        default=at_root,
        visibility="visible" if listed else "hidden",
    )


def navigate() -> StreamlitPage:
    """Draw the top bar, and return the page to run.

    Islands answers at both / and /islands. The bar links to the one that the visit began with, so that it is marked.
    """
    by_name = st.session_state.setdefault("islands_by_name", urlsplit(st.context.url or "").path.endswith("/islands"))
    root = _page("islands", at_root=True, listed=not by_name)
    named = {name: _page(name, listed=by_name or name != "islands") for name in _ICONS}
    current = st.navigation([root, *named.values()], position="top")
    if (name := st.session_state.pop("going_to", None)) in named:
        # Any other query would first be written into the address of the page that is left, as one more step for Back.
        st.switch_page(root if name == "islands" and not by_name else named[name], query_params=url_state.in_address())
    return current


def go(name: str) -> None:
    """For a callback: open another page without first running this one again."""
    st.session_state["going_to"] = name


def open_model(name: str) -> None:
    """For a callback: show a model's map."""
    url_state.remember("model", name)
    go("islands")
