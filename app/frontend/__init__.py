"""The parts that run in the browser: the map, the attack player, the drawing pad and the sample tiles.

They are one Streamlit component with no build step. Its scripts are joined in order into one module.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import streamlit as st
from streamlit import runtime

_HERE = Path(__file__).parent
_SCRIPTS = ("shared", "paint", "map", "lane", "player", "pickers", "mount")
_JS = "\n".join((_HERE / f"{name}.js").read_text(encoding="utf-8") for name in _SCRIPTS)
_CSS = (_HERE / "components.css").read_text(encoding="utf-8")
_component = st.components.v2.component("gaussviz", js=_JS, css=_CSS, isolate_styles=False)


def serve(content: bytes, mimetype: str) -> str:
    """An address for `content` for as long as the page shows it. Equal content gets the same address."""
    path = runtime.get_instance().media_file_mgr.add(content, mimetype, f"gaussviz.{hash(content)}")
    return "/" + f"{st.get_option('server.baseUrlPath').strip('/')}{path}".lstrip("/")


def _mount(kind: str, key: str, data: dict[str, Any], on_event: Callable[[Any], None] | None = None) -> None:
    def happened() -> None:
        if on_event and (event := st.session_state[key].get("event")) is not None:
            on_event(event)

    _component(key=key, data={"kind": kind, **data}, on_event_change=happened)


def island_map(key: str, payload: dict[str, Any], on_open: Callable[[Any], None], height: str = "440px") -> None:
    """`on_open` gets {page, set, index} when the user sends a point to another page."""
    _mount("map", key, payload | {"height": height}, on_open)


def player(payload: dict[str, Any]) -> None:
    _mount("player", "player", payload)


def pad(on_drawn: Callable[[str], None]) -> None:
    """`on_drawn` gets a base64 PNG after each stroke."""
    _mount("pad", "pad", {}, on_drawn)


def tiles(items: list[dict[str, str]], on_pick: Callable[[int], None]) -> None:
    _mount("tiles", "tiles", {"items": items}, on_pick)
