"""The proofs that take their time over each image: bounds, and randomised smoothing."""

from collections.abc import Iterator
from functools import partial

import torch
from torch import Tensor

from gaussviz.attacks.defaults import sizes
from gaussviz.attacks.geometry import BALLS, L2
from gaussviz.certificates.by_smoothing import ABSTAINS, Smoothing
from gaussviz.certificates.registry import CERTIFIERS, best_proof, is_certified
from gaussviz.evaluation.context import Context
from gaussviz.evaluation.results import BoundsResult, Share, SmoothingResult
from gaussviz.evaluation.stages.base import Task
from gaussviz.reporting.formats import size_text

_SEARCHED = 20  # images
_SMOOTHED_SHARE, _FEWEST_SMOOTHED = 0.2, 10  # of the number that is attacked, and images


def _median(radii: Tensor) -> float:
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
    for eps in usual.radii if norm == L2.name else usual.few_budgets[norm]:
        proven = correct & (radii > eps)
        if 2 * proven.sum() > count and context.count() > count:
            images, labels = context.sample.images[count:], context.sample.labels[count:]
            proven = torch.cat([proven, is_certified(context.prover, images, labels, norm, eps)])
        certified[size_text(eps)] = Share.of(proven)
    return BoundsResult(images=count, median_radius=_median(radii[correct]), certified=certified)


def bounds_tasks(context: Context) -> Iterator[Task]:
    settings = {"certifiers": " ".join(name for name, kind in CERTIFIERS.items() if kind.deterministic)}
    for norm, ball in BALLS.items():
        compute = partial(_bounds, context, norm)
        yield Task(norm, f"Bounds in {ball.symbol}", compute, bool(context.test), context.count(), settings=settings)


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
        median_radius=_median(proof.radius[correct]),
        certified={size_text(eps): Share.of(correct & (proof.radius > eps)) for eps in sizes(context.model).radii},
    )


def smoothing_tasks(context: Context) -> Iterator[Task]:
    count, settings = context.count(_SMOOTHED_SHARE, _FEWEST_SMOOTHED), {"sigma": str(context.sigma or "default")}
    yield Task("", "Smoothing", partial(_smoothing, context, count), bool(context.test), count, settings=settings)
