"""Outliers: how well each method's score tells strange images from familiar ones (the paper's Figure 3)."""

import hashlib
import math
from dataclasses import dataclass
from typing import Any

import streamlit as st
import torch
from torch import Tensor

from app import charts, link, look, maps, subject, uploads
from app.parts import atlas, models, sources
from app.store import Model, cached
from gaussviz import InputError
from gaussviz.analysis.histograms import Histogram
from gaussviz.analysis.strangers import Detection, as_strangers, detection, disguise, strange_images, strange_sets
from gaussviz.analysis.survey import Survey, familiar_images, survey
from gaussviz.analysis.tables import DETECTION_CONVENTION
from gaussviz.attacks.geometry import LINF
from gaussviz.attacks.settings import check_eps, parse_eps
from gaussviz.data.sets import DATA_SETS

OWN = "own"
DISGUISED = 300  # how many strange images are attacked
SHOWN = 12  # images of each set for a selection


@dataclass(frozen=True)
class Strange:
    title: str
    key: str  # tells these images from any others
    images: Tensor
    eps: float  # of the attack that makes them look familiar; 0 for none


@dataclass(frozen=True)
class Scored:
    attacked: Tensor | None
    survey: Survey
    histogram: Histogram
    detection: Detection


def show() -> None:
    model = models.page_top(
        "Outliers",
        "Can the model tell what it knows from what it has never seen? The less the histograms overlap, the better.",
        "fashion-gauss",
    )
    strange = _controls(model)
    if strange is None:
        return
    scored, names = (
        _scored(model, strange.key, strange.images, strange.eps),
        (DATA_SETS[model.data].title, strange.title),
    )
    bins = _focus(model, scored, names)
    _selection(model, strange, scored, bins, names)
    look.section(
        "Every method on the same images",
        f"Each by its own score. {names[0]} is solid teal; {names[1]} is hatched orange.",
    )
    others = models.open_all(list(models.relatives(model, flat=model.flat).values()))
    across = 4 if len(others) == 3 else 3
    for first in range(0, len(others) + 1, across):
        for column, other in zip(st.columns(across), [model, *others][first:], strict=False):
            with column:
                result = _scored(other, strange.key, strange.images, strange.eps)
                title = f"{other.name}: AUROC {result.detection.auroc:.3f}"
                charts.draw(
                    charts.histogram(result.histogram, names, other.network.head.score_name, 250, title),
                    f"all_{first}_{hash(other.name)}",
                )


@cached(4)
def _strange_images(data: str, key: str) -> Tensor:
    return strange_images(data, key).images


def _controls(model: Model) -> Strange | None:
    offered = strange_sets(model.data) | {OWN: "My own images"}
    which, whether, how_much = st.columns([1.2, 1.3, 1.6], vertical_alignment="bottom", gap="medium")
    with which:
        key = link.choice(st.selectbox, "Strange images", "strange", offered)
    with whether:
        attacked = link.toggle(
            "Attack them to look familiar",
            "disguised",
            help=f"The first {DISGUISED}, by PGD against each model's own score.",
        )
    eps = 0.0
    if attacked:
        eps = link.setting("disguise", 0.1, lambda text: check_eps(parse_eps(text), LINF, model.network.card.shape))
        how_much.slider(
            f"L∞ budget: {255 * eps:.3g} grey levels", 0.0, max(0.3, eps), step=0.01, **link.bind("disguise", eps)
        )
    if key != OWN:
        return Strange(
            offered[key] + ", attacked" * attacked, f"{model.data}-{key}", _strange_images(model.data, key), eps
        )
    images = _own_images(model)
    if images is None:
        return None
    return Strange("Yours" + ", attacked" * attacked, hashlib.sha256(images.numpy().tobytes()).hexdigest(), images, eps)


def _own_images(model: Model) -> Tensor | None:
    sources.take_in(model)
    batch = uploads.current()
    with st.expander("Bring images", expanded=batch is None):
        sources.upload()
        sources.cleaning_switch()
    images = [row.image for row in batch.rows(model, subject.is_cleaned()) if row.image is not None] if batch else []
    return torch.stack(images) if images else None


