"""The best deterministic proof for each image, which takes its time."""

from collections.abc import Iterator
from functools import partial

import torch
from torch import Tensor

from gaussviz.attacks.defaults import sizes
from gaussviz.attacks.geometry import BALLS, L2
from gaussviz.certificates.registry import CERTIFIERS, best_proof, is_certified
from gaussviz.evaluation.context import Context
from gaussviz.evaluation.stages.base import Figures, Stage, Task
from gaussviz.evaluation.tables import SHARES, Cell, Evaluations, Row, Table, having, noted, share_cell
from gaussviz.formats import floored, size_text
from gaussviz.models.card import Record
from gaussviz.results import Evaluation, Share

_SEARCHED = 20  # images


class BoundsResult(Record):
    """The best that any deterministic proof gives in one norm."""

    images: int  # whose radius was searched for
    median_radius: float  # of those that are classified correctly
    certified: dict[str, Share]  # by radius: images that are correct and proven to stay so
    certified_held: dict[str, Share] = {}  # and that are accepted too


def median_of(radii: Tensor) -> float:
    return float(radii.median()) if len(radii) else 0.0


def _bounds(context: Context, norm: str) -> BoundsResult:
    """A radius takes a search, so few images get one. A budget that most of those meet is tried on the whole sample."""
    count = min(_SEARCHED, context.count())
    few, proofs, usual = context.first(count), [], sizes(context.model)
    for number, image in enumerate(few.images):
        context.listener.stage(f"Bounds in {BALLS[norm].symbol}", number / count)
        proofs.append(best_proof(context.prover, image, norm))
    correct = torch.cat([proof.label for proof in proofs]) == few.labels.cpu()
    radii, certified = torch.cat([proof.radius for proof in proofs]), {}
    accepted, held = ~context.scored(context.data).outlier[context.sample.rows], {}
    for eps in usual.radii if norm == L2.name else usual.few_budgets[norm]:
        proven = correct & (radii > eps)
        if 2 * proven.sum() > count and context.count() > count:
            images, labels = context.sample.images[count:], context.sample.labels[count:]
            proven = torch.cat([proven, is_certified(context.prover, images, labels, norm, eps)])
        certified[size_text(eps)] = Share.of(proven)
        held[size_text(eps)] = Share.of(proven & accepted[: len(proven)])
    return BoundsResult(images=count, median_radius=median_of(radii[correct]), certified=certified, certified_held=held)


def bounds_tasks(context: Context) -> Iterator[Task]:
    settings = {"certifiers": " ".join(name for name, kind in CERTIFIERS.items() if kind.deterministic)}
    for norm, ball in BALLS.items():
        compute = partial(_bounds, context, norm)
        yield Task(norm, f"Bounds in {ball.symbol}", compute, bool(context.test), context.count(), settings=settings)


def _bounds_cells(result: BoundsResult) -> Iterator[Row]:
    median = Cell(floored(result.median_radius), f"of {result.images:,}")
    for radius, share in result.certified.items():
        yield {
            "Median radius": median,
            "Budget": radius,
            "Certified": share_cell(share, proven=True),
            "Also accepted": share_cell(result.certified_held.get(radius), proven=True),
        }


def bounds_table(evaluations: Evaluations) -> Table:
    rows = (
        {**start, "Norm": BALLS[norm].symbol, **cells}
        for start, _, results in having(evaluations, "bounds")
        for norm, result in results.items()
        for cells in _bounds_cells(result)
    )
    note = (
        "The better of the Lipschitz bound and linear bounds for each image. Certified means correct and proven to "
        "stay so. A budget that most of the first few images meet is tried on all the attacked ones."
    )
    return Table.of("The best proof for each image", noted(evaluations, note, SHARES), rows)


def _figures(results: dict[str, BoundsResult], _: Evaluation) -> Figures:
    for norm, bounds in results.items():
        yield from ((f"bounds.{norm}.{radius}", share) for radius, share in bounds.certified_held.items())


STAGE = Stage(
    bounds_tasks,
    BoundsResult,
    bounds_table,
    in_parts=True,
    by_default=False,
    gate_needs=("certified_held",),
    figures=_figures,
    shares=("bounds",),
)
