"""Recipes are data: everything that decides what a training run produces. The shipped ones are in recipes.toml."""

import tomllib
from pathlib import Path
from typing import Any, Literal

from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, ValidationError

from gaussviz.data.sets import DATA_SETS
from gaussviz.errors import InputError
from gaussviz.models.card import Architecture, Card, Record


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
    epochs: PositiveInt
    learning_rate: PositiveFloat  # the peak of one cycle
    optimiser: Literal["sgd", "adam"] = "sgd"
    weight_decay: NonNegativeFloat = 5e-4
    batch_size: PositiveInt = 128
    jitter: NonNegativeFloat = 0
    seed: NonNegativeInt = 0
    warmup_epochs: NonNegativeInt = 0  # of softmax training, before `epochs`
    warmup_learning_rate: PositiveFloat = 0.05
    ring: PositiveFloat | None = None  # at d = 2, start the centroids on a circle of this radius
    norm_cap: PositiveFloat | None = None  # spectral normalisation's coefficient
    at: AdversarialSettings | None = None
    duq: DuqSettings | None = None
    certified: CertifiedSettings | None = None

    def card(self) -> Card:
        data_set = DATA_SETS[self.data]
        return Card(
            data=self.data,
            method=self.method,
            classes=data_set.classes,
            shape=data_set.shape,
            preparation=data_set.preparation,
            architecture=self.architecture,
            seed=self.seed,
            recipe=self.model_dump(mode="json", exclude_none=True),
        )


def shipped_recipes() -> dict[str, dict[str, Any]]:
    return tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))


def recipe(name: str, *, dim: int | None = None, **changes: Any) -> Recipe:
    """A shipped recipe, with another d or any other field changed. A change of None is no change."""
    recipes = shipped_recipes()
    if name not in recipes:
        raise InputError(f"There is no recipe called '{name}'; the recipes are {', '.join(recipes)}.")
    fields = recipes[name] | {key: value for key, value in changes.items() if value is not None}
    if dim is not None:
        fields["architecture"] = fields["architecture"] | {"dim": dim}
    try:
        return Recipe.model_validate(fields)
    except ValidationError as error:
        first = error.errors()[0]
        raise InputError(f"The recipe's {first['loc'][-1]} is wrong: {first['msg'].lower()}.") from error
