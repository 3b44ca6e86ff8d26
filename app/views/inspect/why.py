"""Why the image got its verdict."""

from itertools import groupby

import streamlit as st
from torch import Tensor

from app.frontend import html
from app.state.model_cache import Model, cached_for_images
from app.state.selected_image import SelectedImage
from gaussviz.exploration.explain import Explanation, explain
from gaussviz.reporting.explanation import evidence_pictures


@cached_for_images(32)
def _explained(model: Model, key: str, truth: str | None, _image: Tensor) -> Explanation:
    return explain(model.network, _image, truth)


def show(model: Model, chosen: SelectedImage) -> None:
    found = _explained(model, chosen.key, None if chosen.label_in(model) is None else chosen.truth, chosen.image)
    html.section("Why", found.reason)
    evidence, nearest = st.columns([1, 1.15], gap="small")
    with evidence:
        pictures = evidence_pictures(found).items()
        html.gallery(html.figure(html.pixels_url(image), caption, 172, crisp=False) for caption, image in pictures)
    with nearest:
        for label, own in groupby(found.neighbours, lambda near: near.label):
            chip = html.chip(model.classes.index(label), label)
            html.gallery(html.figure(html.pixels_url(near.image), chip, 66) for near in own)
        html.note(found.note or "Its nearest training images, of this class and of the runner-up.")
