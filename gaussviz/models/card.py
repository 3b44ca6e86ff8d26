"""What a checkpoint says about itself: enough to rebuild the network, and where it came from."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, FiniteFloat, NonNegativeInt, PositiveInt

from gaussviz.data.sets import Preparation


class Record(BaseModel):
    """Immutable data that is checked when it is read."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Convolution(Record):
    channels: PositiveInt
    kernel: PositiveInt
    stride: PositiveInt
    padding: NonNegativeInt


class Architecture(Record):
    backbone: Literal["lenet", "lipschitz"]
    head: Literal["softmax", "gauss", "duq", "ddu"]
    dim: PositiveInt  # d, the length of φ(x)
    convolutions: tuple[Convolution, ...] = ()  # of the lipschitz backbone
    widths: tuple[PositiveInt, ...] = ()  # of its hidden dense layers


class Card(Record):
    data: str
    method: str
    classes: Annotated[tuple[str, ...], Field(min_length=2)]
    shape: tuple[PositiveInt, PositiveInt, PositiveInt]  # C, H, W
    preparation: Preparation
    architecture: Architecture
    seed: int = 0
    recipe: dict[str, Any] = {}
    results: dict[str, FiniteFloat] = {}
