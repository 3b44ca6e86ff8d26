"""What all visitors share: models and what follows from them. Caches are bounded and keyed on the weights' hash."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, lru_cache, wraps
from threading import Thread
from typing import Any, Literal

import streamlit as st

import gaussviz
from app.state import visits
from gaussviz.attacks import defaults
from gaussviz.data import builtin
from gaussviz.data.images import ImageSet
from gaussviz.data.sets import DATA_SETS
from gaussviz.device import device_for_threads
from gaussviz.evaluation.cache import stored_evaluation
from gaussviz.exploration.training_images import PicturedFeatures, training_images
from gaussviz.inference.features import ScoredFeatures, centroid_agreement, images_of, outlier_sets, score_set
from gaussviz.inference.prediction import Predictor
from gaussviz.inference.promises import promise
from gaussviz.listener import QUIET, Listener
from gaussviz.models.behaviour import behaviour
from gaussviz.models.classifier import Classifier
from gaussviz.results import Evaluation
from gaussviz.store import origins
from gaussviz.store.catalogue import Entry
from gaussviz.store.origins import Origin

LOCAL_NAMES = {"localhost", "127.0.0.1", "::1", "[::1]"}


@dataclass(eq=False)
class Model:
    """Many visitors use one at the same time, and none of them changes its network."""

    name: str
    weights_hash: str
    network: Classifier
    _scored_sets: dict[tuple[str, bool], ScoredFeatures] = field(default_factory=dict)

    @cached_property
    def key(self) -> str:
        """The same weights may come with other class names, so the card counts too."""
        return f"{self.name} {self.weights_hash} {self.network.card.model_dump_json()}"

    @cached_property
    def predictor(self) -> Predictor:
        return Predictor(self.network)

    @property
    def sizes(self) -> defaults.Sizes:
        return defaults.sizes(self.network)

    @property
    def effort(self) -> defaults.Effort:
        return defaults.effort(self.network)

    @property
    def classes(self) -> tuple[str, ...]:
        return self.network.classes

    @property
    def data(self) -> str:
        return self.network.card.data

    @property
    def flat(self) -> bool:
        return self.network.card.architecture.is_flat

    @property
    def has_sea(self) -> bool:
        return self.network.head.has_sea

    @property
    def tau(self) -> float:
        return self.network.head.tau

    def title(self, key: str) -> str:
        return builtin.title(key, self.network.card.title if key == self.data else None)

    def images(self, key: str) -> ImageSet | None:
        return images_of(self.network, key)

    def scored_set(self, key: str, listener: Listener = QUIET) -> ScoredFeatures:
        """Made again once the set's pixels have been downloaded."""
        held = key, self.images(key) is None
        if held not in self._scored_sets:
            self._scored_sets[held] = score_set(self.network, self.weights_hash, key, listener)
        return self._scored_sets[held]

    @property
    def familiar(self) -> ScoredFeatures:
        return self.scored_set(self.data)

    @cached_property
    def training(self) -> PicturedFeatures | None:
        """Of a user's own data. Only that user may see them."""
        return None if self.data in DATA_SETS else training_images(self.network)

    @property
    def outlier_sets(self) -> dict[str, str]:
        return outlier_sets(self.network, self.weights_hash)

    @cached_property
    def agreement(self) -> int | None:
        return centroid_agreement(self.network, self.familiar)

    @cached_property
    def _behaviour(self) -> str:
        return behaviour(self.network)

    @property
    def has_quick_proof(self) -> bool:
        return self.predictor.has_quick_proof

    @property
    def is_certified(self) -> bool:
        """Whether it was built to have a radius worth reading."""
        traits = self.network.traits
        return traits.keeps_lengths or traits.smoothed or self.network.card.provenance.interval is not None

    @property
    def promise(self) -> str:
        return promise(self.network.card, self.weights_hash)

    @property
    def origins(self) -> list[Origin]:
        """The folders and tables that it was made from, where they are still there."""
        return origins.present(self.network.card, self.weights_hash)

    def evaluation(self) -> Evaluation | None:
        """Whatever is stored, which may lack stages."""
        return stored_evaluation(self.network.card, self.weights_hash, self._behaviour)


def cached(entries: int, waiting: str | bool = False, scope: Literal["global", "session"] = "global") -> Any:
    """A bounded cache for all visitors. Arguments that start with an underscore are not part of the key."""
    keys: dict[Any, Any] = {Model: lambda model: f"{model.key} {model.images(model.data) is None}", Entry: repr}
    return st.cache_resource(max_entries=entries, show_spinner=waiting, hash_funcs=keys, scope=scope)


def cached_for_images(entries: int, waiting: str | bool = False) -> Any:
    """A visitor who has brought images gets a cache of their own, which ends with the visit."""

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(function)
        def privately(*arguments: Any) -> Any:
            return function(*arguments)

        privately.__qualname__ += ".privately"  # Streamlit tells caches apart by this
        shared, own = cached(entries, waiting)(function), cached(entries, waiting, "session")(privately)
        return lambda *arguments: (own if visits.has_images() else shared)(*arguments)

    return decorate


@cached(24, "Opening the model")
def open_model(entry: Entry) -> Model:
    network = gaussviz.load(entry.path, device_for_threads())
    return Model(entry.name, entry.weights_hash, network)


@lru_cache(8)
def read_ahead(model: Model) -> None:
    """Get its map's images and its proof ready in the background, for a page that is likely to come next."""

    def read() -> None:
        for key in (model.data, model.outlier_sets["other"]):
            model.scored_set(key)
        if photos := model.images("photos"):
            model.predictor(photos.images.take(slice(1)).images)

    Thread(target=read, name="gaussviz-read-ahead").start()


def is_private() -> bool:
    """Whether only this computer's user can be looking. Others may not read its folders or start long jobs."""
    hosts = st.get_option("server.allowedHosts")
    forwarded = any(header in st.context.headers for header in ("Forwarded", "X-Forwarded-For", "X-Real-IP"))
    return bool(hosts) and {st.get_option("server.address"), *hosts} <= LOCAL_NAMES and not forwarded
