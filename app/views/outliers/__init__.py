"""Outliers: how well each method's score tells strange images from familiar ones (the paper's Figure 3)."""

import hashlib
from dataclasses import dataclass

import streamlit as st
import torch
from streamlit.delta_generator import DeltaGenerator
from torch import Tensor

from app.frontend import html
from app.state import selected_image, uploads, url_state
from app.state.model_cache import Model, cached_for_images
from app.views.outliers import threshold
from app.widgets import charts, image_sources, map_data, map_panel, model_picker
from gaussviz.attacks.base import check_eps, parse_eps
from gaussviz.attacks.geometry import LINF
from gaussviz.data.images import Split
from gaussviz.detectors import OWN, detectors_for
from gaussviz.detectors.metrics import Detection
from gaussviz.evaluation.separation import Separation, made_familiar, separate
from gaussviz.evaluation.stages.outliers import DETECTION_CONVENTION
from gaussviz.inference.features import ScoredFeatures, score_images
from gaussviz.store.downloadable import remedy

UPLOADS = "own"
SHOWN = 12  # images of each set for a selection


@dataclass(frozen=True)
class Strange:
    title: str
    key: str  # of a set, or else something that tells these images from any others
    images: Split | None  # None where only their features are here
    eps: float  # of the attack that makes them look familiar; 0 for none
    own: bool = False


@dataclass(frozen=True)
class Scored:
    images: Split | None  # as they were scored
    scored_set: ScoredFeatures
    separation: Separation


def show() -> None:
    model = model_picker.page_top(
        "Outliers",
        "Can the model tell what it knows from what it has never seen? The less the histograms overlap, the better.",
        "fashion-gauss",
    )
    if not model.familiar:
        html.notice(
            f"{model.name} has no test images here to set outliers beside: {remedy(model.network.card)}. "
            "Upload a photo on Inspect to see whether it is rejected."
        )
        return
    if url_state.linked("strange") == UPLOADS and uploads.current() is None:
        html.notice(
            "Your own images are gone: they last only until the page is reloaded, and no link carries them.", "problem"
        )
    detector, strange = _controls(model)
    if strange is None:
        return
    result, names = _score(model, strange, detector), (model.title(model.data), strange.title)
    _selection(model, strange, result, _focus(model, strange, result, names), names)
    url_state.publish()
    _detectors(model, strange, detector)
    _methods(model, strange, names)


def _titles(model: Model) -> dict[str, str]:
    kinds = detectors_for(model.network)
    return {name: f"Its own: {kind.title.lower()}" if name == OWN else kind.title for name, kind in kinds.items()}


def _detectors(model: Model, strange: Strange, chosen: str) -> None:
    """An attack is aimed at one score, so under attack the others are not compared with it."""
    if strange.eps:
        return
    html.section(
        "Every score of this model",
        "The usual detectors, on the same images. The best has the highest AUROC, where 1 is perfect.",
    )
    rows = []
    for name, title in _titles(model).items():
        found = _score(model, strange, name).separation.detection
        shown = html.markup("<b>{}</b>" if name == chosen else "{}", title)
        rows.append({"Score": shown} | _figures(found))
    html.table(rows)


def _figures(found: Detection) -> dict[str, str]:
    return {"AUROC": f"{found.auroc:.4f}", "AUPR": f"{found.aupr:.4f}", "FPR at 95%": f"{found.fpr95:.1%}"}


def _methods(model: Model, strange: Strange, names: tuple[str, str]) -> None:
    others = model_picker.open_all(list(model_picker.peers(model).values()))
    if not others:
        return
    html.section(
        "Every method on the same images",
        f"Each by its own score. {names[0]} is solid teal; {names[1]} is hatched orange.",
    )
    shown = [model, *(other for other in others if strange.images or other.scored_set(strange.key))]
    for position, (cell, other) in enumerate(
        zip(html.grid(len(shown), 4 if len(shown) == 4 else 3), shown, strict=True)
    ):
        with cell:
            found = _score(other, strange, OWN).separation
            title = f"{other.name}: AUROC {found.detection.auroc:.3f}"
            charts.draw(charts.histogram(found.histogram, names, found.detector.axis, 250, title), f"all_{position}")


def _controls(model: Model) -> tuple[str, Strange | None]:
    keys = model.outlier_sets
    offered = {part: model.title(key) for part, key in keys.items()} | {UPLOADS: "My own images"}
    which, by_what, whether = st.columns(3, vertical_alignment="bottom", gap="medium")
    with which:
        part = url_state.choice(st.selectbox, "Strange images", "strange", offered)
    with by_what:
        detector = url_state.choice(st.selectbox, "Score", "score", _titles(model), resets=["threshold"])
    found = None if part == UPLOADS else model.images(keys[part])
    possible = part == UPLOADS or found is not None
    explanation = f"The first {model.effort.crowd}, by PGD against the score that is shown."
    with whether:
        attacked = possible and url_state.toggle("Attack them to look familiar", "disguised", help=explanation)
    eps = 0.0
    if attacked:
        usual, shape = model.sizes.detector_budget, model.network.card.shape
        eps = url_state.setting("disguise", usual, lambda text: check_eps(parse_eps(text), LINF, shape))
        label = f"L∞ budget: {255 * eps:.3g} of a pixel's 255 levels"
        st.slider(label, 0.0, max(3 * usual, eps), step=usual / 10, format="%.3g", **url_state.bind("disguise", eps))
    ending = ", attacked" if attacked else ""
    if part != UPLOADS:
        return detector, Strange(offered[part] + ending, keys[part], found.images if found else None, eps)
    if (pixels := _own_pixels(model)) is None:
        return detector, None
    key, images = hashlib.sha256(pixels.numpy().data).hexdigest(), Split.of(pixels, torch.zeros(len(pixels)))
    return detector, Strange("Yours" + ending, key, images, eps, own=True)


