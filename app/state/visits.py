"""The end of a visit. Streamlit would keep its state, and so its images, until some later visitor arrives."""

import asyncio
import gc
from typing import Any

import streamlit as st
from streamlit import runtime
from streamlit.runtime.scriptrunner import get_script_run_ctx

_FLAG = "has_images"


def _close(visit: str) -> None:
    """Closing it is not enough, as the server's loop still holds the last visit that it sent anything to."""
    server = runtime.get_instance()
    if not server.is_active_session(visit) and (found := server._session_mgr.get_session_info(visit)):
        found.session.session_state.clear()
        found.session.session_state._new_widget_state.widget_metadata.clear()  # the callbacks
        server.close_session(visit)
        asyncio.get_running_loop().call_later(1, gc.collect)


def _disconnected(visit: str) -> None:
    """A visitor whose connection was only cut may come back for nearly as long as Streamlit lets them."""
    loop, patience = runtime.get_instance()._get_async_objs().eventloop, st.get_option("server.disconnectedSessionTTL")
    loop.call_soon_threadsafe(loop.call_later, 0.9 * patience, _close, visit)


@st.cache_resource(scope="session", on_release=_disconnected, show_spinner=False)
def _watched() -> str:
    context: Any = get_script_run_ctx()
    return context.session_id


def note_images() -> None:
    """The visitor has brought some."""
    st.session_state[_FLAG] = True
    _watched()


def has_images() -> bool:
    if st.session_state.get(_FLAG):
        _watched()  # again, after a cut connection
    return bool(st.session_state.get(_FLAG))
