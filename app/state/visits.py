"""The end of a visit. Streamlit would keep its state, and so its images, until some later visitor arrives."""

import streamlit as st

from app.frontend import streamlit_internals

_FLAG = "has_images"


@st.cache_resource(scope="session", on_release=streamlit_internals.close_when_gone, show_spinner=False)
def _watched() -> str:
    return streamlit_internals.session_id()


def note_images() -> None:
    """The visitor has brought some."""
    st.session_state[_FLAG] = True
    _watched()


def has_images() -> bool:
    if st.session_state.get(_FLAG):
        _watched()  # again, after a cut connection
    return bool(st.session_state.get(_FLAG))
