"""The image under study: a test image, which a link can name, or one of the visitor's own."""

import hashlib
from dataclasses import dataclass
from functools import partial

import streamlit as st
from torch import Tensor

from app.frontend import html
from app.state import url_state
from app.state.model_cache import Model
from app.state.uploads import File, prepared_for
from gaussviz import InputError
from gaussviz.data.images import ImageSet
from gaussviz.data.prepare import Prepared
from gaussviz.data.sources.files import read_file

OWN = "own"  # all that the address says of a visitor's own image
_GONE = (
    "Your own image is gone: uploads and drawings last only until the page is reloaded, and no link carries them. "
    "A test image stands in for it."
)


@dataclass(frozen=True)
class SelectedImage:
    name: str
    image: Tensor  # (C, H, W), the network's input
    truth: str | None = None  # a test image's class
    prepared: Prepared | None = None  # how one of the visitor's own became `image`
    source: str | None = None  # the key of a test image's set

    def label_in(self, model: Model) -> int | None:
        """Its true class, if that is known and is one of the model's."""
        known = self.source == model.data and self.truth in model.classes
        return model.classes.index(self.truth) if known else None

    @property
    def key(self) -> str:
        return hashlib.sha256(self.image.numpy().tobytes()).hexdigest()


def choose_sample(model: Model, data: str, index: int) -> None:
    """Choosing an image settles the model too, so that the next page goes on with the same pair."""
    url_state.remember("image", f"{data}-{index}")
    url_state.remember("model", model.name)


def choose_own(model: Model, file: File) -> None:
    st.session_state["own"] = file
    url_state.remember("image", OWN)
    url_state.remember("model", model.name)


def own_file() -> File | None:
    """The visitor's own file, if the image under study is one."""
    return st.session_state.get("own") if url_state.recall("image") == OWN else None


def drop_own() -> None:
    """Go back to a test image."""
    st.session_state.pop("own", None)
    if url_state.recall("image") == OWN:
        url_state.forget("image")


def is_cleaned() -> bool:
    return st.session_state.get("clean", True)


def at_hand(model: Model, key: str) -> ImageSet:
    """A set's images or, where this computer does not have them, the sample photos."""
    found = model.images(key) or model.images("photos")
    assert found
    return found


def _parse(model: Model, text: str) -> str:
    if text == OWN:
        return text
    key, _, index = text.rpartition("-")
    if not key:
        raise InputError(f"A test image is named like mnist-12, not '{text}'.")
    if (found := model.images(key)) is None:
        raise InputError(f"There are no images called '{key}' here that fit {model.name}.")
    return f"{key}-{url_state.whole_number(0, len(found.images) - 1)(index)}"


def sample(found: ImageSet, index: int) -> SelectedImage:
    name = (
        f"{found.title} test image {index}"
        if found.classes and "test" not in found.title
        else f"{found.title}, image {index}"
    )
    return SelectedImage(
        name, found.images.take(slice(index, index + 1)).images[0], found.truth(index), source=found.key
    )


def current(model: Model) -> SelectedImage:
    usual = at_hand(model, model.data)
    chosen = url_state.setting("image", f"{usual.key}-0", partial(_parse, model))
    if chosen != OWN:
        key, _, index = chosen.rpartition("-")
        return sample(at_hand(model, key), int(index))
    if (file := own_file()) is None:
        drop_own()
        url_state.withhold("image")
        url_state.report(_GONE)
        return sample(usual, 0)
    try:
        prepared = prepared_for(model, is_cleaned(), read_file(file.path))
    except InputError as error:  # it was readable as another model prepares it, or it has gone from its folder
        html.notice(f"{file.name}: {error} A test image stands in for it.", "problem")
        return sample(usual, 0)
    return SelectedImage(file.name, prepared.image, prepared=prepared)
