"""Choosing models."""

from functools import partial

import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from app.frontend import html
from app.state import url_state
from app.state.model_cache import Model, is_private, open_model
from gaussviz import InputError
from gaussviz.data import builtin, sets
from gaussviz.errors import check_choice
from gaussviz.store import downloadable
from gaussviz.store.catalogue import RECOMMENDED, Entry, catalogue, locate, unfetched
from gaussviz.training.methods import METHODS

METHOD_TITLES = {name: method.title for name, method in METHODS.items()} | {
    "adopted": "Adopted classifier",
    "hardened": "Hardened classifier",
}
_NAMING = "\n".join(
    [
        "If in doubt, take one from the top. "
        "Names read *data*-*method*. **-2d** models have two features, so their map is the whole truth. "
        "**-plain** marks a baseline with the paper's loss alone, which has never seen an outlier. "
        "**paper-** models follow the paper's own recipes in full.\n",
        *(f"- **{name}**: {method.summary}." for name, method in METHODS.items() if name != "interval"),
        f"- **certified-linf**: {METHODS['interval'].summary}.",
        "- **hardened**: a photo model that answers by a vote of noisy copies, which proves a radius.",
    ]
)


def title(model: Model) -> str:
    return METHOD_TITLES.get(model.network.card.method, model.network.card.method)


def listed() -> dict[str, Entry]:
    """The models that can be offered."""
    return _in_order(catalogue()[0])


def _group(name: str, entry: Entry | None) -> tuple[int, str]:
    """Its place in the list, and its heading. A model that is still to be downloaded has no entry."""
    if entry and not (entry.is_shipped or entry.is_fetched):
        return 1, "Your models"
    if name in RECOMMENDED:
        return 0, "Start here"
    if entry and entry.follows_the_paper:
        return 4, "The paper's runs"
    return (3, "Baselines") if entry and entry.is_baseline else (2, "More models")


def _in_order(entries: dict[str, Entry]) -> dict[str, Entry]:
    """By data set, with the Gauss networks first and the baselines last."""
    sets_first = {key: rank for rank, key in enumerate(sets.DATA_SETS)}
    ranks = {method: rank for rank, method in enumerate(METHOD_TITLES)}

    def order(entry: Entry) -> tuple[int, str, bool, bool, bool, bool, int]:
        card = entry.card
        return (
            sets_first.get(card.data, len(sets_first)),
            builtin.title(card.data, card.title),
            entry.is_baseline,
            not entry.is_shipped,
            not entry.follows_the_paper,
            card.architecture.is_flat,
            ranks.get(card.method, len(ranks)),
        )

    return {entry.name: entry for entry in sorted(entries.values(), key=order)}


def _options(entries: dict[str, Entry], remote: list[str]) -> dict[str, str]:
    """The list's rows, each with the model that it opens. A heading opens the first model under it."""
    groups = {
        name: _group(name, entries.get(name))
        for name in (*RECOMMENDED, *entries, *remote)
        if name in (*entries, *remote)
    }
    rows: dict[str, str] = {}
    for name in sorted(groups, key=groups.__getitem__):
        rows.setdefault(f"── {groups[name][1]} ──", name)
        rows[name] = name
    return rows


def _described(entries: dict[str, Entry], row: str) -> str:
    recommended = _group(row, entries.get(row))[0] == 0
    return f"{row} · {RECOMMENDED[row]}" if recommended else row


def _model_box(place: DeltaGenerator, name: str, entries: dict[str, Entry], remote: list[str]) -> None:
    rows = _options(entries, remote)
    bound = url_state.bind("model", name, resets=["threshold"])

    def changed() -> None:
        st.session_state[bound["key"]] = rows.get(st.session_state[bound["key"]], name)
        bound["on_change"]()

    place.selectbox(
        "Model", list(rows), format_func=partial(_described, entries), help=_NAMING, key=bound["key"], on_change=changed
    )


