"""Evaluations as curves, the same in the app and the report."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gaussviz.detectors.risk_control import MissPoint, RiskPoint
from gaussviz.evaluation.stages.damage import DamageResult
from gaussviz.paper.protocol import PAPER_ATTACKS
from gaussviz.results import Evaluation, Tally


class Curve(NamedTuple):
    name: str
    x: list[float]
    y: list[float]  # shares, 0 to 1


def _outcome_curves(x: list[float], tallies: Sequence[Tally]) -> list[Curve]:
    names = ("held", "rejected", "fooled", "wrong")
    return [Curve(name, x, [getattr(tally, name).share for tally in tallies]) for name in names] if tallies else []


def sweep_curves(evaluation: Evaluation, norm: str) -> list[Curve]:
    """The worst case's share of each outcome against ε. None where no budget of this norm was measured."""
    runs = evaluation.sweep(norm)
    return _outcome_curves([run.eps or 0 for run in runs], runs)


def paper_sweep_curves(evaluation: Evaluation) -> list[Curve]:
    """The share that each of the paper's attacks fools, against ε."""
    return [
        Curve(attack.title, [run.eps or 0 for run in runs], [run.fooled.share for run in runs])
        for name, attack in PAPER_ATTACKS.items()
        if (runs := evaluation.paper_sweep_of(name))
    ]


def damage_curves(damage: DamageResult) -> list[Curve]:
    return _outcome_curves([*range(1, len(damage.severities) + 1)], damage.severities)


def certified_curves(evaluation: Evaluation) -> list[Curve]:
    """The share of the attacked images that stay correct, against L2 radius. The truth lies between the two curves."""
    if evaluation.certificates is None:
        return []
    measured = evaluation.certificates
    smallest = measured.smallest_attacks[: len(measured.radii) or None]
    found = [size for size in smallest if size]
    end = 1.25 * float(np.quantile(found, 0.95)) if found else 1.0
    if len(sweep := evaluation.sweep("l2")) > 2:  # so that models with the same budgets share an axis
        end = 7 / 6 * (sweep[-1].eps or 1)
    radii = np.linspace(0, end, 176)
    attacks = [np.inf if size is None else size for size in smallest]
    return [
        Curve(name, radii.tolist(), (np.array(sizes) > radii[:, None]).mean(axis=1).tolist())
        for name, sizes in (("certified", measured.radii[: len(smallest)] or [0]), ("under attack", attacks))
    ]


def risk_curves(points: Sequence[RiskPoint]) -> list[Curve]:
    """The error against the share accepted, between its bounds."""
    fields = {"error": "error", "upper bound": "high", "lower bound": "low"}
    accepted = [point.accepted for point in points]
    return [Curve(name, accepted, [getattr(point, field) for point in points]) for name, field in fields.items()]


def miss_curves(points: Sequence[MissPoint]) -> list[Curve]:
    """The misses against the false alarms, between their bounds."""
    alarms, *columns = map(list, zip(*points, strict=True))
    missed, low, high = columns
    return [Curve("missed", alarms, missed), Curve("upper bound", alarms, high), Curve("lower bound", alarms, low)]


def certified_axis(evaluation: Evaluation) -> str:
    """What `certified_curves` are a share of."""
    return "accuracy" if evaluation.labelled else "answers that stay"
