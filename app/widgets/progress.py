"""Progress for work that the page waits for."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

import streamlit as st

from app.widgets import html
from gaussviz.listener import Listener

_PATIENCE = 0.3  # seconds before a bar appears, and between its moves


class _Bar(Listener):
    def __init__(self) -> None:
        self.slot, self._shown = st.empty(), time.monotonic()

    def stage(self, title: str, done: float) -> None:
        if time.monotonic() - self._shown > _PATIENCE:
            self._shown = time.monotonic()
            self.slot.html(str(html.progress(title, done)))


@contextmanager
def bar() -> Iterator[Listener]:
    """Never use it inside one of Streamlit's cached functions, which would replay it."""
    listener = _Bar()
    yield listener
    listener.slot.empty()
