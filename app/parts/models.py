"""Choosing models."""

import streamlit as st

from app import link, look
from app.store import Model, open_model
from gaussviz import InputError
from gaussviz.attacks.settings import check_choice
from gaussviz.models.catalogue import Entry, catalogue

METHOD_TITLES = {
    "softmax": "Softmax",
    "at": "Adversarial training",
    "duq": "DUQ",
    "ddu": "DDU",
    "gauss": "The paper's Gauss network",
    "certified": "Certified Gauss network",
}
_NAMING = """Names read *data*-*method*. **-2d** models have two features, so their map is the whole truth.

- **gauss**: the paper's method. Confidence falls with distance from a centroid.
- **certified**: the same on a network built to move slowly, so that a useful radius can be proven.
- **softmax**: the usual classifier, which has no way to say "I don't know".
- **at**: softmax trained on attacked images. **duq** and **ddu**: two other ways to measure doubt."""


def title(model: Model) -> str:
    return METHOD_TITLES.get(model.network.card.method, model.network.card.method)


def listed() -> dict[str, Entry]:
    """The models that can be offered."""
    return _in_order(catalogue()[0])


def _in_order(entries: dict[str, Entry]) -> dict[str, Entry]:
    """Digits first, and in the order of METHOD_TITLES."""
    ranks = {method: rank for rank, method in enumerate(METHOD_TITLES)}

    def order(entry: Entry) -> tuple[bool, str, bool, int]:
        card = entry.card
        return not card.data.startswith("mnist"), card.data, card.architecture.dim == 2, ranks.get(card.method, 99)

    return {entry.name: entry for entry in sorted(entries.values(), key=order)}


def page_top(page_title: str, lede: str, default: str) -> Model:
    """The page's heading, with the choice of model beside it."""
    readable, problems = catalogue()
    entries = _in_order(readable)
    if not entries:
        raise InputError("There are no models: the checkpoints folder is missing or empty.")

    def known(name: str) -> str:
        if name in problems:
            raise InputError(problems[name])
        return check_choice("model", name, list(entries))

    words, picker = st.columns([3.4, 1], vertical_alignment="bottom")
    with words:
        look.heading(page_title, lede)
    name = link.setting("model", default if default in entries else next(iter(entries)), known, always=True)
    picker.selectbox("Model", list(entries), help=_NAMING, **link.bind("model", name, resets=["threshold"]))
    if problems:
        with st.expander(f"Checkpoints that cannot be opened: {len(problems)}", icon=":material/warning:"):
            for problem in problems.values():
                look.note(problem)
    return open_model(entries[name])


def relatives(model: Model, *, flat: bool | None = None) -> dict[str, Entry]:
    """The other models of the same data; with `flat`, only those with or without d = 2."""
    return {
        name: entry
        for name, entry in listed().items()
        if name != model.name and entry.card.data == model.data and flat in (None, entry.card.architecture.dim == 2)
    }


def open_all(entries: list[Entry]) -> list[Model]:
    """Those that open. Each of the others gets its message, and the page goes on."""
    opened = []
    for entry in entries:
        try:
            opened.append(open_model(entry))
        except InputError as error:
            look.notice(str(error), "problem")
    return opened
