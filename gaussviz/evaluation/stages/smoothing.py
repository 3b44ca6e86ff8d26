"""Randomised smoothing, on a part of the sample."""

from collections.abc import Iterator
from functools import partial

from gaussviz.attacks.defaults import sizes
from gaussviz.attacks.geometry import L2
from gaussviz.certificates.by_smoothing import ABSTAINS, Smoothing
from gaussviz.evaluation.context import Context
from gaussviz.evaluation.stages.base import Stage, Task
from gaussviz.evaluation.stages.bounds import median_of
from gaussviz.evaluation.tables import SHARES, Evaluations, Finding, Table, certified_cells, having, noted, share_cell
from gaussviz.formats import floored, size_text
from gaussviz.models.card import Record
from gaussviz.results import Evaluation, Share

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
    built_for: float | None = None  # a hardened model's radius. Its correct images are also accepted


def _smoothing(context: Context, count: int) -> SmoothingResult:
    sample, smoothing = context.first(count), Smoothing(sigma=context.sigma)
    proof = smoothing.prove(context.prover, sample.images, L2.name, context.listener)
    correct, radii = (proof.label == sample.labels.cpu()) & (proof.radius > 0), sizes(context.model).radii
    if hardening := context.model.card.architecture.hardening:
        radii = (hardening.radius / 2, hardening.radius)
    assert proof.sigma
    return SmoothingResult(
        probability=proof.probability,
        sigma=proof.sigma,
        samples=smoothing.draws(context.model),
        correct_without_noise=Share.of(sample.log_confidences(sample.images).argmax(dim=1) == sample.labels),
        correct=Share.of(correct),
        abstained=Share.of(proof.label == ABSTAINS),
        median_radius=median_of(proof.radius[correct]),
        certified={size_text(eps): Share.of(correct & (proof.radius > eps)) for eps in radii},
        built_for=hardening.radius if hardening else None,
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
        "under Gaussian noise of this σ. A hardened model is such a classifier itself, and only the images that it "
        "accepts count. Each radius holds with the probability shown."
    )
    return Table.of("Randomised smoothing", noted(evaluations, note, SHARES), rows)


def hardened_finding(evaluation: Evaluation) -> Finding | None:
    """The summary's line on proofs, for a model that is certified by its vote."""
    if (result := evaluation.smoothing) is None or result.built_for is None:
        return None
    share = result.certified[radius := size_text(result.built_for)]
    right = "right" if evaluation.labelled else "answered as before"
    sentence = (
        f"{share.count} of {share.total} test images are {right}, accepted, and proven to stay so within this L2 "
        f"radius, each with probability {result.probability:.1%}."
    )
    return Finding("Proof", f"radius {radius}", sentence)


STAGE = Stage(smoothing_tasks, SmoothingResult, smoothing_table, by_default=False)
