"""What exploring new images has found, as values and in words."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from torch import Tensor

from gaussviz.data.images import ImageSet
from gaussviz.exploration.looks import NEAR_COPIES
from gaussviz.exploration.pool import LEVEL
from gaussviz.formats import counted, listed, percent
from gaussviz.inference.file_verdicts import to_csv

_NAMED = 3  # classes whose share has moved
_COLUMNS = ("file", "group", "cause", "label", "confidence", "outlier", "nearest")


class Answers(NamedTuple):
    """Each (N,)."""

    label: Tensor  # the nearest class, also of an outlier
    confidence: Tensor
    outlier: Tensor


@dataclass(frozen=True)
class Group:
    rows: Tensor  # of the explored images, from the most typical
    files: tuple[str, ...]
    passes_for: str  # the class that is nearest to most of them
    passing: int  # how many that class accepts
    rejected: int
    cause: str | None  # such as "darker" or "near copies"

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def is_new(self) -> bool:
        """Near copies of one image are no new kind of thing."""
        return self.cause != NEAR_COPIES

    @property
    def title(self) -> str:
        if not self.is_new:
            return f"{len(self):,} near copies of one image"
        return f"{counted(len(self))} " + (f"that are {self.cause}" if self.cause else "of a new kind")

    @property
    def sentence(self) -> str:
        if self.rejected == len(self):
            return f"All are rejected; the nearest class is {self.passes_for}."
        others = len(self) - self.passing - self.rejected
        more = f", {others:,} for other classes" if others else ""
        return f"Passing for {self.passes_for}: {self.passing:,}{more}. Rejected: {self.rejected:,}."

    def to_dict(self) -> dict[str, Any]:
        plain = {name: getattr(self, name) for name in ("passes_for", "passing", "rejected", "cause")}
        return {"size": len(self), "new": self.is_new} | plain | {"files": list(self.files)}


class Share(NamedTuple):
    name: str  # of a class
    usual: float
    now: float


@dataclass(frozen=True)
class Exploration:
    images: ImageSet
    classes: tuple[str, ...]
    features: Tensor  # (N, d), penultimate, in bfloat16
    answers: Answers
    drifted: bool  # they look unlike familiar images of the same classes
    rejects_many: bool  # far more of them than usual, whether or not that is beyond chance
    p_value: float
    cause: str | None  # of a change in most of them
    compared_with: int  # familiar images
    usually_rejected: tuple[int, int] | None  # so many of so many test images; None without a sea or without those
    mix: list[Share]  # from the class whose share has moved most
    mix_p_value: float
    groups: list[Group]  # from the largest
    notes: list[str]

    @property
    def rejected(self) -> int:
        return int(self.answers.outlier.sum())

    @property
    def inconclusive(self) -> bool:
        return self.rejects_many and not self.drifted

    @property
    def mix_changed(self) -> bool:
        return self.mix_p_value <= LEVEL

    @property
    def headline(self) -> str:
        count = len(self.images.images)
        these = "This image" if count == 1 else f"These {counted(count)}"
        if self.inconclusive:
            return (
                f"It cannot be told whether {these.lower()} differ{'s' * (count == 1)} from those that the model "
                f"knows: it rejects {self.rejected:,}, but there are too few images to compare."
            )
        if not self.drifted:
            but = ", though the mix of classes has changed" if self.mix_changed else ""
            return f"{these} show{'s' * (count == 1)} no sign of differing from those that the model knows{but}."
        new = [group for group in self.groups if group.is_new]
        where = f"{sum(map(len, new)):,} of them form {'one new group' if len(new) == 1 else f'{len(new)} new groups'}"
        how = f": they are {self.cause}" if self.cause else f": {where}" if new else ""
        how = how or ": it rejects far more of them than usual" * self.rejects_many
        return f"{these} differ{'s' * (count == 1)} from those that the model knows{how}."

    def _rejection(self) -> list[str]:
        if not (self.rejected or self.usually_rejected):
            return []
        text = f"It rejects {percent(self.rejected, len(self.images.images))} of them"
        if usual := self.usually_rejected:
            text += f", against {percent(*usual)} of its {counted(usual[1], 'test image')}"
        return [f"{text}."]

    @property
    def details(self) -> list[str]:
        moved = [f"{name} from {usual:.0%} to {now:.0%}" for name, usual, now in self.mix[:_NAMED]]
        mix = f"has moved: {listed(moved, _NAMED)}" if self.mix_changed else "is within chance of the usual one"
        test = (
            f"The test for drift, against {counted(self.compared_with, 'familiar image')}, gives p = "
            f"{self.p_value:.2g}; "
            f"it reports a change at {LEVEL:g} or less."
        )
        return [*self._rejection(), *[f"The mix of its answers {mix}."] * bool(self.mix), test]

    def to_dict(self) -> dict[str, Any]:
        count, usual = len(self.images.images), self.usually_rejected
        return {
            "drifted": self.drifted,
            "inconclusive": self.inconclusive,
            "summary": self.headline,
            "p_value": self.p_value,
            "cause": self.cause,
            "images": count,
            "familiar_images": self.compared_with,
            "rejected": self.rejected / count,
            "expected_rejected": usual[0] / usual[1] if usual else None,
            "mix_changed": self.mix_changed,
            "mix_p_value": self.mix_p_value,
            "mix": {name: {"usual": before, "now": now} for name, before, now in self.mix},
            "groups": [group.to_dict() for group in self.groups],
            "notes": self.notes,
        }

    def to_csv(self, only: Group | None = None) -> bytes:
        """A row for each image of every group, or of one."""
        label, confidence, outlier = (part.tolist() for part in self.answers)
        records = (
            {"file": file, "group": number, "cause": group.cause, "label": self.classes[label[row]]}
            | {"confidence": confidence[row], "outlier": outlier[row]}
            for number, group in enumerate(self.groups, 1)
            if only is None or group is only
            for row, file in zip(group.rows.tolist(), group.files, strict=True)
        )
        return to_csv(records, _COLUMNS)
