"""An evaluation, and the records that its stages share. docs/evaluation.md describes each field."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from pydantic import ConfigDict, computed_field, model_validator

from gaussviz.attacks.outcomes import Outcome
from gaussviz.formats import interval
from gaussviz.models.card import Record

_BULKY = (
    "outcomes",
    "radii",
    "smallest_attacks",
    "png",
    "strange_png",
    "spread",
    "class_counts",
    "risk_curve",
)  # stored, but left out of `to_dict`


class Share(Record):
    count: int
    total: int

    @computed_field  # type: ignore[prop-decorator]
    @property
    def share(self) -> float:
        return self.count / self.total

    @computed_field  # type: ignore[prop-decorator]
    @property
    def interval(self) -> tuple[float, float]:
        """95%, Wilson's."""
        return interval(self.count, self.total)

    @classmethod
    def of(cls, flags: Any) -> "Share":
        """Of a boolean tensor."""
        return cls(count=int(flags.sum()), total=len(flags))


class Example(Record):
    """A test image, perhaps attacked or damaged, that a wrong class accepts."""

    index: int
    file: str | None = None  # its name, where it is a user's
    label: int
    predicted: int
    confidence: float
    png: str  # base64; empty in the shipped results of images that may not be redistributed
    strange_png: str = ""  # the same with its strangest patches lit, for a model that keeps patches


class Tally(Record):
    """How some images end. The four shares add up to 1."""

    held: Share
    rejected: Share
    fooled: Share
    wrong: Share  # from the start

    @classmethod
    def of(cls, outcomes: Sequence[int]) -> "Tally":
        return cls(**{end.name.lower(): Share(count=outcomes.count(end), total=len(outcomes)) for end in Outcome})

    def percentages(self) -> list[int]:
        """Of the four, rounded so that they add up to 100: those that lose most by rounding down are rounded up."""
        parts = [divmod(100 * each.count, each.total) for each in (self.held, self.rejected, self.fooled, self.wrong)]
        raised = sorted(range(4), key=lambda index: -parts[index][1])[: 100 - sum(whole for whole, _ in parts)]
        return [whole + (index in raised) for index, (whole, _) in enumerate(parts)]


class AttackResult(Tally):
    title: str
    norm: str | None  # None without a budget
    eps: float | None
    outcomes: list[int]  # an Outcome for each image
    mean_confidence: float | None  # of the fooled
    confident: int  # fooled with confidence above 0.5
    examples: list[Example] = []
    answer_changed: Share | None = (
        None  # of an adopted network with a reference: its own answer is wrong, rejected or not
    )
    spread: bool = False  # the images are spread over the classes, and not simply the first

    @model_validator(mode="before")
    @classmethod
    def _tallied(cls, fields: dict[str, Any]) -> dict[str, Any]:
        return fields | dict(Tally.of(fields["outcomes"]))

    def with_outcomes(self, outcomes: Sequence[int]) -> "AttackResult":
        return self.model_validate(dict(self) | {"outcomes": outcomes})


class Unreadable(Record):
    file: str
    reason: str


class Coverage(Record):
    """Which images the figures rest on. `LeftOut` says what each count means."""

    used: int  # one of each independent group
    repeats: int = 0
    seen: int = 0
    like_seen: int = 0
    unsure: int = 0
    gone: int = 0
    unreadable: list[Unreadable] = []
    unreadable_outliers: list[Unreadable] = []
    notes: list[str] = []  # the same in sentences


def field_of(stage: str) -> str:
    return stage.replace("-", "_")


class Evaluation(Record):
    """Each stage adds a field of its own name. That of one that was not run is None, or empty."""

    model_config = ConfigDict(extra="allow")

    weights_hash: str
    data: str  # the key of the test images
    title: str  # and their name
    labelled: bool  # false where the model's own answers stand in for the labels
    method: str
    classes: tuple[str, ...]
    promise: str = ""  # of an error rate, or that it has lapsed
    images: Coverage | None = None  # None where the images are not on this computer

    if TYPE_CHECKING:

        def __getattr__(self, field: str) -> Any: ...

    def stage(self, name: str) -> Any:
        return getattr(self, field_of(name))

    @property
    def recall(self) -> dict[str, Share]:
        """By class, for those that have test images. A rejected image counts as missed."""
        counts = zip(self.classes, self.accuracy.class_counts if self.accuracy else (), strict=False)
        return {name: Share(count=right, total=total) for name, (right, total, _) in counts if total}

    def sweep(self, norm: str) -> list[AttackResult]:
        """The worst cases in one norm, by rising budget. L∞ 1 is no limit at all, and would squash a curve."""
        runs = (run for name, run in self.worst_case.items() if run.norm == norm and name != "linf.1")
        return sorted(runs, key=lambda run: run.eps or 0)

    def paper_sweep_of(self, attack: str) -> list[AttackResult]:
        """One of the paper's attacks, by rising budget."""
        runs = (run for name, run in self.paper_sweep.items() if name.startswith(f"{attack}."))
        return sorted(runs, key=lambda run: run.eps or 0)

    def to_dict(self) -> dict[str, Any]:
        """What `gaussviz evaluate --json` prints: every figure, without pictures and per-image lists."""
        recall = {name: share.model_dump(mode="json") for name, share in self.recall.items()}
        return _figures(self.model_dump(mode="json")) | {"recall": recall}


def _figures(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _figures(item) for key, item in value.items() if key not in _BULKY}
    return [_figures(item) for item in value] if isinstance(value, list) else value
