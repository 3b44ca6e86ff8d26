"""Randomised smoothing, on a part of the sample."""

from collections.abc import Iterator
from functools import partial

from pydantic import computed_field

from gaussviz.attacks.defaults import sizes
from gaussviz.attacks.geometry import L2
from gaussviz.certificates.by_smoothing import ABSTAINS, Smoothing
from gaussviz.certificates.proof import Radius
from gaussviz.certificates.registry import smoothing_for
from gaussviz.evaluation.context import Context
from gaussviz.evaluation.stages.base import Stage, Task
from gaussviz.evaluation.tables import SHARES, Cell, Evaluations, Table, having, noted, share_cell
from gaussviz.formats import counted, floored, size_text
from gaussviz.models.card import Record
from gaussviz.models.smoothed import as_smoothed
from gaussviz.results import Share

_SMOOTHED_SHARE, _FEWEST_SMOOTHED = 0.2, 20  # of the number that is attacked, and images


class SmoothingResult(Record):
    """About the smoothed classifier. Each image's radius, in L2, holds with `probability`."""

    probability: float
    sigma: float
    samples: int
    correct_without_noise: Share  # the network itself, on the same images
    correct: Share
    abstained: Share
    median_radius: float  # in which a wrong answer, or none, has radius 0
    radii: list[float]
    certified: dict[str, Share]  # by radius
    built_for: float | None = None  # a hardened model's radius. Its correct images are also accepted

    @computed_field  # type: ignore[prop-decorator]
    @property
    def radius(self) -> Radius:
        about = {"norm": L2.name, "proof": Smoothing.name, "probability": self.probability}
        return Radius.model_validate(about | {"value": self.median_radius, "images": len(self.radii)})


def _smoothing(context: Context, count: int) -> SmoothingResult:
    sample, smoothing = context.first(count), smoothing_for(context.model, sigma=context.sigma)
    proof = smoothing.prove(context.prover, sample.images, L2.name, context.listener)
    radii = proof.radius * (proof.label == sample.labels.cpu())
    built_for = as_smoothed(context.model).hardening.radius if context.model.traits.smoothed else None
    budgets = (built_for / 2, built_for) if built_for else sizes(context.model).radii
    assert proof.sigma
    return SmoothingResult(
        probability=proof.probability,
        sigma=proof.sigma,
        samples=smoothing.draws(context.model),
        correct_without_noise=Share.of(sample.log_confidences(sample.images).argmax(dim=1) == sample.labels),
        correct=Share.of(radii > 0),
        abstained=Share.of(proof.label == ABSTAINS),
        median_radius=float(radii.median()),
        radii=radii.tolist(),
        certified={size_text(eps): Share.of(radii > eps) for eps in budgets},
        built_for=built_for,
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
            "Median certified radius": Cell(floored(result.median_radius), f"of {counted(len(result.radii))}"),
        }
        certified = {f"Certified at {size}": share_cell(share, proven=True) for size, share in result.certified.items()}
        rows.append(start | cells | certified)
    note = (
        "These L2 radii are about the smoothed classifier, which answers with the class that is most often the nearest "
        "under Gaussian noise of this σ. A hardened model is such a classifier itself, and only the images that it "
        "accepts count. Each radius holds with the probability shown."
    )
    return Table.of("Randomised smoothing", noted(evaluations, note, SHARES), rows)


STAGE = Stage(smoothing_tasks, SmoothingResult, smoothing_table, version=2, by_default=False)
