"""Why the image got its verdict."""

from itertools import groupby

import streamlit as st
from torch import Tensor

from app.frontend import html
from app.state.model_cache import Model, cached_for_images, is_private
from app.state.selected_image import SelectedImage
from gaussviz.exploration.explain import Explanation, explain, reason_for
from gaussviz.inference.patch_maps import PINK, lit, patch_map
from gaussviz.reporting.explanation import evidence_pictures


@cached_for_images(32)
def _explained(model: Model, key: str, truth: str | None, _image: Tensor) -> Explanation:
    return explain(model.network, _image, truth)


@cached_for_images(64)
def _reason(model: Model, key: str, truth: str | None, _image: Tensor) -> str:
    return reason_for(model.network, _image, truth)


def _truth(model: Model, chosen: SelectedImage) -> str | None:
    return None if chosen.label_in(model) is None else chosen.truth


def reason(model: Model, chosen: SelectedImage) -> str:
    return _reason(model, chosen.key, _truth(model, chosen), chosen.image)


@cached_for_images(32)
def _spots(model: Model, key: str, _image: Tensor) -> Tensor | None:
    strength = patch_map(model.network, _image)
    return None if strength is None else lit(_image, strength, PINK)


def spots(model: Model, chosen: SelectedImage) -> Tensor | None:
    """The image with its strangest patches lit, where those decide the verdict."""
    return None if model.network.card.architecture.normal_class is None else _spots(model, chosen.key, chosen.image)


def show(model: Model, chosen: SelectedImage) -> None:
    """Only the computer's own user sees training images."""
    found = _explained(model, chosen.key, _truth(model, chosen), chosen.image)
    evidence, nearest = st.columns([1, 1.6], gap="small")
    with evidence:
        pictures = evidence_pictures(found).items()
        html.gallery(html.figure(html.pixels_url(image), caption, 190, crisp=False) for caption, image in pictures)
    if not is_private():
        return
    with nearest:
        others = [near for near in found.neighbours if not near.shows(chosen.image)]
        if len(others) < len(found.neighbours):
            html.note("This is one of the training images, so its answer flatters the model.")
        for label, own in groupby(others, lambda near: near.label):
            chip = html.chip(model.classes.index(label), label)
            html.gallery(html.figure(html.pixels_url(near.image), chip, 66) for near in own)
        html.note(
            found.note
            or "Its nearest training images" + ", of this class and the runner-up" * bool(found.runner_up) + "."
        )
