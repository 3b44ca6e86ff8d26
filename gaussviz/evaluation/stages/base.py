"""What every stage of an evaluation has in common."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from gaussviz.evaluation.context import Context
from gaussviz.evaluation.tables import Evaluations, Finding, Gallery, Table
from gaussviz.models.card import Card, Record
from gaussviz.models.classifier import Classifier
from gaussviz.results import Evaluation, Share, Tally
from gaussviz.store.results import Entry


class Estimate(NamedTuple):
    """A figure that is not a share."""

    value: float
    images: int  # that it rests on


# By the name that a requirement gives. Where several have the same name, each must meet it.
Figures = Iterable[tuple[str, Estimate | Share | None]]
GATED_OUTCOMES = ("held", "rejected", "fooled")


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
    """All that the pipeline, the gate, the terminal, the app and the report know about it."""

    tasks: Callable[[Context], Iterable[Task]]
    result: type[Record]  # of each task
    table: Callable[[Evaluations], Table]
    further_tables: tuple[Callable[[Evaluations], Table], ...] = ()
    in_parts: bool = False  # its field holds a result for each task's `part`
    version: int = 1  # raise it when the stage would give other figures, and stored ones are no longer used
    by_default: bool = True
    passes: float = 0  # about so many verdicts' time goes to each image of a task
    # A figure is stored once. A stage that shows another's has that one run too, and reads the figure from there.
    needs: Callable[[Classifier], tuple[str, ...]] = lambda _: ()
    joined: Callable[[Any, Evaluation], Any] = lambda result, _: result
    is_outdated: Callable[[Card, Entry], bool] = lambda *_: False  # by a change that only some models' results feel
    applies: Callable[[Classifier], bool] = lambda _: True
    needs_shore: Callable[[Card], bool] = lambda _: True  # otherwise its results outlast a move of the shore
    # For the gate:
    gate_needs: tuple[str, ...] = ()  # fields that a result of an earlier release lacks, which is then measured again
    figures: Callable[[Any, Evaluation], Figures] = lambda *_: ()  # of its field
    shares: tuple[str, ...] = ()  # the first words of their names, for those that run from 0 to 1
    sizes: tuple[str, ...] = ()  # and for the others
    checked_name: Callable[[str], str] = str  # refuses a name that it can never give, and spells any other its way
    # For the summary:
    question: str = ""
    finding: Callable[[Evaluation], Finding | None] = lambda _: None
    galleries: Callable[[Evaluation], Iterable[Gallery]] = lambda _: ()
    # Whether its field falls short of a default evaluation of this model, which attacks so many images:
    is_partial: Callable[[Any, Classifier, int], bool] = lambda *_: False

    def tables(self, evaluations: Evaluations) -> list[Table]:
        """Those that have rows."""
        return [table for make in (self.table, *self.further_tables) if (table := make(evaluations)).rows]


def tallied(prefix: str, tally: Tally) -> Figures:
    return ((f"{prefix}.{outcome}", getattr(tally, outcome)) for outcome in GATED_OUTCOMES)
