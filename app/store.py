"""What all visitors share: models and what follows from them. Caches are bounded and keyed on the weights' hash."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import streamlit as st

import gaussviz
from gaussviz.analysis import results
from gaussviz.analysis.survey import Survey, centroid_agreement, familiar_images, survey
from gaussviz.analysis.verdicts import Judge
from gaussviz.models.catalogue import Entry
from gaussviz.models.classifier import Classifier

LOCAL_NAMES = {"localhost", "127.0.0.1", "::1", "[::1]"}


@dataclass(eq=False)
class Model:
    """Read-only: many visitors use one at the same time."""

    name: str
    weights_hash: str
    network: Classifier
    judge: Judge

    @property
    def key(self) -> str:
        """The same weights may come with other class names, so the card counts too."""
        return f"{self.name} {self.weights_hash} {self.network.card.model_dump_json()}"

    @property
    def classes(self) -> tuple[str, ...]:
        return self.network.classes

    @property
    def data(self) -> str:
        return self.network.card.data

    @property
    def flat(self) -> bool:
        return self.network.card.architecture.dim == 2

    @property
    def has_sea(self) -> bool:
        return self.network.head.has_sea

    @property
    def tau(self) -> float:
        return self.network.head.tau

    @cached_property
    def familiar(self) -> Survey:
        return survey(self.network, familiar_images(self.network))

    @cached_property
    def agreement(self) -> int | None:
        return centroid_agreement(self.network, self.familiar)

    def evaluation(self) -> results.Evaluation | None:
        return results.stored(self.weights_hash)


def cached(entries: int, waiting: str | bool = False) -> Any:
    """A bounded cache for all visitors. Arguments that start with an underscore are not part of the key."""
    keys: dict[Any, Any] = {Model: lambda model: model.key, Entry: repr}
    return st.cache_resource(max_entries=entries, show_spinner=waiting, hash_funcs=keys)


@cached(20)
def open_model(entry: Entry) -> Model:
    network = gaussviz.load(entry.path)
    familiar_images(network)  # every page needs them, so refuse here a model that has none
    return Model(entry.name, network.weights_hash(), network, Judge(network))


def is_private() -> bool:
    """Whether only this computer's user can be looking. Others may not read its folders or start long jobs."""
    hosts = st.get_option("server.allowedHosts")
    forwarded = any(header in st.context.headers for header in ("Forwarded", "X-Forwarded-For", "X-Real-IP"))
    return bool(hosts) and {st.get_option("server.address"), *hosts} <= LOCAL_NAMES and not forwarded
