"""All that the app takes from outside Streamlit's public interface. requirements.txt pins the minor version for it.

js/address.js is its counterpart in the browser.
"""

import asyncio
import gc
from typing import Any

import streamlit as st
from streamlit import runtime
from streamlit.runtime.scriptrunner import get_script_run_ctx
from streamlit.runtime.uploaded_file_manager import UploadedFile

__all__ = ["UploadedFile", "add_media", "came_by_history", "close_when_gone", "release_upload", "session_id"]


def _context() -> Any:
    return get_script_run_ctx()


def session_id() -> str:
    return _context().session_id


def came_by_history() -> bool:
    """Whether this run follows the browser's Back or Forward."""
    return bool(_context() and _context().is_history_navigation)


def add_media(content: bytes, mimetype: str) -> str:
    """The path at which the server gives `content`, for as long as the page shows it."""
    return runtime.get_instance().media_file_mgr.add(content, mimetype, f"gaussviz.{hash(content)}")


def release_upload(file: UploadedFile) -> None:
    """Drop it from Streamlit's memory, where it would otherwise stay for the whole visit."""
    _context().uploaded_file_mgr.remove_file(session_id(), file.file_id)


def _close(session: str) -> None:
    """Closing it is not enough, as the server's loop still holds the last session that it sent anything to."""
    server = runtime.get_instance()
    if not server.is_active_session(session) and (found := server._session_mgr.get_session_info(session)):
        found.session.session_state.clear()
        found.session.session_state._new_widget_state.widget_metadata.clear()  # the callbacks
        server.close_session(session)
        asyncio.get_running_loop().call_later(1, gc.collect)


def close_when_gone(session: str) -> None:
    """A visitor whose connection was only cut may come back for nearly as long as Streamlit lets them."""
    loop, patience = runtime.get_instance()._get_async_objs().eventloop, st.get_option("server.disconnectedSessionTTL")
    loop.call_soon_threadsafe(loop.call_later, 0.9 * patience, _close, session)
