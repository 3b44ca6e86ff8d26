"""What every stage of an evaluation has in common."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from gaussviz.evaluation.context import Context
from gaussviz.models.card import Record


@dataclass(frozen=True)
class Task:
    """A piece of a stage, which is computed and stored on its own."""

    part: str  # empty for a stage in one piece
    title: str
    compute: Callable[[], Record]
    possible: bool  # false where the images that it needs are not on this computer
    count: int | None = None  # of the test images that it takes; None for all
    searched: bool = False  # a thorough search would find more
    settings: dict[str, str] = field(default_factory=dict)  # whatever else it depends on


@dataclass(frozen=True)
class Stage:
    tasks: Callable[[Context], Iterable[Task]]
    version: int = 1  # raise it when the stage would give other figures, and stored ones are no longer used
    by_default: bool = True
