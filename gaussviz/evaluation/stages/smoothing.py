"""Randomised smoothing, on a part of the sample."""

from collections.abc import Iterator
from functools import partial

from gaussviz.attacks.defaults import sizes
from gaussviz.attacks.geometry import L2
from gaussviz.certificates.by_smoothing import ABSTAINS, Smoothing
from gaussviz.evaluation.context import Context
from gaussviz.evaluation.stages.base import Stage, Task
from gaussviz.evaluation.stages.bounds import median_of
from gaussviz.evaluation.tables import SHARES, Evaluations, Table, certified_cells, having, noted, share_cell
from gaussviz.formats import floored, size_text
from gaussviz.models.card import Record
from gaussviz.results import Share

_SMOOTHED_SHARE, _FEWEST_SMOOTHED = 0.2, 10  # of the number that is attacked, and images


class SmoothingResult(Record):
    """About the smoothed classifier. Each image's radius, in L2, holds with `probability`."""

    probability: float
    sigma: float
    samples: int
    correct_without_noise: Share  # the network itself, on the same images
    correct: Share
    abstained: Share
    median_radius: float  # of the correct ones
    certified: dict[str, Share]  # by radius


def _smoothing(context: Context, count: int) -> SmoothingResult:
    sample, smoothing = context.first(count), Smoothing(sigma=context.sigma)
    proof = smoothing.prove(context.prover, sample.images, L2.name, context.listener)
    correct = proof.label == sample.labels.cpu()
    assert proof.sigma
    return SmoothingResult(
        probability=proof.probability,
        sigma=proof.sigma,
        samples=smoothing.draws(context.model),
        correct_without_noise=Share.of(sample.log_confidences(sample.images).argmax(dim=1) == sample.labels),
        correct=Share.of(correct),
        abstained=Share.of(proof.label == ABSTAINS),
        median_radius=median_of(proof.radius[correct]),
        certified={size_text(eps): Share.of(correct & (proof.radius > eps)) for eps in sizes(context.model).radii},
    )


def smoothing_tasks(context: Context) -> Iterator[Task]:
    count, settings = context.count(_SMOOTHED_SHARE, _FEWEST_SMOOTHED), {"sigma": str(context.sigma or "default")}
    yield Task("", "Smoothing", partial(_smoothing, context, count), bool(context.test), count, settings=settings)


def smoothing_table(evaluations: Evaluations) -> Table:
    rows = []
    for start, name, result in having(evaluations, "smoothing"):
        labelled = evaluations[name].labelled
        cells = {
            "σ": f"{result.sigma:g}",
            "Probability": f"{result.probability:.1%}",
            "Accuracy without noise": share_cell(result.correct_without_noise) if labelled else None,
            "Smoothed accuracy" if labelled else "Same answer": share_cell(result.correct),
            "Abstains": share_cell(result.abstained),
            "Median radius": floored(result.median_radius),
        }
        rows.append(start | cells | certified_cells(result.certified))
    note = (
        "These L2 radii are about the smoothed classifier, which answers with the class that is most often the nearest "
        "under Gaussian noise of this σ. Each holds with the probability shown."
    )
    return Table.of("Randomised smoothing", noted(evaluations, note, SHARES), rows)


STAGE = Stage(smoothing_tasks, SmoothingResult, smoothing_table, by_default=False)
