"""The best deterministic proof in each norm. Every table, curve and gate takes its certified radii from here."""

from collections.abc import Iterator
from functools import partial

import torch
from pydantic import computed_field
from torch import Tensor

from gaussviz.attacks.defaults import sizes
from gaussviz.attacks.geometry import BALLS, L2
from gaussviz.certificates.proof import Radius
from gaussviz.certificates.registry import CERTIFIERS, QUICKEST, Best, is_certified, quickest_is_best
from gaussviz.evaluation.context import Context
from gaussviz.evaluation.stages.base import Figures, Stage, Task
from gaussviz.evaluation.tables import SHARES, Evaluations, Row, Table, having, noted, radius_cell, share_cell
from gaussviz.formats import size_text
from gaussviz.models.card import Record
from gaussviz.results import Evaluation, Share

_SEARCHED = 20  # images
_ROUND_THE_MEDIAN = 25  # images on either side


class BoundsResult(Record):
    radius: Radius
    certified: dict[str, Share]  # by budget: images that are correct and proven to stay so
    certified_held: dict[str, Share]  # and that are accepted too
    radii: list[float]  # of the first attacked images; 0 for a wrong answer

    @computed_field  # type: ignore[prop-decorator]
    @property
    def median_radius(self) -> float:
        return self.radius.value

    @computed_field  # type: ignore[prop-decorator]
    @property
    def images(self) -> int:
        return self.radius.images


def _floored(radii: Tensor) -> Tensor:
    """To six decimals or, where that would leave nothing, to three digits."""
    unit = (10 ** (radii.log10().floor() - 2)).clamp(1e-300, 1e-6)
    return (radii / unit).floor() * unit


def _result(
    radii: Tensor, accepted: Tensor, proven: dict[float, Tensor], shown: Tensor, norm: str, proof: str
) -> BoundsResult:
    """`accepted` covers the images of `radii`, and any more on which a budget has been `proven`."""
    median = float((radii * accepted[: len(radii)]).median())
    return BoundsResult(
        radius=Radius(value=median, norm=norm, proof=proof, images=len(radii)),
        certified={size_text(eps): Share.of(flags) for eps, flags in proven.items()},
        certified_held={size_text(eps): Share.of(flags & accepted[: len(flags)]) for eps, flags in proven.items()},
        radii=_floored(shown).tolist(),
    )


def _by_lipschitz(context: Context) -> BoundsResult:
    """On all the test images. A proof runs in float64, which is slow, so float32 first tells where one can matter."""
    prover, labels, scored = context.prover, context.labels, context.scored(context.data)
    rough, budgets = (
        prover.prove(scored.features.to(next(prover.head.parameters()))).to("cpu"),
        sizes(context.model).radii,
    )
    radii = rough.radius * (rough.label == labels)
    wanted = (radii > min(budgets) / 2) | (not rough.proven)
    wanted[context.sample.rows], middle = True, len(radii) // 2
    wanted[(radii * ~scored.outlier).argsort()[max(0, middle - _ROUND_THE_MEDIAN) : middle + _ROUND_THE_MEDIAN]] = True
    exact = prover.lipschitz_proof(context.test_set.images.part(wanted))
    radii[wanted] = exact.radius * (exact.label == labels[wanted])
    proven = {eps: radii > eps for eps in budgets}
    return _result(radii, ~scored.outlier, proven, radii[context.sample.rows], L2.name, QUICKEST)


def _by_search(context: Context, norm: str) -> BoundsResult:
    """A radius takes a search, so few images get one. A budget that most of those meet is tried on the whole sample."""
    count, sample, usual = min(_SEARCHED, context.count()), context.sample, sizes(context.model)
    proof = Best().prove(context.prover, sample.images[:count], norm, context.listener)
    radii, proven = proof.radius * (proof.label == sample.labels[:count].cpu()), {}
    for eps in usual.radii if norm == L2.name else usual.few_budgets[norm]:
        proven[eps] = radii > eps
        if 2 * proven[eps].sum() > count and context.count() > count:
            rest = is_certified(context.prover, sample.images[count:], sample.labels[count:], norm, eps)
            proven[eps] = torch.cat([proven[eps], rest])
    return _result(radii, ~context.scored(context.data).outlier[sample.rows], proven, radii, norm, Best.name)


def _measure(context: Context, norm: str) -> BoundsResult:
    return _by_lipschitz(context) if norm == L2.name and quickest_is_best(context.prover) else _by_search(context, norm)


def tasks(context: Context) -> Iterator[Task]:
    """In the model's own norms, unless this stage was asked for by name."""
    settings = {"certifiers": " ".join(name for name, kind in CERTIFIERS.items() if kind.deterministic)}
    for norm in (BALLS if "bounds" in context.asked else context.model.card.norms) if context.prover.network else ():
        title, compute = f"Proofs in {BALLS[norm].symbol}", partial(_measure, context, norm)
        yield Task(norm, title, compute, bool(context.test), context.count(), settings=settings)


def _cells(result: BoundsResult) -> Iterator[Row]:
    for budget, share in result.certified.items():
        held = result.certified_held[budget]
        yield {
            "Norm": BALLS[result.radius.norm].symbol,
            "Median certified radius": radius_cell(result.radius),
            "Budget": budget,
            "Certified": share_cell(share, proven=True),
            "Also accepted": share_cell(held, proven=True),
        }


def bounds_table(evaluations: Evaluations) -> Table:
    rows = (
        {**start, **cells}
        for start, _, results in having(evaluations, "bounds")
        for result in results.values()
        for cells in _cells(result)
    )
    note = (
        "Certified images are correct, and proven to stay so within the budget. In the median, an image that is wrong "
        "or rejected has radius 0. The Lipschitz bound is quick, and takes all the test images. Where linear bounds "
        f"prove more, they take the first {_SEARCHED}, and a budget that most of those meet is tried on all the "
        "attacked ones."
    )
    title = "Certified accuracy" if all(each.labelled for each in evaluations.values()) else "Certified agreement"
    return Table.of(title, noted(evaluations, note, SHARES), rows)


def _figures(results: dict[str, BoundsResult], _: Evaluation) -> Figures:
    for norm, bounds in results.items():
        yield from ((f"bounds.{norm}.{radius}", share) for radius, share in bounds.certified_held.items())


STAGE = Stage(
    tasks, BoundsResult, bounds_table, in_parts=True, version=2, by_default=False, figures=_figures, shares=("bounds",)
)
