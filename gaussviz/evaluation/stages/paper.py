"""The paper's protocol: its four attacks beside the worst case, attacked outliers, and confident mistakes."""

from collections.abc import Iterator
from functools import partial

import torch
from torch import Tensor

from gaussviz.attacks import objectives
from gaussviz.attacks.attack_detector import attack_detector
from gaussviz.attacks.defaults import sizes
from gaussviz.attacks.geometry import BALLS, LINF, per_image
from gaussviz.attacks.outcomes import Outcome
from gaussviz.attacks.paper import PAPER_ATTACKS, PAPER_EPS, paper_attack
from gaussviz.attacks.pgd import best_iterate
from gaussviz.data.split import Split
from gaussviz.evaluation.context import Context
from gaussviz.evaluation.results import AttackResult, OutlierResult, PaperResult
from gaussviz.evaluation.sample import Sample
from gaussviz.evaluation.stages.base import Task
from gaussviz.evaluation.stages.outliers import measure_outliers
from gaussviz.inference.features import images_of, score_images
from gaussviz.inference.outlier_sets import usual_outlier_sets
from gaussviz.reporting.formats import size_text

GALLERY_SIZE, GALLERY_CONFIDENCE = 12, 0.7


def maximise_confidence(sample: Sample, attacked: Tensor, norm: str, eps: float) -> Tensor:
    """The worst case stops at the shore. Carry each fooled image on toward the centroid that accepted it."""
    log_confidences = sample.log_confidences(attacked)
    fooled = sample.outcomes(log_confidences) == Outcome.FOOLED
    inland = objectives.confidence(sample.model.head, log_confidences[fooled].argmax(dim=1))
    bolder = best_iterate(sample.model, sample.images[fooled], inland, BALLS[norm], eps, attacked[fooled])
    tried = attacked.index_put((fooled,), bolder)
    return torch.where(per_image(sample.outcomes(sample.log_confidences(tried)) == Outcome.FOOLED), tried, attacked)


def _worst_within(context: Context, norm: str | None) -> Tensor:
    """Smaller budgets go first, so that what they find counts here too."""
    norm, eps = (norm, PAPER_EPS) if norm else (LINF.name, 1.0)
    for smaller in (budget for budget in context.budgets[norm] if budget < eps <= PAPER_EPS):
        context.worst_case(norm, smaller)
    return maximise_confidence(context.sample, context.worst_case(norm, eps), norm, eps)


def _attacked_outliers(context: Context) -> OutlierResult:
    """Always one of the model's usual sets, whatever outliers the user has named."""
    model, eps = context.model, sizes(context.model).detector_budget
    first = next(filter(None, (images_of(model, key) for key in usual_outlier_sets(model.card).values())))
    images = attack_detector(model, first.images.take(slice(context.count())).images, eps)
    title, scored = f"{first.title}, attacked at L∞ {size_text(eps)}", score_images(model, images)
    return measure_outliers(context, title, scored, Split.of(images, scored.labels))


def _measure(context: Context) -> PaperResult:
    sample, found = context.sample, {}

    def scored(name: str, images: Tensor) -> AttackResult:
        title, norm, *_ = PAPER_ATTACKS[name]
        return sample.score(title, images, BALLS.get(norm or ""), PAPER_EPS)

    for number, (name, chosen) in enumerate(PAPER_ATTACKS.items()):
        context.listener.stage(f"The paper's {chosen.title}", number / len(PAPER_ATTACKS))
        found[name] = paper_attack(context.model, sample.images, sample.labels, name)
    context.found += found.values()
    context.listener.stage("The worst case beside the paper's attacks", 0)
    norms = dict.fromkeys(each.norm for each in PAPER_ATTACKS.values())
    worst = {norm: _worst_within(context, norm) for norm in norms}
    return PaperResult(
        protocol={name: scored(name, images) for name, images in found.items()},
        worst={name: scored(name, worst[chosen.norm]) for name, chosen in PAPER_ATTACKS.items()},
        attacked_outliers=_attacked_outliers(context),
        gallery=sample.examples(worst[LINF.name], GALLERY_SIZE, LINF, PAPER_EPS, GALLERY_CONFIDENCE),
    )


def tasks(context: Context) -> Iterator[Task]:
    yield Task("", "The paper's protocol", partial(_measure, context), bool(context.test), context.count(), True)
