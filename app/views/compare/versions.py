"""Old against new: the images that a model fixes and breaks, beside the one that it may replace."""

import streamlit as st

from app.frontend import html
from app.state import url_state
from app.state.model_cache import Model, open_model
from app.widgets import model_picker
from app.widgets.table import csv_button
from gaussviz import InputError
from gaussviz.evaluation.comparison import Comparison, Pair, compare
from gaussviz.inference.file_verdicts import to_csv
from gaussviz.inference.own_files import own_files

_PICTURES, _CLASSES = 36, 20


def _gallery(found: Comparison, title: str, pairs: list[Pair]) -> None:
    if pairs:
        html.section(f"{title}: {len(pairs):,}", f"The first {_PICTURES}." if pairs[_PICTURES:] else "")
        html.gallery(
            html.figure(
                html.pixels_url(found.images.images.take(slice(pair.position, pair.position + 1)).images[0], 160),
                html.markup("<b>{}</b><br>{} → {}<br><small>{}</small>", pair.label, pair.old, pair.new, pair.file),
                140,
                crisp=found.images.images.pixels.shape[-1] <= 64,
            )
            for pair in pairs[:_PICTURES]
        )


def _result(found: Comparison) -> None:
    first, *others = found.sentences()
    html.summary(first, others)
    html.table([*found.class_rows()[:_CLASSES]])
    records = [pair.record() for pair in found.pairs]
    csv_button(lambda: to_csv(records, list(records[0])), "old-against-new.csv", "versions_csv")
    _gallery(found, "Broken", found.broken)
    _gallery(found, "Fixed", found.fixed)


def show(new: Model) -> None:
    """It reads a folder, so it is only for the computer's own user."""
    entries = model_picker.listed()
    others = [name for name in entries if name != new.name]
    others.sort(key=lambda name: (-len({*entries[name].card.classes} & {*new.classes}), entries[name].is_shipped))
    html.section(
        "Is the new one worse?", f"{new.name} beside an older model, on labelled images that neither has seen."
    )
    left, middle, right = st.columns([2, 3, 1], vertical_alignment="bottom")
    with left:
        name = url_state.choice(st.selectbox, "The old model", "old", {name: name for name in others})
    usual = " and ".join(str(origin.path) for origin in new.origins)
    data = middle.text_input("Folder or table of test images", usual, key=f"versions_{hash(new.name)}")
    asked = new.key, entries[name].weights_hash, data
    if right.button("Compare them", type="primary", width="stretch"):
        if not data.strip():
            raise InputError("Name a folder or a table of labelled test images.")
        own = own_files(new.network.card, new.origins, for_testing=True) if data == usual else None
        with html.progress_bar() as listener:
            found = compare(open_model(entries[name]).network, new.network, own or data, listener=listener)
        st.session_state["versions"] = asked, found
    if (done := st.session_state.get("versions")) and done[0] == asked:
        _result(done[1])
