"""Recipes are data: everything that decides what a training run produces.

shipped.toml has one for each shipped model, paper.toml the paper's, and folder.toml the
defaults for a user's own images. A table with `like` starts as a copy of the one that it names.
"""

import tomllib
from functools import reduce
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, ValidationError

from gaussviz.data.split import Description
from gaussviz.errors import InputError
from gaussviz.models.card import Architecture, Card, Record

_FOLDER = Path(__file__).parent


class AdversarialSettings(Record):
    eps: PositiveFloat  # L∞
    steps: PositiveInt


class DuqSettings(Record):
    length_scale: PositiveFloat
    penalty: NonNegativeFloat  # weight of the two-sided gradient penalty
    momentum: PositiveFloat  # of the centroids' moving averages


class CertifiedSettings(Record):
    angle: PositiveFloat  # the peak learning rate of the orthonormal matrices; `learning_rate` is for the rest
    margin: PositiveFloat  # the L2 radius that the loss asks for, reached halfway through
    sharpness: PositiveFloat  # the factor inside the cross-entropy
    accuracy: NonNegativeFloat  # weight of the same cross-entropy without a margin
    spread: PositiveFloat  # how far from their middle the centroids start
    shore: PositiveFloat  # images farther than this from their centroid are pulled in
    pull: NonNegativeFloat
    sea: PositiveFloat  # synthetic outliers nearer than this to a centroid are pushed out
    push: NonNegativeFloat
    outliers: tuple[str, ...]  # kinds of synthetic outlier
    rejected: PositiveFloat  # share of the validation images that γ leaves below τ


class Recipe(Record):
    data: str
    method: Literal["softmax", "at", "duq", "ddu", "gauss", "certified"]
    architecture: Architecture
    start: str | None = None  # a model whose weights are taken over wherever they fit
    pretrained: bool = False  # a borrowed network starts from its library's weights
    frozen: tuple[str, ...] = ()  # layers of the backbone that keep their weights
    epochs: PositiveInt
    learning_rate: PositiveFloat  # the peak
    fresh_learning_rate: PositiveFloat | None = None  # for the projection and softmax head on a trained network
    milestones: tuple[PositiveInt, ...] = ()  # epochs after which the rate falls. Without any, it runs one cycle.
    decay: PositiveFloat = 0.1  # at each milestone
    optimiser: Literal["sgd", "adam", "muon"] = "sgd"
    weight_decay: NonNegativeFloat = 5e-4
    batch_size: PositiveInt = 128
    smoothing: NonNegativeFloat = 0  # of the labels, for a softmax head
    jitter: NonNegativeFloat = 0
    shift: NonNegativeInt = 0  # in pixels
    zoom: Annotated[float, Field(gt=0, le=1)] = 1  # the smallest share of an image's area that a random crop keeps
    flip: bool = False
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    warmup_epochs: NonNegativeInt = 0  # of softmax training, before `epochs`
    warmup_learning_rate: PositiveFloat = 0.05
    ring: PositiveFloat | None = None  # at d = 2, start the centroids on a circle of this radius
    at_sea: PositiveFloat | None = (
        None  # at the end, widen all islands until at most this share of validation is at sea
    )
    norm_cap: PositiveFloat | None = None  # spectral normalisation's coefficient
    half: bool = False  # round the backbone's final weights to float16, which halves the checkpoint
    at: AdversarialSettings | None = None
    duq: DuqSettings | None = None
    certified: CertifiedSettings | None = None

    @property
    def flat_ring(self) -> float | None:
        """`ring`, unless d has been changed from 2."""
        return self.ring if self.architecture.dim == 2 else None

    def card(self, description: Description) -> Card:
        return Card(
            **vars(description),
            method=self.method,
            architecture=self.architecture,
            seed=self.seed,
            recipe=self.model_dump(mode="json", exclude_none=True),
        )

    def rate_share(self, epoch: int, progress: float) -> float:
        """How much of the peak learning rate is used in this `epoch` of the run, `progress` through its stage."""
        if self.milestones:
            return self.decay ** sum(epoch >= milestone for milestone in self.milestones)
        return min(progress / 0.1, (1 - progress) / 0.9)


def _merged(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """A change of None is no change."""
    return base | {
        key: _merged(base.get(key, {}), value) if isinstance(value, dict) else value
        for key, value in changes.items()
        if value is not None
    }


def tables(source: Literal["shipped", "paper", "folder"]) -> dict[str, dict[str, Any]]:
    found: dict[str, dict[str, Any]] = {}
    for name, table in tomllib.loads((_FOLDER / f"{source}.toml").read_text(encoding="utf-8")).items():
        found[name] = _merged(found[table.pop("like")] if "like" in table else {}, table)
    return found


def checked(*layers: dict[str, Any]) -> Recipe:
    """The recipe that results from laying each set of fields over those before it."""
    try:
        return Recipe.model_validate(reduce(_merged, layers))
    except ValidationError as error:
        first = error.errors()[0]
        raise InputError(f"The recipe's {first['loc'][-1]} is wrong: {first['msg'].lower()}.") from error


def recipe(name: str, *, dim: int | None = None, **changes: Any) -> Recipe:
    """A shipped recipe or one of the paper's, with another d or any other field changed."""
    recipes = tables("shipped") | tables("paper")
    if name not in recipes:
        raise InputError(f"There is no recipe called '{name}'; the recipes are {', '.join(recipes)}.")
    return checked(recipes[name], changes, {"architecture": {"dim": dim}})