@cached(24, "Scoring the images")
def _scored(model: Model, key: str, _images: Tensor, eps: float) -> Scored:
    attacked = disguise(model.network, _images[:DISGUISED], eps) if eps else None
    surveyed = survey(model.network, as_strangers(_images if attacked is None else attacked))
    scores = model.familiar.score, surveyed.score
    return Scored(attacked, surveyed, Histogram(model.network.head, *scores), detection(*scores))


def _threshold(model: Model, counted: Histogram) -> float:
    low, high = float(counted.edges[0]), float(counted.edges[-1])

    def parse(text: str) -> float:
        try:
            if low <= float(text) <= high + 1e-6:
                return min(float(text), high)
        except ValueError:
            pass
        raise InputError(f"It must be a number from {low:.3g} to {high:.3g}, not '{text}'.")

    value = link.setting("threshold", model.tau if model.has_sea else round((low + high) / 2, 1), parse)
    label = (
        f"Flag an image when its {model.network.head.score_name} is {'above' if counted.strange_is_high else 'below'}"
    )
    st.slider(
        label, low, high, step=10.0 ** math.floor(math.log10((high - low) / 100)), **link.bind("threshold", value)
    )
    return value


def _focus(model: Model, scored: Scored, names: tuple[str, str]) -> set[int]:
    """The histogram, threshold and ROC curve. Returns the selected bins."""
    counted, detected = scored.histogram, scored.detection
    left, right = st.columns([2.2, 1], gap="medium")
    with left:
        chart = st.container()
        threshold = _threshold(model, counted)
        (flagged, caught), (familiar, strange) = (
            counted.flagged(threshold),
            (len(values) for values in counted.readings),
        )
        look.stats(
            {
                "Strange images caught": f"{caught:,} of {strange:,} ({caught / strange:.1%})",
                "Familiar images flagged": f"{flagged:,} of {familiar:,} ({flagged / familiar:.1%})",
            }
        )
    with chart:
        figure = charts.selectable(charts.histogram(counted, names, model.network.head.score_name, 300), threshold)
        event = charts.draw(figure, "histogram", on_select="rerun", selection_mode=("points", "box"))
    with right:
        charts.draw(charts.roc(detected, flagged / familiar, caught / strange), "roc")
        look.stats(
            {"AUROC": f"{detected.auroc:.4f}", "AUPR": f"{detected.aupr:.4f}", "FPR at 95%": f"{detected.fpr95:.1%}"}
        )
        look.note(DETECTION_CONVENTION)
    return {point["point_index"] for point in event.selection.points}


def _selection(model: Model, strange: Strange, scored: Scored, bins: set[int], names: tuple[str, str]) -> None:
    counted = scored.histogram
    if bins:
        members = counted.members(bins)
        look.section("The selected images", "They are lit on the map. Double-click the histogram to let go of them.")
    else:
        members = [model.familiar.score.topk(SHOWN).indices, scored.survey.score.argsort()[:SHOWN]]
        look.section(
            "The hardest cases",
            "The strangest familiar images, and the most familiar strange ones. Click or drag over bars to see others.",
        )
    gallery, picture = st.columns([1, 1.4], gap="medium")
    sets = (familiar_images(model.network).images, strange.images if scored.attacked is None else scored.attacked)
    with gallery:
        for name, images, readings, index in zip(names, sets, counted.readings, members, strict=True):
            look.note(
                f"{name}: {min(len(index), SHOWN)} of {len(index):,}, each with its {model.network.head.score_name}"
            )
            look.gallery(
                look.figure(look.pixels_url(images[n]), f"{readings[n]:.3g}", 62) for n in index[:SHOWN].tolist()
            )
    with picture:
        shown = atlas.choose_map(model, overview=True)
        familiar, strangers = members
        labels, places = model.familiar.labels[familiar], shown.places[familiar]
        lit: list[dict[str, Any]] = [
            {"places": maps.numbers(places[labels == k]), "shape": k, "colour": look.colour(k)}
            for k in labels.unique().tolist()
        ]
        if len(strangers):
            places = shown.place(scored.survey.features[strangers], scored.survey.log_confidences[strangers])
            lit.append({"places": maps.numbers(places), "shape": "cross", "name": strange.title})
        atlas.show_map(
            "map", shown, "440px", lit=lit, faint=True, focus=[at for group in lit for at in group["places"][:SHOWN]]
        )
