"""Settings that follow the user from page to page, and that the address bar holds.

Each is remembered as the text that a link would carry, and parsed whenever a page asks for it. The address is read
only on arrival: at the start of a visit, and after Back or Forward. It is written without adding to the history.
"""

import base64
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, TypeVar
from urllib.parse import urlencode

import numpy as np
import streamlit as st

from app import frontend
from app.frontend import html, streamlit_internals
from gaussviz import InputError
from gaussviz.errors import check_choice

T = TypeVar("T")


@dataclass
class _Memory:
    page: str = ""  # the path of the one that is running
    pages: Sequence[str] = ()  # those of all
    visited: bool = False  # whether any page has run
    chosen: dict[str, str] = field(default_factory=dict)  # by the user, or by the link that they came by
    linked: dict[str, str] = field(default_factory=dict)  # by that link, and not yet checked
    in_address: dict[str, str] = field(default_factory=dict)
    asked_for: defaultdict[str, set[str]] = field(default_factory=lambda: defaultdict(set))  # ever, by each page
    in_use: dict[str, str] = field(default_factory=dict)  # by this run of the page
    problems: list[str] = field(default_factory=list)  # likewise
    published: bool = False  # likewise


def _memory() -> _Memory:
    return st.session_state.setdefault("link", _Memory())


def _begin_run(page: str) -> None:
    memory, query = _memory(), st.query_params.to_dict()
    arrived = not memory.visited or streamlit_internals.came_by_history()
    if arrived and query:  # what the address leaves out was at its default
        forget(*memory.asked_for[page])
        memory.linked = dict(query)
    if arrived or page != memory.page:
        memory.in_address = query
    memory.page, memory.visited = page, True
    memory.in_use, memory.problems, memory.published = {}, [], False


@contextmanager
def synced(page: str, pages: Sequence[str]) -> Iterator[None]:
    """Round a page: say what was wrong with its link, and put the settings that it used in the address bar."""
    _begin_run(page)
    memory, top = _memory(), st.container()
    memory.pages = pages
    yield
    memory.linked = {}
    with top:
        for problem in memory.problems:
            html.notice(problem, "problem")
    publish()


def publish() -> None:
    """A page that has slow work left may call this early, once it has asked for all its settings."""
    memory = _memory()
    if not memory.published:
        frontend.address(memory.page, urlencode(memory.in_use), memory.pages)
        memory.in_address, memory.published = dict(memory.in_use), True


def in_address() -> dict[str, str]:
    return _memory().in_address


def report(problem: str) -> None:
    """Say at the top of the page why a setting could not be followed."""
    _memory().problems.append(problem)


def _text(value: Any) -> str:
    if isinstance(value, list):
        return "/".join(value)
    return f"{value:.10g}" if isinstance(value, int | float) else str(value)


def remember(name: str, value: Any) -> None:
    _memory().chosen[name] = _text(value)
    _memory().linked.pop(name, None)


def recall(name: str) -> str | None:
    return _memory().chosen.get(name)


def forget(*names: str) -> None:
    for name in names:
        _memory().chosen.pop(name, None)


def linked(name: str) -> str | None:
    """What the address said on arrival, until the page has asked for that setting."""
    return _memory().linked.get(name)


def is_chosen(name: str) -> bool:
    return name in _memory().chosen


def withhold(name: str) -> None:
    """Keep a setting out of the address bar."""
    _memory().in_use.pop(name, None)


def setting(name: str, default: T, parse: Callable[[str], T], *, always: bool = False) -> T:
    """The link's value, else the user's earlier choice where it still fits, else `default`.

    A default stays out of the address bar, unless it is `always` wanted there.
    """
    memory = _memory()
    memory.asked_for[memory.page].add(name)
    if (given := linked(name)) is not None:
        try:
            parse(given)
            remember(name, given)
        except InputError as error:
            report(f"The link's “{name}” was ignored. {str(error)[:400]}")
    try:
        value = parse(memory.chosen[name]) if name in memory.chosen else default
    except InputError:
        value = default
    if always or value != default:
        memory.in_use[name] = _text(value)
    return value


def bind(name: str, value: Any, resets: Sequence[str] = ()) -> dict[str, Any]:
    """Arguments that make a widget show `value` and remember what the user changes it to."""
    key = f"set_{name}"
    st.session_state[key] = value

    def changed() -> None:
        remember(name, st.session_state[key])
        forget(*resets)

    return {"key": key, "on_change": changed}


def one_of(what: str, options: Sequence[str]) -> Callable[[str], str]:
    return lambda text: check_choice(what, text, options)


def whole_number(low: int, high: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not (text.isdecimal() and len(text) < 12 and low <= int(text) <= high):
            raise InputError(f"It must be a whole number from {low} to {high}, not '{text}'.")
        return int(text)

    return parse


def packed(indices: Sequence[int]) -> str:
    """A set of indices, as short text."""
    flags = np.bincount(np.array(indices, int)) > 0
    return base64.urlsafe_b64encode(zlib.compress(np.packbits(flags).tobytes())).decode()


def unpacked(text: str, count: int) -> list[int]:
    """Those below `count`."""
    try:
        bits = zlib.decompressobj().decompress(base64.urlsafe_b64decode(text), count // 8 + 1)
    except (ValueError, zlib.error) as error:
        raise InputError("It is damaged.") from error
    return np.flatnonzero(np.unpackbits(np.frombuffer(bits, np.uint8))[:count]).tolist()


def choice(
    widget: Callable[..., Any],
    label: str,
    name: str,
    options: dict[str, str],
    default: str | None = None,
    resets: Sequence[str] = (),
    **more: Any,
) -> str:
    """A widget that picks among `options` (their titles, by the text that a link carries)."""
    value = setting(name, next(iter(options)) if default is None else default, one_of(name, list(options)))
    widget(label, list(options), format_func=options.get, **bind(name, value, resets), **more)
    return value


def segments(label: str, options: list[str], **more: Any) -> None:
    """A row of buttons of which one is always pressed. Their titles are Markdown, so never a user's text."""
    st.segmented_control(label, options, required=True, **more)


def toggle(label: str, name: str, default: bool = False, **more: Any) -> bool:
    value = setting(name, default, lambda text: bool(whole_number(0, 1)(text)))
    st.toggle(label, **bind(name, value), **more)
    return value


def number(label: str, name: str, default: int, low: int, high: int, **more: Any) -> int:
    value = setting(name, default, whole_number(low, high))
    st.number_input(label, low, high, **bind(name, value), **more)
    return value


def several(
    label: str, name: str, options: list[str], default: list[str], what: str = "model", **more: Any
) -> list[str]:
    """Any number of names. A link joins them with slashes, which no file's name can hold."""

    def parse(text: str) -> list[str]:
        return [check_choice(what, item, options) for item in dict.fromkeys(text.split("/")) if item]

    value = setting(name, default, parse)
    st.multiselect(label, options, **bind(name, value), **more)
    return value