def page_top(page_title: str, lede: str, default: str) -> Model:
    """The page's heading, with the choice of model beside it."""
    readable, problems = catalogue()
    entries = _in_order(readable)
    if not entries:
        raise InputError("There are no models: the checkpoints folder is missing or empty.")

    remote = list(unfetched()) if is_private() else []
    names = [*entries, *remote]

    def known(name: str) -> str:
        if name in problems:
            raise InputError(problems[name])
        return check_choice("model", name, names)

    if (earlier := url_state.recall("model")) and earlier not in names:
        url_state.report(f"{earlier} has been removed or renamed, so another model stands in for it.")
        url_state.forget("model")
    words, picker = st.columns([2.1, 1], vertical_alignment="bottom")
    with words:
        html.heading(page_title, lede)
    name = url_state.setting("model", default if default in entries else next(iter(entries)), known, always=True)
    _model_box(picker, name, entries, remote)
    if problems:
        with st.expander(f"Checkpoints that cannot be opened: {len(problems)}", icon=":material/warning:"):
            for problem in problems.values():
                html.note(problem)
    if name not in entries:
        with st.spinner("Downloading the model, about 100 MB. This happens once.", show_time=True):
            locate(name)
        st.rerun()
    model = open_model(entries[name])
    _follow(model)
    if model.images(model.data) is None and (missing := downloadable.download_name(model.network.card)):
        _offer_download(model, missing)
    with html.progress_bar() as listener:
        model.scored_set(model.data, listener)
    return model


def _follow(model: Model) -> None:
    """Drop the settings that were chosen for another kind of model."""
    now = model.name, model.data, (model.sizes, model.effort)
    name, data, scale = st.session_state.get("last_model", now)
    st.session_state["last_model"] = now
    if name != model.name and not url_state.is_chosen("model"):
        st.toast("This page opens with another model. Choose one, and it stays with you on every page.")
    if data != model.data:
        url_state.forget("target", "first", "second", "classes", "label", "read_as", "against")
    if scale != now[2]:  # what suits digits would wreck photos, or take an hour
        url_state.forget("eps", "eps2", "steps", "crowd", "disguise")


def _offer_download(model: Model, name: str) -> None:
    words, action = st.columns([3.4, 1], vertical_alignment="center")
    lacking = "the maps and histograms, but not the pictures behind the dots" if model.familiar else "stored results"
    with words:
        html.notice(
            f"The images of {model.title(model.data)} do not come with gaussviz. "
            f"Without them you can upload your own and see {lacking}."
        )
    if is_private() and action.button(
        f"Download them ({downloadable.MEGABYTES[name]} MB)", icon=":material/download:", width="stretch"
    ):
        try:
            with st.spinner("Downloading", show_time=True), html.progress_bar() as listener:
                downloadable.download(name, listener)
        except InputError as error:
            html.notice(str(error), "problem")
        else:
            st.rerun()


def relatives(model: Model) -> dict[str, Entry]:
    """The other models of the same data."""
    return {name: entry for name, entry in listed().items() if name != model.name and entry.card.data == model.data}


def peers(model: Model) -> dict[str, Entry]:
    """The relatives that are set beside it unasked: as flat as it is, and the paper's or downloaded only if it is."""
    own = listed()[model.name]
    kind = model.flat, own.follows_the_paper
    return {
        name: entry
        for name, entry in relatives(model).items()
        if (entry.card.architecture.is_flat, entry.follows_the_paper) == kind and own.is_fetched >= entry.is_fetched
    }


def named(name: str) -> Model:
    if name not in (entries := catalogue()[0]):
        raise InputError(f"This needs the model {name}, which is missing from the checkpoints folder.")
    return open_model(entries[name])


def open_all(entries: list[Entry]) -> list[Model]:
    """Those that open. Each of the others gets its message, and the page goes on."""
    opened = []
    for entry in entries:
        try:
            opened.append(open_model(entry))
        except InputError as error:
            html.notice(str(error), "problem")
    return opened
