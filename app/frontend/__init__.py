"""The parts that run in the browser. They are ES modules in js/, served as they are, behind one Streamlit component."""

import hashlib
import itertools
import re
import time
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import TypeVar

import streamlit as st
from streamlit.components.v1 import declare_component

from app.frontend import payloads, streamlit_internals

Event = TypeVar("Event")

_HERE = Path(__file__).parent
# Part of the scripts' address, so that no browser mixes cached ones of two versions.
_VERSION = hashlib.sha256(b"".join(path.read_bytes() for path in sorted(_HERE.glob("js/*.js")))).hexdigest()[:12]
_component = st.components.v2.component(
    "gaussviz",
    js=(_HERE / "loader.js").read_text(encoding="utf-8"),
    css=(_HERE / "components.css").read_text(encoding="utf-8"),
    isolate_styles=False,
)


def _under_base_url(path: str) -> str:
    return "/" + f"{st.get_option('server.baseUrlPath').strip('/')}{path}".lstrip("/")


def serve(content: bytes, mimetype: str) -> str:
    """An address for `content` for as long as the page shows it. Equal content gets the same address."""
    return _under_base_url(streamlit_internals.add_media(content, mimetype))


def _mount(kind: str, key: str, payload: Mapping[str, object], on_event: Callable[[Event], None] | None = None) -> None:
    def happened() -> None:
        if on_event and (event := st.session_state[key].get("event")) is not None:
            on_event(event)

    # This one is never drawn: declaring it makes Streamlit serve the folder.
    scripts = declare_component(_VERSION, path=_HERE / "js")
    entry = _under_base_url(f"/component/{scripts.name}/mount.js")
    data = {"entry": entry, "kind": kind, "key": key, "sent": time.time(), "payload": payload}
    _component(key=key, data=data, on_event_change=happened)


def island_map(
    key: str, payload: payloads.MapPanelData, on_event: Callable[[payloads.OpenEvent | payloads.SelectEvent], None]
) -> None:
    _mount("map", key, payload, on_event)


def player(identity: str) -> Callable[[payloads.PlayerData], None]:
    """A player that waits for data with this `id`. One run of the page may call the result many times to give it."""
    _mount("player", "player", {"id": identity})
    feed = _feed("feed", "feed")
    return lambda payload: feed({"sent": time.time(), "data": payload})


def _feed(kind: str, key: str) -> Callable[[Mapping[str, object]], None]:
    """A run may use a key only once, and a part with a new key is built anew. So an unseen part brings the news."""
    slot, numbers = st.container(key=f"unseen_{key}").empty(), itertools.count()

    def feed(payload: Mapping[str, object]) -> None:
        with slot:
            _mount(kind, f"{key}-{next(numbers)}", payload)

    return feed


def pad(on_drawn: Callable[[str], None]) -> None:
    """`on_drawn` gets a base64 PNG after each stroke, and an empty string when the pad is cleared."""
    _mount("pad", "pad", {}, on_drawn)


def tiles(key: str, payload: payloads.TilesData, on_pick: Callable[[int], None]) -> None:
    _mount("tiles", key, payload, on_pick)


def table(key: str, payload: payloads.TableData, on_event: Callable[[payloads.TableEvent], None]) -> None:
    _mount("table", key, payload, on_event)


def table_texts(key: str) -> Callable[[dict[str, list[str]]], None]:
    """Changes the text in a table's cells, given by each row's position on the screen."""
    feed = _feed("texts", f"{key}_texts")
    return lambda texts: feed({"table": key, "texts": texts})


def ask_to_reveal() -> None:
    """For a callback whose result may lie off the screen."""
    st.session_state["to_reveal"] = True


def reveal(selector: str) -> None:
    """If that was asked for, scroll as little as it takes to show this element."""
    key = "reveal_" + re.sub(r"\W", "", selector)
    with st.container(key=f"unseen_{key}"):
        if st.session_state.pop("to_reveal", False):
            _mount("reveal", key, {"selector": selector})


def matrix(key: str, payload: payloads.MatrixData, on_pick: Callable[[payloads.MatrixCell], None]) -> None:
    _mount("matrix", key, payload, on_pick)


def histogram(key: str, payload: payloads.HistogramData, on_select: Callable[[payloads.HistogramEvent], None]) -> None:
    _mount("histogram", key, payload, on_select)


def address(page: str, query: str, pages: Iterable[str]) -> None:
    """Rewrite the address bar without adding an entry to the browser's history, as `st.query_params` would."""
    path, *paths = (_under_base_url(f"/{each}") for each in (page, *pages))
    payload: payloads.AddressData = {"path": path, "query": query, "paths": paths}
    _mount("address", "address", payload)
