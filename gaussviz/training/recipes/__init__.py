"""Recipes are data: everything that decides what a training run produces.

The shipped*.toml files have those of our own models, paper.toml the paper's, and folder.toml the
defaults for a user's own images. A table with `like` starts as a copy of the one that it names.
"""

import tomllib
from functools import reduce
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from pydantic import (
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    model_validator,
)

from gaussviz.data.images import Description
from gaussviz.errors import InputError
from gaussviz.models.card import Architecture, Card, Record

_FOLDER = Path(__file__).parent
R = TypeVar("R", bound=Record)


class Recipe(Record):
    """A method's own settings stand in a further table that has the method's name."""

    model_config = ConfigDict(extra="allow")

    data: str
    method: str  # a key of METHODS
    architecture: Architecture
    start: str | None = None  # a model whose weights are taken over wherever they fit
    pretrained: bool = False  # an external network starts from its library's weights
    frozen: tuple[str, ...] = ()  # layers of the backbone that keep their weights
    frozen_statistics: bool = False  # and their batch normalisation keeps its statistics too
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
    noise: Annotated[float, Field(ge=0, le=2)] = 0  # σ of Gaussian noise on the training images, as smoothing adds it
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    warmup_epochs: NonNegativeInt = 0  # of softmax training, before `epochs`
    warmup_learning_rate: PositiveFloat = 0.05
    ring: PositiveFloat | None = None  # at d = 2, start the centroids on a circle of this radius
    rejected: Annotated[float, Field(gt=0, lt=1)] | None = (
        None  # share of validation images that the shore leaves at sea
    )
    whitening_floor: PositiveFloat = 5e-4  # added to each variance; a low one magnifies an attack's faint patterns
    norm_cap: PositiveFloat | None = None  # spectral normalisation's coefficient
    half: bool = False  # round the backbone's final weights to float16, which halves the checkpoint
    float8_kernels: bool = False  # and then its trained convolutions to float8, which halves it again

    @model_validator(mode="after")
    def _only_the_methods_table(self) -> "Recipe":
        if unknown := set(self.model_extra or ()) - {self.method}:
            raise ValueError(f"it has no field called {min(unknown)}")
        return self

    def method_settings(self, kind: type[R]) -> R:
        """The table that has the method's name."""
        return _validated(kind, (self.model_extra or {}).get(self.method, {}))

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
    for path in sorted(_FOLDER.glob(f"{source}*.toml"), key=lambda path: path.stem):
        for name, table in tomllib.loads(path.read_text(encoding="utf-8")).items():
            found[name] = _merged(found[table.pop("like")] if "like" in table else {}, table)
    return found


def _validated(kind: type[R], fields: dict[str, Any]) -> R:
    try:
        return kind.model_validate(fields)
    except ValidationError as error:
        first = error.errors()[0]
        subject = f"The recipe's {first['loc'][-1]}" if first["loc"] else "The recipe"
        raise InputError(f"{subject} is wrong: {first['msg'].lower()}.") from error


def checked(*layers: dict[str, Any]) -> Recipe:
    """The recipe that results from laying each set of fields over those before it."""
    return _validated(Recipe, reduce(_merged, layers))


def recipe(name: str, *, dim: int | None = None, **changes: Any) -> Recipe:
    """A shipped recipe or one of the paper's, with another d or any other field changed."""
    recipes = tables("shipped") | tables("paper")
    if name not in recipes:
        raise InputError(f"There is no recipe called '{name}'; the recipes are {', '.join(recipes)}.")
    return checked(recipes[name], changes, {"architecture": {"dim": dim}})
