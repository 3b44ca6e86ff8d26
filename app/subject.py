"""The image under study: a test image, which a link can name, or one of the visitor's own."""

import hashlib
from dataclasses import dataclass

import streamlit as st
from torch import Tensor

from app import link, look
from app.store import Model, cached
from app.uploads import Batch
from gaussviz import InputError
from gaussviz.analysis.inspection import read_file
from gaussviz.attacks.settings import check_choice
from gaussviz.data.prepare import Prepared, prepare
from gaussviz.data.sets import DATA_SETS, Preparation, evaluation_split

OWN = "own"
FIRST_SAMPLE = 0


@dataclass(frozen=True)
class Subject:
    name: str
    image: Tensor  # (C, H, W), the network's input
    truth: str | None = None  # a test image's class
    prepared: Prepared | None = None  # how one of the visitor's own became `image`

    @property
    def key(self) -> str:
        return hashlib.sha256(self.image.numpy().tobytes()).hexdigest()


def choose_sample(model: Model, data: str, index: int) -> None:
    """Choosing an image settles the model too, so that the next page goes on with the same pair."""
    link.remember("image", f"{data}-{index}")
    link.remember("model", model.name)


def choose_own(model: Model, batch: Batch, index: int) -> None:
    st.session_state["own"] = batch, index
    link.remember("image", OWN)
    link.remember("model", model.name)


def is_cleaned() -> bool:
    return st.session_state.get("clean", True)


def _parse(text: str) -> str:
    if text == OWN and "own" in st.session_state:
        return text
    data, _, index = text.rpartition("-")
    if not data:
        raise InputError(f"A test image is named like mnist-12, not '{text}'.")
    count = len(evaluation_split(check_choice("data set", data, list(DATA_SETS))).labels)
    return f"{data}-{link.whole_number(0, count - 1)(index)}"


@cached(32)
def _prepared(digest: str, _content: bytes, shape: tuple[int, int, int], how: Preparation, clean: bool) -> Prepared:
    return prepare(_content, shape, how, clean=clean)


def sample(data: str, index: int) -> Subject:
    images, labels = evaluation_split(data)
    return Subject(f"{DATA_SETS[data].title} test image {index}", images[index], DATA_SETS[data].classes[labels[index]])


def current(model: Model) -> Subject:
    chosen = link.setting("image", f"{model.data}-{FIRST_SAMPLE}", _parse)
    if chosen != OWN:
        data, _, index = chosen.rpartition("-")
        return sample(data, int(index))
    link.withhold("image")  # a link cannot carry the visitor's own file
    batch, position = st.session_state["own"]
    (name, path), card = batch.files[position], model.network.card
    try:
        content = read_file(path)
        prepared = _prepared(hashlib.sha256(content).hexdigest(), content, card.shape, card.preparation, is_cleaned())
    except InputError as error:  # it was readable as another model prepares it, or it has gone from its folder
        look.notice(f"{name}: {error} A test image stands in for it.", "problem")
        return sample(model.data, FIRST_SAMPLE)
    return Subject(name, prepared.image, prepared=prepared)
