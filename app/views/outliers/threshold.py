"""The histograms whose bars the user selects, the slider that moves a threshold, and the buttons that move a shore."""

import math
from collections.abc import Callable, Hashable

import streamlit as st

from app import frontend
from app.frontend import html
from app.frontend.payloads import HistogramData, HistogramEvent
from app.state import url_state
from app.state.model_cache import Model, is_private
from app.widgets import charts
from app.widgets.charts import FAMILIAR, STRANGE
from gaussviz import InputError
from gaussviz.detectors.confidence import TopConfidence
from gaussviz.detectors.metrics import Histogram
from gaussviz.detectors.risk_control import risk_curve
from gaussviz.errors import Message
from gaussviz.evaluation.separation import Separation
from gaussviz.inference import calibration, promises
from gaussviz.inference.outliers_caught import caught_sentence, outliers_caught
from gaussviz.maps import filters
from gaussviz.models.classifier import Classifier
from gaussviz.reporting.curves import risk_curves
from gaussviz.store.catalogue import free_destination, is_shipped
from gaussviz.store.user_models import save_model


def histograms(
    key: str, counted: Histogram, names: tuple[str, str], axis: str, threshold: float, scope: Hashable
) -> set[int]:
    """The selected bins. They stay selected until the user lets go, or `scope` changes: it says what is counted."""
    memory = f"{key}_selection"
    earlier_scope, selected = st.session_state.get(memory, (scope, None))
    if earlier_scope != scope:
        selected = None

    def picked(event: HistogramEvent) -> None:
        st.session_state[memory] = scope, event["selected"]

    payload: HistogramData = {
        "edges": counted.edges.tolist(),
        "series": [
            {"name": name, "colour": colour, "counts": counts.tolist()}
            for name, colour, counts in zip(names, (FAMILIAR, STRANGE), counted.counts, strict=True)
        ],
        "axis": axis,
        "threshold": threshold,
        "selected": selected,
    }
    frontend.histogram(key, payload, picked)
    return {k for k in range(len(counted.middles)) if selected and selected["first"] <= k <= selected["last"]}


_SAVED = "saved_shore"


def slider(found: Separation) -> float:
    counted = found.histogram
    low, high = float(counted.edges[0]), float(counted.edges[-1])

    def parse(text: str) -> float:
        try:
            if low <= float(text) <= high + 1e-6:
                return min(float(text), high)
        except ValueError:
            pass
        raise InputError(f"It must be a number from {low:.3g} to {high:.3g}, not '{text}'.")

    digits = -math.floor(math.log10((high - low) / 100))
    usual = round(counted.shore, 10) if counted.shore else min(max(round(counted.usual, digits), low), high)
    value = url_state.setting("threshold", usual, parse)
    label = f"Flag an image when its {found.detector.axis} is {'above' if counted.strange_is_high else 'below'}"
    st.slider(label, low, high, step=10.0**-digits, format="%.4g", **url_state.bind("threshold", value))
    return value


def _change(model: Model, change: Callable[[Classifier], tuple[Classifier, str]]) -> None:
    """`change` gives the model to save, and what to say of it."""
    frontend.ask_to_reveal()
    try:
        with calibration.opened_to_change(model.name, path := free_destination(model.name), False, "cpu") as now:
            if now.weights_hash() != model.weights_hash:
                raise InputError(f"{model.name} has been changed since this page was drawn.")
            moved, words = change(now)
            caught = outliers_caught(now, moved)
            save_model(moved, path, force=True)
    except (InputError, OSError) as error:
        st.session_state[_SAVED] = Message("It could not be saved. ", str(error)), "problem"
        return
    kind = "caution" if any(each.after < each.before for each in caught) else "proof"
    st.session_state[_SAVED] = f"Saved as {path.stem}. {words} {caught_sentence(caught)}", kind
    url_state.remember("model", path.stem)
    url_state.forget("threshold")


def _save(model: Model, move: Callable[[Classifier], calibration.Calibration]) -> None:
    def change(now: Classifier) -> tuple[Classifier, str]:
        found = move(now)
        if found.kept:
            return found.model, f"It keeps that promise already, so its shore stays. {found.sentence()}"
        rescaled = f"Every confidence was rescaled, so that the new shore is again at {model.tau:.2g}."
        return found.model, f"{found.sentence()} {rescaled}"

    _change(model, change)


def _undo(now: Classifier) -> tuple[Classifier, str]:
    return calibration.with_earlier_shore(now), "It has its earlier shore again."


def saved_notice() -> None:
    with st.container(key=_SAVED + "_notice"):
        if message := st.session_state.pop(_SAVED, None):
            html.notice(*message)
        frontend.reveal(f".st-key-{_SAVED}_notice")


def save_button(model: Model, found: Separation, threshold: float) -> None:
    """Only a model's own confidence has a shore, and only the computer's owner may save one."""
    if isinstance(detector := found.detector, TopConfidence) and is_private():
        shipped, how = is_shipped(model.name), "about" if model.network.traits.smoothed else "exactly"
        st.button(
            "Save a copy with this shore" if shipped else "Move the model's shore here",
            icon=":material/save:",
            disabled=math.isclose(threshold, found.histogram.shore or 0, abs_tol=1e-9),
            help=f"Move the slider first. The saved model then rejects {how} the images that are flagged here.",
            on_click=_save,
            args=(model, lambda now: calibration.move_shore(now, detector.score_at(threshold), model.familiar)),
        )
        if not shipped and model.network.card.earlier_hashes(model.weights_hash):
            st.button("Undo the last move", icon=":material/undo:", on_click=_change, args=(model, _undo))


def error_rate(model: Model) -> None:
    """What a nearer shore would gain, and a form that promises it."""
    familiar = model.familiar
    if not model.has_sea or model.network.card.model_labelled:
        return
    html.section(
        "Errors among what it accepts",
        f"On {len(familiar):,} test images, the surest first. The band has each point's one-sided 95% bounds.",
    )
    chart, form = st.columns([2.2, 1], gap="medium")
    with chart:
        points = risk_curve(familiar.score.numpy(), (familiar.predicted != familiar.labels).numpy())
        charts.draw(charts.risk(risk_curves(points), 1 - filters.share(familiar, rejected=True)), "risk")
    with form:
        if model.promise:
            html.notice(model.promise)
        if is_private() and not model.network.traits.smoothed:
            _promise_form(model)


def _promise_form(model: Model) -> None:
    def move(now: Classifier) -> calibration.Calibration:
        data = st.session_state["promise_data"].strip() or None
        return promises.calibrate_error(now, st.session_state["promise_error"] / 100, data)

    with st.form("promise", border=False):
        st.number_input("At most so many errors, in %", 0.01, 50.0, 2.0, 0.5, key="promise_error")
        unseen = "Labelled images that it has not seen."
        st.text_input("Folder", key="promise_data", placeholder="its validation images", help=unseen)
        label = "Save a copy that promises this" if is_shipped(model.name) else "Move the shore to promise this"
        st.form_submit_button(label, icon=":material/verified:", on_click=_save, args=(model, move))
