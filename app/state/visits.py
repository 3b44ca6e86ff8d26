"""The end of a visit. Streamlit would keep its state, and so its images, until some later visitor arrives."""

import gc
import threading
from typing import Any

import streamlit as st
from streamlit import runtime
from streamlit.runtime.scriptrunner import get_script_run_ctx

_FLAG = "has_images"


def _forget(context: Any) -> None:
    if not runtime.get_instance().is_active_session(context.session_id):
        context.session_state._state.clear()
        context.uploaded_file_mgr.remove_session_files(context.session_id)
        runtime.get_instance().media_file_mgr.clear_session_refs(context.session_id)
        runtime.get_instance().media_file_mgr.remove_orphaned_files()
        context.fragment_storage.clear()
        gc.collect()


def _disconnected(context: Any) -> None:
    """A visitor whose connection was only cut may come back for as long as Streamlit lets them."""
    timer = threading.Timer(st.get_option("server.disconnectedSessionTTL"), _forget, [context])
    timer.daemon = True
    timer.start()


@st.cache_resource(scope="session", on_release=_disconnected, show_spinner=False)
def _watched() -> Any:
    return get_script_run_ctx()


def note_images() -> None:
    """The visitor has brought some."""
    st.session_state[_FLAG] = True
    _watched()


def has_images() -> bool:
    if st.session_state.get(_FLAG):
        _watched()  # again, after a cut connection
    return bool(st.session_state.get(_FLAG))