def _own_pixels(model: Model) -> Tensor | None:
    image_sources.read_arrivals(model)
    batch = uploads.current()
    with st.expander("Bring images", expanded=batch is None):
        image_sources.upload(model, keep_model=True)
        image_sources.cleaning_switch()
    pixels = (
        [row.pixels for row in batch.rows(model, selected_image.is_cleaned()) if row.pixels is not None]
        if batch
        else []
    )
    return torch.stack(pixels) if pixels else None


def _score(model: Model, strange: Strange, detector: str) -> Scored:
    with html.progress_bar() as listener:
        for key in (model.data,) if strange.own or strange.eps else (model.data, strange.key):
            model.scored_set(key, listener)
    return _scored(model, strange.key, strange.eps, detector, strange.images is None, strange)


@cached_for_images(8, "Embedding the images")
def _placed(model: Model, key: str, _images: Split) -> ScoredFeatures:
    return score_images(model.network, _images)


@cached_for_images(48, "Scoring the images")
def _scored(model: Model, key: str, eps: float, detector: str, blind: bool, _strange: Strange) -> Scored:
    if (images := _strange.images) and eps:
        scored = score_images(model.network, images := made_familiar(model.network, images, eps, detector))
    else:
        scored = _placed(model, key, images) if images and _strange.own else model.scored_set(key)
    return Scored(images, scored, separate(model.network, model.familiar, scored, detector))


def _focus(model: Model, strange: Strange, result: Scored, names: tuple[str, str]) -> set[int]:
    """The histogram, and the one place where the threshold is set, with its curve. Returns the selected bins."""
    found, counted = result.separation, result.separation.histogram
    left, right = st.columns([2.2, 1], gap="medium")
    with left:
        chart, way = st.container(), threshold.way(model)
        value = _by_slider(model, found, right) if way == threshold.SLIDER else counted.shore or counted.usual
        with chart:
            scope = (model.key, strange.key, strange.eps, found.detector.title)
            bins = threshold.histograms("histogram", counted, names, found.detector.axis, value, scope)
        if way == "error":
            threshold.error_promise(model, right)
        elif way == "miss":
            threshold.miss_promise(model, result.scored_set, right)
        threshold.saved(model)
    return bins


def _by_slider(model: Model, found: Separation, beside: DeltaGenerator) -> float:
    value = threshold.slider(found)
    (flagged, caught), (familiar, strange) = found.histogram.flagged(value), map(len, found.histogram.readings)
    html.stats(
        {
            "Strange images caught": f"{caught:,} of {strange:,} ({caught / strange:.1%})",
            "Familiar images flagged": f"{flagged:,} of {familiar:,} ({flagged / familiar:.1%})",
        }
    )
    with beside:
        charts.draw(charts.roc(found.detection, flagged / familiar, caught / strange), "roc")
        html.stats(_figures(found.detection))
        html.note(DETECTION_CONVENTION)
    threshold.save_button(model, found, value)
    return value


def _selection(model: Model, strange: Strange, result: Scored, bins: set[int], names: tuple[str, str]) -> None:
    counted = result.separation.histogram
    if bins:
        members = counted.members(bins)
        html.section("The selected images", "They are lit on the map. Click a selected bar to let go of them.")
    else:
        members = result.separation.hardest(SHOWN)
        html.section(
            "The hardest cases",
            "The strangest familiar images, and the most familiar strange ones. Click or drag over bars to see others.",
        )
    gallery, picture = st.columns([1, 1.4], gap="medium")
    own = model.images(model.data)
    with gallery:
        for name, images, readings, index in zip(
            names, (own.images if own else None, result.images), counted.readings, members, strict=True
        ):
            if images is None:
                html.note(f"{name}: these images are not on this computer, so the map shows only where they lie.")
                continue
            among = f"{min(len(index), SHOWN)} of {len(index):,}" if bins else f"the {len(index)} hardest"
            html.note(f"{name}: {among}, each with its {result.separation.detector.axis}")
            html.gallery(
                html.figure(html.pixels_url(image, 64), f"{readings[n]:.3g}", 62)
                for n, image in zip(index.tolist(), images.take(index[:SHOWN]).images, strict=False)
            )
    with picture:
        shown = map_panel.choose_map(model) if model.flat else map_data.archipelago_map(model, result.scored_set)
        familiar, strangers = members
        lit = shown.highlights(familiar.tolist())
        if len(strangers):
            places = shown.place_scored(result.scored_set.take(strangers))
            lit.append({"places": map_data.numbers(places), "shape": "cross", "name": strange.title})
        map_panel.show_map(
            "map",
            shown,
            "440px",
            highlights=lit,
            faint=True,
            focus=[at for group in lit for at in group["places"][:SHOWN]],
        )
