"""An evaluation as a gate: its figures by name, and requirements such as `accuracy>=0.9` on them."""

import operator
import re
from dataclasses import dataclass
from decimal import Decimal
from typing import NamedTuple

from gaussviz.errors import InputError, check_choice
from gaussviz.evaluation.stages import STAGES
from gaussviz.evaluation.stages.worst_case import budget_in
from gaussviz.results import Evaluation, Share

_COMPARISONS = {">=": operator.ge, "<=": operator.le, ">": operator.gt, "<": operator.lt}


def metrics(evaluation: Evaluation, name: str) -> dict[str, float]:
    """The figures of one stage that a requirement can name."""
    found = STAGES[name].figures(result) if (result := evaluation.stage(name)) else ()
    return {figure: value.share if isinstance(value, Share) else value for figure, value in found if value is not None}


class Verdict(NamedTuple):
    requirement: str
    value: float
    met: bool


@dataclass(frozen=True)
class Requirement:
    name: str
    comparison: str
    limit: float
    stage: str  # that measures it
    budget: tuple[str, float] | None  # the norm and ε of the worst case that it is about

    @classmethod
    def parse(cls, text: str) -> "Requirement":
        parts = re.fullmatch(r"\s*([^<>=\s]+)\s*([<>]=?)\s*(\d*\.?\d+(?:e-?\d+)?)\s*(%?)\s*", text)
        if parts is None:
            raise InputError(f"A requirement reads like 'accuracy>=0.9' or 'linf.2/255.held>=20%', not '{text}'.")
        name, comparison, number, percent = parts.groups()
        stages = {word: key for key, each in STAGES.items() for word in (*each.shares, *each.sizes)}
        first, limit = check_choice("figure", name.partition(".")[0], stages), Decimal(number) / (100 if percent else 1)
        if first in STAGES[stages[first]].shares and limit > 1:
            raise InputError(f"The figure '{name}' runs from 0 to 1, so its limit reads like 0.9 or 90%, not {number}.")
        return cls(STAGES[stages[first]].checked_name(name), comparison, float(limit), stages[first], budget_in(name))

    def check(self, evaluation: Evaluation) -> Verdict:
        """A figure that was not measured is an error, so that a gate never passes for want of one."""
        figures = metrics(evaluation, self.stage)
        if self.name not in figures:
            hint = f"; its stage gave {', '.join([*figures][:12])}" if figures else ""
            if self.stage == "accuracy" and not evaluation.labelled:
                hint = ": it needs images whose labels are not the model's own"
            raise InputError(f"The figure '{self.name}' was not measured{hint}.")
        value = figures[self.name]
        return Verdict(
            f"{self.name}{self.comparison}{self.limit:g}", value, _COMPARISONS[self.comparison](value, self.limit)
        )
