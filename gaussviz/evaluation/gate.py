"""An evaluation as a gate: its figures by name, and requirements such as `accuracy>=0.9` on them."""

import math
import operator
import re
from bisect import bisect_left
from collections import defaultdict
from dataclasses import dataclass
from decimal import Decimal
from typing import NamedTuple

from gaussviz.detectors.risk_control import lower_bound, upper_bound
from gaussviz.errors import InputError, check_choice
from gaussviz.evaluation.stages import STAGES
from gaussviz.evaluation.stages.base import Estimate
from gaussviz.evaluation.stages.worst_case import budget_in
from gaussviz.formats import counted
from gaussviz.results import Evaluation, Share

_COMPARISONS = {">=": operator.ge, "<=": operator.le, ">": operator.gt, "<": operator.lt}


_FEWEST = 20  # images, for a figure that is not a share
_FEW_FILES, _FEW_SHARE = 2, 0.01  # so many may be unreadable
_MOST_REJECTED = 0.9
_BEYOND_CHANCE = 0.2  # of the way from chance to no mistakes at all, which is enough on any number of images


def metrics(evaluation: Evaluation, stage: str) -> dict[str, list[Estimate | Share]]:
    """The figures of one stage that a requirement can name."""
    found = defaultdict(list)
    for name, figure in STAGES[stage].figures(result, evaluation) if (result := evaluation.stage(stage)) else ():
        if figure is not None:
            found[name].append(figure)
    return dict(found)


def images_needed(share: float, limit: float) -> int | None:
    """On how many images this same share would have a lower bound above `limit`. None if no number would do."""
    counts = range(1, 10**9)
    found = bisect_left(counts, True, key=lambda total: bool(lower_bound(share * total, total) > limit))
    return counts[found] if share > limit and found < len(counts) else None


def too_many_unreadable(count: int, used: int) -> str:
    """Empty if they are only a few."""
    few = count <= max(_FEW_FILES, _FEW_SHARE * (used + count))
    return "" if few else f"{count:,} of {used + count:,} files could not be read"


def _untested(evaluation: Evaluation) -> str:
    """Why the images that were tested do not stand for those that were given, if they do not."""
    if (images := evaluation.images) is None:
        return ""
    if images.unsure:
        return f"the checkpoint is too old to tell whether it has seen {images.unsure:,} of the images"
    strange = max((each.rejected.total for key, each in evaluation.outliers.items() if key != "noise"), default=0)
    for files, used in ((images.unreadable, images.used), (images.unreadable_outliers, strange)):
        if fault := too_many_unreadable(len(files), used):
            return fault
    return ""


def _useless(evaluation: Evaluation) -> str:
    """Why the model is of no use, if it is. One that rejects all, or has one answer, has some perfect figures."""
    clean = evaluation.accuracy
    if clean is None:
        return "its accuracy was not measured"
    if clean.correct:
        chance = clean.chance or 1 / len(evaluation.classes)
        luck = 3 * math.sqrt(chance * (1 - chance) / clean.correct.total)
        if clean.correct.share - chance <= min(luck, _BEYOND_CHANCE * (1 - chance)):
            return (
                f"the model is right on {clean.correct.count:,} of {counted(clean.correct.total)}, as guessing would be"
            )
    if clean.rejected.share >= _MOST_REJECTED:
        return f"the model rejects {clean.rejected.count:,} of {counted(clean.rejected.total, 'test image')}"
    return ""


class Verdict(NamedTuple):
    requirement: str
    value: float
    met: bool
    bound: float | None  # of a share: its one-sided 95% bound, on the side of the limit
    images: int  # that the figure rests on
    reason: str  # why it is not met; empty if it is

    def evidence(self) -> str:
        bound = "" if self.bound is None else f" and a 95% bound of {self.bound:.4g}"
        return f"{self.value:.6g} on {counted(self.images)}{bound}" + (f": {self.reason}" if self.reason else "")


@dataclass(frozen=True)
class Requirement:
    name: str
    comparison: str
    limit: float
    stage: str  # that measures it
    budget: tuple[str, float] | None  # the norm and ε of the worst case that it is about

    @classmethod
    def parse(cls, text: str) -> "Requirement":
        parts = re.fullmatch(r"\s*([^<>=\s][^<>=]*?)\s*([<>]=?)\s*(\d*\.?\d+(?:e-?\d+)?)\s*(%?)\s*", text)
        if parts is None:
            raise InputError(f"A requirement reads like 'accuracy>=0.9' or 'linf.2/255.held>=20%', not '{text}'.")
        name, comparison, number, percent = parts.groups()
        stages = {word: key for key, each in STAGES.items() for word in (*each.shares, *each.sizes)}
        first, limit = check_choice("figure", name.partition(".")[0], stages), Decimal(number) / (100 if percent else 1)
        if first in STAGES[stages[first]].shares and limit > 1:
            raise InputError(f"The figure '{name}' runs from 0 to 1, so its limit reads like 0.9 or 90%, not {number}.")
        return cls(STAGES[stages[first]].checked_name(name), comparison, float(limit), stages[first], budget_in(name))

    def _judged(self, figure: Estimate | Share) -> Verdict:
        meets, at_least = _COMPARISONS[self.comparison], self.comparison[0] == ">"
        if isinstance(figure, Estimate):
            (value, images), bound = figure, None
            needed: int | None = _FEWEST
            settled = images >= _FEWEST
        else:
            value, images = figure.share, figure.total
            good, limit = (figure.count, self.limit) if at_least else (images - figure.count, 1 - self.limit)
            bound = float((lower_bound if at_least else upper_bound)(figure.count, images))
            settled, needed = meets(bound, self.limit), images_needed(good / images, limit)
        reason = ""
        if not meets(value, self.limit):
            reason = "the figure itself falls short"
        elif not settled:
            remedy = f"about {counted(needed)} like these would settle it" if needed else "it lies on the limit itself"
            reason = f"the evidence falls short, and {remedy}"
        return Verdict(f"{self.name}{self.comparison}{self.limit:g}", value, not reason, bound, images, reason)

    def check(self, evaluation: Evaluation) -> Verdict:
        """A figure that was not measured is an error, so that a gate never passes for want of one."""
        figures = metrics(evaluation, self.stage)
        if self.name not in figures:
            hint = f"; its stage gave {', '.join([*figures][:12])}" if figures else ""
            if self.stage == "accuracy" and not evaluation.labelled:
                hint = ": it needs images whose labels are not the model's own"
            if self.name.startswith("missed.") and len(evaluation.classes) == 1:
                name = f"missed.{evaluation.classes[0]}"
                hint = ": it needs faulty images that did not set the threshold, by --data"
                hint = hint if self.name == name else f": this model has only {name}"
            if self.stage == "outliers" and "." not in self.name:
                hint = f": it needs strange images of your own, by --outliers, unless you mean {self.name}.noise"
            raise InputError(f"The figure '{self.name}' was not measured{hint}.")
        verdict = min(map(self._judged, figures[self.name]), key=lambda each: (each.met, each.value))
        wants_rejection = self.name == "rejected" and self.comparison[0] == ">"  # as of strange images, by --data
        fault = _untested(evaluation) or ("" if wants_rejection or verdict.reason else _useless(evaluation))
        return verdict._replace(met=False, reason=fault) if fault else verdict
