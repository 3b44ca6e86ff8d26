"""Colours, progress bars and small pieces of HTML. Whatever is put into a template is escaped, so names stay text."""

import base64
import io
import re
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import streamlit as st
from markupsafe import Markup
from PIL import Image
from streamlit.delta_generator import DeltaGenerator
from torch import Tensor

from app.frontend.field_names import in_form_words
from app.frontend.payloads import OutcomeColours
from gaussviz.data.prepare import to_picture, to_png
from gaussviz.formats import duration_text
from gaussviz.listener import Listener
from gaussviz.maps.scenery import PALETTE

GLYPHS = "●■▲◆▼■▲◆▼●"  # the map draws the same shapes
MANY_CLASSES = 12  # beyond this, tables and legends show only the classes that matter
OUTCOME_COLOURS: OutcomeColours = {"held": "#0f9d8a", "rejected": "#8497a8", "fooled": "#e0457b", "wrong": "#c9a227"}
_COMMAND = re.compile(r"`((?:gaussviz |pip |--)[^`]*)`")


def colour(index: int) -> str:
    return PALETTE[index % len(PALETTE)]


def glyph(index: int) -> str:
    """Each further ten classes pair the colours with the shapes in another way."""
    return GLYPHS[(index + index // len(PALETTE)) % len(GLYPHS)]


def markup(template: str, *values: Any) -> Markup:
    return Markup(template).format(*values)


def joined(pieces: Iterable[Markup]) -> Markup:
    return Markup().join(pieces)


def show(template: str, *values: Any) -> None:
    st.html(str(markup(template, *values)))


def heading(title: str, lede: str) -> None:
    show('<header class="gv-heading"><h1>{}</h1><p>{}</p></header>', title, lede)


def section(title: str, lede: str = "") -> None:
    show('<header class="gv-section"><h2>{}</h2><p>{}</p></header>', title, lede)


def _with_commands(text: str) -> Markup:
    """A command between backticks is set as code. Any other backtick may be part of a user's name, and stays."""
    parts = _COMMAND.split(in_form_words(text))
    return joined(markup("<code>{}</code>" if position % 2 else "{}", part) for position, part in enumerate(parts))


def note(text: str) -> None:
    show('<p class="gv-note">{}</p>', _with_commands(text))


def notice(text: str, kind: str = "info") -> None:
    """`kind` is info, proof, caution or problem."""
    role = "alert" if kind == "problem" else "status"
    show('<p class="gv-notice gv-{}" role="{}">{}</p>', kind, role, _with_commands(text))


def summary(title: str, sentences: Iterable[str]) -> None:
    """How a piece of work has turned out."""
    items = joined(markup("<li>{}</li>", _with_commands(sentence)) for sentence in sentences)
    show('<div class="gv-notice gv-proof gv-summary" role="status"><b>{}</b><ul>{}</ul></div>', title, items)


def folded_problems(summary: str, problems: Iterable[str]) -> None:
    """One line, which opens into a list."""
    items = joined(markup("<li>{}</li>", problem) for problem in problems)
    show(
        '<details class="gv-notice gv-problem"><summary role="alert">{}</summary><ul>{}</ul></details>', summary, items
    )


def chip(index: int, name: str) -> Markup:
    return markup('<span class="gv-chip"><i style="color:{}">{}</i>{}</span>', colour(index), glyph(index), name)


def data_url(content: bytes, kind: str = "png") -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def encoded(picture: Image.Image, kind: str = "png") -> bytes:
    file = io.BytesIO()
    picture.save(file, kind, compress_level=2, quality=88)
    return file.getvalue()


def pixels_url(image: Tensor, side: int | None = None) -> str:
    """Every pixel as it is; or, for a thumbnail, no larger than `side`."""
    if side is None or max(image.shape[1:]) <= side:
        return data_url(to_png(image))
    small = to_picture(image)
    small.thumbnail((side, side))
    return data_url(encoded(small, "jpeg"), "jpeg")


def progress(title: str, done: float, seconds_left: float | None = None) -> Markup:
    title += "" if seconds_left is None else f" · {duration_text(seconds_left)} left"
    return markup('<label class="gv-progress"><span>{}</span><progress value="{:.3f}"></progress></label>', title, done)


def grid(count: int, across: int) -> list[DeltaGenerator]:
    """So many cells, in rows."""
    return [cell for _ in range(0, count, across) for cell in st.columns(across, gap="medium")][:count]


def figure(url: str, caption: str, side: int = 112, *, crisp: bool = True) -> Markup:
    return markup(
        '<figure class="gv-figure" style="width:{0}px"><img src="{1}" alt="{2}" class="{3}" style="height:{0}px">'
        "<figcaption>{4}</figcaption></figure>",
        side,
        url,
        Markup.escape(caption).striptags(),
        "gv-crisp" if crisp else "",
        caption,
    )


def gallery(figures: Iterable[Markup]) -> None:
    show('<div class="gv-gallery">{}</div>', joined(figures))


def stats(values: Mapping[str, str]) -> None:
    cells = (markup("<div><dt>{}</dt><dd>{}</dd></div>", *pair) for pair in values.items())
    show('<dl class="gv-stats">{}</dl>', joined(cells))


def table(rows: list[dict[str, Any]]) -> None:
    head = joined(markup("<th>{}</th>", name) for name in rows[0])
    body = joined(markup("<tr>{}</tr>", joined(markup("<td>{}</td>", cell) for cell in row.values())) for row in rows)
    show('<div class="gv-table"><table><thead><tr>{}</tr></thead><tbody>{}</tbody></table></div>', head, body)


_PATIENCE = 0.3  # seconds before a bar appears, and between its moves
_LONG = 2  # seconds before it says how long is left


class _Bar(Listener):
    def __init__(self) -> None:
        self.slot, self._shown = st.empty(), time.monotonic()
        self._title, self._began, self._first = "", self._shown, 0.0

    def stage(self, title: str, done: float) -> None:
        now = time.monotonic()
        if title != self._title or done < self._first:
            self._title, self._began, self._first = title, now, done
        if now - self._shown > _PATIENCE:
            self._shown, taken, made = now, now - self._began, done - self._first
            left = taken * (1 - done) / made if made and taken > _LONG else None
            self.slot.html(str(progress(title, done, left)))


@contextmanager
def progress_bar() -> Iterator[Listener]:
    """Never use it inside one of Streamlit's cached functions, which would replay it."""
    listener = _Bar()
    yield listener
    listener.slot.empty()
