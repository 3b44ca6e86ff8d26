"""The worst case: for each image, the most harmful result of several searches."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor, nn

from gaussviz.attacks.base import check_classes, check_eps
from gaussviz.attacks.defaults import DIGITS, sizes
from gaussviz.attacks.geometry import BALLS
from gaussviz.attacks.search import Search
from gaussviz.errors import check_choice
from gaussviz.models.classifier import Classifier
from gaussviz.models.module_wrapper import as_classifier


@torch.no_grad()
def worst_cases(
    model: Classifier,
    images: Tensor,
    labels: Tensor,
    norm: str,
    budgets: Sequence[float],
    known: Sequence[Tensor] = (),
    *,
    thorough: bool = False,
) -> Iterator[Tensor]:
    """`worst_case` for each budget from the smallest up. An image broken within one stays broken in the next.

    `known` holds other attacks' versions of the images, so that the result is never milder than theirs.
    """
    ball = BALLS[check_choice("norm", norm, list(BALLS))]
    model.check(images)
    labels = check_classes(model, labels, len(images), "labels")
    budgets = sorted(check_eps(eps, ball, model.card.shape) for eps in budgets)
    originals = images.detach().to(model.normalise.mean)
    size = 2 * model.batch  # the last rounds have few runs, and would leave a batch mostly empty
    batches = [slice(first, first + size) for first in range(0, len(images), size)]
    searches = [Search(model, originals[batch], labels[batch], ball) for batch in batches]
    for eps in budgets:
        for batch, search in zip(batches, searches, strict=True):
            for found in known:
                search.adopt(found[batch].to(originals), eps)
            if eps > 0:
                search.widen_to(eps, thorough)
        yield torch.cat([originals[:0], *(search.images for search in searches)]).to(images.device)


def needs_thorough_search(model: Classifier) -> bool:
    """Where the way is so rugged that the quick search misses images that AutoAttack fools.

    That is with more than two classes squeezed into a plane, and with fitted islands on small grey images.
    """
    return model.card.architecture.dim <= 2 < len(model.classes) or (model.head.fitted and sizes(model) is DIGITS)


def worst_case(
    model: nn.Module,
    images: Tensor,
    labels: Tensor,
    norm: str = "linf",
    eps: float = 0.1,
    *,
    thorough: bool | None = None,
) -> Tensor:
    """The most harmful images found within the budget: fooled if possible, else rejected, else nearest to fooled.

    model: a gaussviz model, or any nn.Module that takes images in [0, 1] and returns logits.
    norm: "linf" or "l2". labels: each image's true class, or −1 for an image that belongs to none.
    thorough: search again from random starts until that finds little more. It is several times
        slower, and the default only where the quick search misses much: at d = 2, and for adopted digit networks.
    """
    classifier = as_classifier(model, images)
    thorough = needs_thorough_search(classifier) if thorough is None else thorough
    return next(worst_cases(classifier, images, labels, norm, [eps], thorough=thorough))
