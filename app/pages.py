"""The pages and their addresses."""

from importlib import import_module
from urllib.parse import urlsplit

import streamlit as st
from streamlit.navigation.page import StreamlitPage

from app.state import url_state

_ICONS = {
    "tour": "explore",
    "islands": "map",
    "inspect": "search",
    "attack": "swords",
    "outliers": "bar_chart",
    "explore": "travel_explore",
    "compare": "fact_check",
    "train": "model_training",
}
PATHS = ("", *_ICONS)
_OF_THE_TOUR = {"stop", "budget", "reach"}  # its settings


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

    The tour answers at / as well as /tour. If the visit began at / with other settings, that is Islands.
    The bar links to the address that the visit began with, so that it is marked.
    """
    if "root_page" not in st.session_state:
        start = urlsplit(st.context.url or "").path.rpartition("/")[2]
        opening = "islands" if start not in _ICONS and st.query_params.keys() - _OF_THE_TOUR else "tour"
        st.session_state["root_page"] = opening, start != opening
    opening, at_root = st.session_state["root_page"]
    root, named = _page(opening, at_root=True, listed=at_root), {name: _page(name) for name in _ICONS}
    listed = named | ({opening: root} if at_root else {})
    unlisted = _page(opening, listed=False) if at_root else root
    current = st.navigation([*listed.values(), unlisted], position="top")
    if (name := st.session_state.pop("going_to", None)) in listed:
        # Any other query would first be written into the address of the page that is left, as one more step for Back.
        st.switch_page(listed[name], query_params=url_state.in_address())
    return current


def go(name: str) -> None:
    """For a callback: open another page without first running this one again."""
    st.session_state["going_to"] = name


def open_model(name: str, page: str = "islands", **settings: object) -> None:
    """For a callback: show a model on a page, with these settings."""
    for setting, value in {"model": name, **settings}.items():
        url_state.remember(setting, value)
    go(page)
