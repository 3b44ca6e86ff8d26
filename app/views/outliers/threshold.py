"""The histograms whose bars the user selects, and the ways to set a model's threshold and save it."""

import math
from collections.abc import Callable, Hashable

import streamlit as st
from streamlit.delta_generator import DeltaGenerator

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
from gaussviz.detectors.risk_control import fewest_images, miss_curve, risk_curve
from gaussviz.errors import Message
from gaussviz.evaluation.separation import Separation
from gaussviz.formats import counted
from gaussviz.inference import calibration, promises
from gaussviz.inference.features import ScoredFeatures
from gaussviz.inference.outliers_caught import caught_sentence, outliers_caught
from gaussviz.listener import Listener
from gaussviz.maps import filters
from gaussviz.models.classifier import Classifier
from gaussviz.reporting.curves import miss_curves, risk_curves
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


_SAVED = "saved_threshold"
SLIDER = "slider"
_BAND = "The band has each point's one-sided 95% bounds."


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


def _change(model: Model, change: Callable[[Classifier, Listener], tuple[Classifier, str]]) -> None:
    """`change` gives the model to save, and what to say of it. The page is then drawn again, for that model."""
    try:
        with (
            html.progress_bar() as listener,
            calibration.opened_to_change(model.name, path := free_destination(model.name), False, "cpu") as now,
        ):
            if now.weights_hash() != model.weights_hash:
                raise InputError(f"{model.name} has been changed since this page was drawn.")
            moved, words = change(now, listener)
            caught = outliers_caught(now, moved)
            save_model(moved, path, force=True)
    except (InputError, OSError) as error:
        html.notice(Message("It could not be saved. ", str(error)), "problem")
        return
    kind = "caution" if any(each.after < each.before for each in caught) else "proof"
    st.session_state[_SAVED] = f"Saved as {path.stem}. {words} {caught_sentence(caught)}", kind
    url_state.remember("model", path.stem)
    url_state.forget("threshold")
    st.rerun()


def _save(model: Model, move: Callable[[Classifier, Listener], calibration.Calibration]) -> None:
    def change(now: Classifier, listener: Listener) -> tuple[Classifier, str]:
        found = move(now, listener)
        return found.model, "It keeps that promise already, so its threshold stays. " * found.kept + found.sentence()

    _change(model, change)


def way(model: Model) -> str:
    """How the user wants to set it. A promise needs true labels, and a threshold that no vote depends on."""
    labelled, several = model.has_sea and not model.network.card.model_labelled, len(model.classes) > 1
    ways = {SLIDER: "Slider"} | ({"error": "Promise about errors"} if labelled and several else {})
    ways |= {"miss": "Promise about misses"} if labelled else {}
    if len(ways) == 1:
        return SLIDER
    return url_state.choice(url_state.segments, "Set the threshold by", "way", ways, label_visibility="collapsed")


def saved(model: Model) -> None:
    """What the threshold is now, and the way back."""
    if message := st.session_state.pop(_SAVED, None):
        html.notice(*message)
    if setting := calibration.setting_sentence(model.network.card, model.weights_hash):
        html.notice(f"{setting} {model.promise}")
        if is_private() and not is_shipped(model.name) and st.button("Undo the last change", icon=":material/undo:"):
            _change(model, lambda now, _: (calibration.with_earlier_shore(now), "It has its earlier threshold again."))
    elif model.promise:
        html.notice(model.promise)


def save_button(model: Model, found: Separation, threshold: float) -> None:
    """Only a model's own confidence has a threshold, and only the computer's owner may save one."""
    if isinstance(detector := found.detector, TopConfidence) and is_private():
        how = "about" if model.network.traits.smoothed else "exactly"
        if st.button(
            "Save a copy with this threshold" if is_shipped(model.name) else "Save this threshold",
            icon=":material/save:",
            disabled=math.isclose(threshold, found.histogram.shore or 0, abs_tol=1e-9),
            help=f"Move the slider first. The saved model then rejects {how} the images that are flagged here.",
        ):
            _save(
                model,
                lambda now, heard: calibration.move_shore(now, detector.score_at(threshold), model.familiar, heard),
            )


def _promise_form(model: Model, label: str, usual: float) -> tuple[float, str | None] | None:
    """The share and the folder, once the form is submitted."""
    if not is_private() or model.network.traits.smoothed:
        html.note("Only a model without a vote can make this promise, and only on its owner's computer.")
        return None
    with st.form("promise", border=False), st.container(horizontal=True, vertical_alignment="bottom"):
        share = st.number_input(label, 0.01, 50.0, usual, 0.5) / 100
        unseen = "Labelled images that the model has not seen."
        data = st.text_input("Folder", key="promise_data", placeholder="its validation images", help=unseen)
        action = "Save a copy that promises this" if is_shipped(model.name) else "Save a threshold that promises this"
        return (share, data.strip() or None) if st.form_submit_button(action, icon=":material/verified:") else None


def error_promise(model: Model, beside: DeltaGenerator) -> None:
    """The form, and `beside` it what a stricter threshold would gain."""
    familiar = model.familiar
    with beside:
        points = risk_curve(familiar.score.numpy(), (familiar.predicted != familiar.labels).numpy())
        charts.draw(charts.risk(risk_curves(points), 1 - filters.share(familiar, rejected=True)), "risk")
        html.note(f"On {counted(len(familiar), 'test image')}, the surest first. {_BAND}")
    if asked := _promise_form(model, "Most errors among accepted images, in %", 2.0):
        _save(model, lambda now, listener: promises.calibrate_error(now, *asked, listener))


def miss_promise(model: Model, strange: ScoredFeatures, beside: DeltaGenerator) -> None:
    """As `error_promise`. With one class, the `strange` images are the faulty ones."""
    familiar, normal, others = model.familiar, 0, strange
    if len(model.classes) > 1:
        names, usual = (
            {str(k): name for k, name in enumerate(model.classes)},
            model.network.card.architecture.normal_class,
        )
        normal = int(url_state.choice(st.selectbox, "Class of the good parts", "normal", names, str(usual or 0)))
        others = familiar.take(familiar.labels != normal)
    if len(good := familiar.take(familiar.labels == normal)) and len(others):
        with beside:
            points = miss_curve(*(promises.scores_as(each, normal).numpy() for each in (good, others)))
            alarms = float((good.outlier | (good.predicted != normal)).double().mean())
            charts.draw(charts.risk(miss_curves(points), alarms, "false alarms", "faults missed"), "misses")
            html.note(
                f"A fault is missed if it is accepted as {model.classes[normal]}. This is on "
                f"{counted(len(good), 'test image')} of that class and {counted(len(others), 'other')}. {_BAND}"
            )
    if asked := _promise_form(
        model, "Most faults that may be missed, in %", 5.0 if len(others) >= fewest_images(0.05) else 20.0
    ):
        _save(model, lambda now, heard: promises.calibrate_miss(now, asked[0], model.classes[normal], asked[1], heard))
