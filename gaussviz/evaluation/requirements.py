"""An evaluation as a gate: its figures by name, and requirements such as `accuracy>=0.9` on them."""

import operator
import re
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from typing import NamedTuple

from gaussviz.attacks.geometry import BALLS
from gaussviz.attacks.registry import ATTACKS
from gaussviz.attacks.settings import parse_eps
from gaussviz.errors import InputError, check_choice
from gaussviz.evaluation.results import Evaluation, Share, Tally
from gaussviz.evaluation.stages.worst_case import budget_name

_COMPARISONS = {">=": operator.ge, "<=": operator.le, ">": operator.gt, "<": operator.lt}
_OUTCOMES = ("held", "rejected", "fooled")
_SIZES = ("median_radius", "median_smallest_attack")  # every other figure runs from 0 to 1
# The stage that measures a figure, by the first word of its name.
_STAGES = {
    **dict.fromkeys(("accuracy", "accuracy_if_accepted", "rejected", "calibration_error"), "accuracy"),
    **dict.fromkeys(("auroc", "outliers_rejected"), "outliers"),
    "damage": "damage",
    **dict.fromkeys(BALLS, "worst-case"),
    **dict.fromkeys((*_SIZES, "certified"), "certificates"),
    "bounds": "bounds",
}

Figures = Iterator[tuple[str, float | Share | None]]


def _tallied(prefix: str, tally: Tally) -> Figures:
    return ((f"{prefix}.{outcome}", getattr(tally, outcome)) for outcome in _OUTCOMES)


def _figures(evaluation: Evaluation) -> Figures:
    if clean := evaluation.accuracy:
        yield from (("accuracy", clean.correct), ("accuracy_if_accepted", clean.correct_if_accepted))
        yield from (("rejected", clean.rejected), ("calibration_error", clean.calibration_error))
    yield "auroc", min((result.auroc for result in evaluation.outliers.values()), default=None)
    yield "outliers_rejected", min((result.rejected.share for result in evaluation.outliers.values()), default=None)
    for key, result in evaluation.outliers.items():
        yield from ((f"auroc.{key}", result.auroc), (f"outliers_rejected.{key}", result.rejected))
    for name, damage in evaluation.damage.items():
        for severity, tally in enumerate(damage.severities, 1):
            yield from _tallied(f"damage.{name}.{severity}", tally)
    for budget, worst in evaluation.worst_case.items():
        yield from _tallied(budget, worst)
    if proofs := evaluation.certificates:
        yield from ((name, getattr(proofs, name)) for name in _SIZES)
        yield from ((f"certified.{radius}", share) for radius, share in proofs.certified.items())
    for norm, bounds in evaluation.bounds.items():
        yield from ((f"bounds.{norm}.{radius}", share) for radius, share in bounds.certified.items())


def metrics(evaluation: Evaluation) -> dict[str, float]:
    """Every figure that a requirement can name."""
    found = _figures(evaluation)
    return {name: value.share if isinstance(value, Share) else value for name, value in found if value is not None}


def _check_damage(rest: str) -> None:
    kinds = {name: attack.steps for name, attack in ATTACKS.items() if attack.ball is None}
    kind, _, rest = rest.partition(".")
    severity, _, outcome = rest.partition(".")
    check_choice("severity", severity, [str(step + 1) for step in range(kinds[check_choice("damage", kind, kinds)])])
    check_choice("outcome", outcome, _OUTCOMES)


class Verdict(NamedTuple):
    requirement: str
    value: float
    met: bool


@dataclass(frozen=True)
class Requirement:
    name: str
    comparison: str
    limit: float
    budget: tuple[str, float] | None  # the norm and ε of the worst case that it is about

    @classmethod
    def parse(cls, text: str) -> "Requirement":
        parts = re.fullmatch(r"\s*([^<>=\s]+)\s*([<>]=?)\s*(\d*\.?\d+(?:e-?\d+)?)\s*(%?)\s*", text)
        if parts is None:
            raise InputError(f"A requirement reads like 'accuracy>=0.9' or 'linf.2/255.held>=20%', not '{text}'.")
        name, comparison, number, percent = parts.groups()
        first, _, rest = name.partition(".")
        limit, budget = float(Decimal(number) / (100 if percent else 1)), None
        if check_choice("figure", first, _STAGES) not in _SIZES and limit > 1:
            raise InputError(f"The figure '{name}' runs from 0 to 1, so its limit reads like 0.9 or 90%, not {number}.")
        if first in BALLS:
            eps, _, outcome = rest.rpartition(".")
            check_choice("outcome", outcome, _OUTCOMES)
            budget = first, parse_eps(eps)
            name = f"{budget_name(*budget)}.{outcome}"
        elif first == "damage":
            _check_damage(rest)
        return cls(name, comparison, limit, budget)

    @property
    def stage(self) -> str:
        return _STAGES[self.name.partition(".")[0]]

    def check(self, evaluation: Evaluation) -> Verdict:
        """A figure that was not measured is an error, so that a gate never passes for want of one."""
        figures = metrics(evaluation)
        if self.name not in figures:
            akin = [name for name in figures if _STAGES[name.partition(".")[0]] == self.stage]
            hint = f"; its stage gave {', '.join(akin[:12])}" if akin else ""
            if self.stage == "accuracy" and not evaluation.labelled:
                hint = ": it needs images whose labels are not the model's own"
            raise InputError(f"The figure '{self.name}' was not measured{hint}.")
        value = figures[self.name]
        return Verdict(
            f"{self.name}{self.comparison}{self.limit:g}", value, _COMPARISONS[self.comparison](value, self.limit)
        )
