"""Outliers: how well each method's score tells strange images from familiar ones (the paper's Figure 3)."""

import hashlib
import math
from dataclasses import dataclass

import streamlit as st
import torch
from torch import Tensor

from app.state import selected_image, uploads, url_state
from app.state.model_cache import Model, cached
from app.widgets import charts, histogram_picker, html, image_sources, map_panel, maps, model_picker, progress
from gaussviz import InputError
from gaussviz.attacks.attack_detector import attack_detector
from gaussviz.attacks.geometry import LINF
from gaussviz.attacks.settings import check_eps, parse_eps
from gaussviz.data.split import Split
from gaussviz.detectors import build_detector
from gaussviz.detectors.histogram import Histogram
from gaussviz.detectors.metrics import Detection, detection
from gaussviz.inference.features import ScoredFeatures, familiar_images, score_images
from gaussviz.reporting.tables import DETECTION_CONVENTION

OWN = "own"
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
    histogram: Histogram
    detection: Detection


def show() -> None:
    model = model_picker.page_top(
        "Outliers",
        "Can the model tell what it knows from what it has never seen? The less the histograms overlap, the better.",
        "fashion-gauss",
    )
    if not model.familiar:
        familiar_images(model.network)  # says what is missing
    strange = _controls(model)
    if strange is None:
        return
    result, names = _score(model, strange), (model.title(model.data), strange.title)
    _selection(model, strange, result, _focus(model, strange, result, names), names)
    others = model_picker.open_all(list(model_picker.relatives(model, flat=model.flat).values()))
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
            result = _score(other, strange)
            title = f"{other.name}: AUROC {result.detection.auroc:.3f}"
            charts.draw(
                charts.histogram(result.histogram, names, build_detector(other.network).axis, 250, title),
                f"all_{position}",
            )


def _controls(model: Model) -> Strange | None:
    keys = model.outlier_sets
    offered = {part: model.title(key) for part, key in keys.items()} | {OWN: "My own images"}
    which, whether, how_much = st.columns([1.2, 1.3, 1.6], vertical_alignment="bottom", gap="medium")
    with which:
        part = url_state.choice(st.selectbox, "Strange images", "strange", offered)
    found = None if part == OWN else model.images(keys[part])
    possible = part == OWN or found is not None
    explanation = f"The first {model.effort.crowd}, by PGD against each model's own score."
    with whether:
        attacked = possible and url_state.toggle("Attack them to look familiar", "disguised", help=explanation)
    eps = 0.0
    if attacked:
        usual, shape = model.sizes.detector_budget, model.network.card.shape
        eps = url_state.setting("disguise", usual, lambda text: check_eps(parse_eps(text), LINF, shape))
        label = f"L∞ budget: {255 * eps:.3g} of a pixel's 255 levels"
        how_much.slider(
            label, 0.0, max(3 * usual, eps), step=usual / 10, format="%.3g", **url_state.bind("disguise", eps)
        )
    if part != OWN:
        return Strange(offered[part] + ", attacked" * attacked, keys[part], found.images if found else None, eps)
    if (pixels := _own_pixels(model)) is None:
        return None
    key, images = hashlib.sha256(pixels.numpy().data).hexdigest(), Split.of(pixels, torch.zeros(len(pixels)))
    return Strange("Yours" + ", attacked" * attacked, key, images, eps, own=True)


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


def _score(model: Model, strange: Strange) -> Scored:
    with progress.bar() as listener:
        for key in (model.data, *[strange.key] * (not (strange.own or strange.eps))):
            model.scored_set(key, listener)
    return _scored(model, strange.key, strange.eps, strange.images is None, strange)


@cached(24, "Scoring the images")
def _scored(model: Model, key: str, eps: float, blind: bool, _strange: Strange) -> Scored:
    network, images = model.network, _strange.images
    if images and eps:
        attacked = attack_detector(network, images.take(slice(model.effort.crowd)).images, eps)
        images = Split.of(attacked, torch.zeros(len(attacked)))
    scored = score_images(network, images) if images and (eps or _strange.own) else model.scored_set(key)
    scores = model.familiar.score, scored.score
    return Scored(images, scored, Histogram(build_detector(network), *scores), detection(*scores))


def _threshold(model: Model, counted: Histogram) -> float:
    low, high = float(counted.edges[0]), float(counted.edges[-1])

    def parse(text: str) -> float:
        try:
            if low <= float(text) <= high + 1e-6:
                return min(float(text), high)
        except ValueError:
            pass
        raise InputError(f"It must be a number from {low:.3g} to {high:.3g}, not '{text}'.")

    value = url_state.setting(
        "threshold", round(counted.shore, 10) if counted.shore else round((low + high) / 2, 1), parse
    )
    axis = build_detector(model.network).axis
    label = f"Flag an image when its {axis} is {'above' if counted.strange_is_high else 'below'}"
    st.slider(
        label, low, high, step=10.0 ** math.floor(math.log10((high - low) / 100)), **url_state.bind("threshold", value)
    )
    return value


def _focus(model: Model, strange_set: Strange, result: Scored, names: tuple[str, str]) -> set[int]:
    """The histogram, threshold and ROC curve. Returns the selected bins."""
    counted, detected = result.histogram, result.detection
    left, right = st.columns([2.2, 1], gap="medium")
    with left:
        chart = st.container()
        threshold = _threshold(model, counted)
        (flagged, caught), (familiar, strange) = (
            counted.flagged(threshold),
            (len(values) for values in counted.readings),
        )
        html.stats(
            {
                "Strange images caught": f"{caught:,} of {strange:,} ({caught / strange:.1%})",
                "Familiar images flagged": f"{flagged:,} of {familiar:,} ({flagged / familiar:.1%})",
            }
        )
    with chart:
        axis, scope = build_detector(model.network).axis, (model.key, strange_set.key, strange_set.eps)
        bins = histogram_picker.show("histogram", counted, names, axis, threshold, scope)
    with right:
        charts.draw(charts.roc(detected, flagged / familiar, caught / strange), "roc")
        html.stats(
            {"AUROC": f"{detected.auroc:.4f}", "AUPR": f"{detected.aupr:.4f}", "FPR at 95%": f"{detected.fpr95:.1%}"}
        )
        html.note(DETECTION_CONVENTION)
    return bins


def _selection(model: Model, strange: Strange, result: Scored, bins: set[int], names: tuple[str, str]) -> None:
    counted = result.histogram
    if bins:
        members = counted.members(bins)
        html.section("The selected images", "They are lit on the map. Click a selected bar to let go of them.")
    else:
        members = [model.familiar.score.argsort(descending=True)[:SHOWN], result.scored_set.score.argsort()[:SHOWN]]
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
            html.note(f"{name}: {among}, each with its {build_detector(model.network).axis}")
            html.gallery(
                html.figure(html.pixels_url(image, 64), f"{readings[n]:.3g}", 62)
                for n, image in zip(index.tolist(), images.take(index[:SHOWN]).images, strict=False)
            )
    with picture:
        shown = map_panel.choose_map(model, overview=True)
        familiar, strangers = members
        lit = shown.highlights(familiar.tolist())
        if len(strangers):
            places = shown.place(result.scored_set.features[strangers], result.scored_set.log_confidences[strangers])
            lit.append({"places": maps.numbers(places), "shape": "cross", "name": strange.title})
        map_panel.show_map(
            "map",
            shown,
            "440px",
            highlights=lit,
            faint=True,
            focus=[at for group in lit for at in group["places"][:SHOWN]],
        )
