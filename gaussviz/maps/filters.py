"""Narrowing a map, or a confusion matrix, down to some of the test images."""

from collections.abc import Sequence

import torch
from torch import Tensor

from gaussviz.inference.features import ScoredFeatures


def matching(
    scored: ScoredFeatures,
    *,
    wrong: bool = False,
    rejected: bool = False,
    labels: Sequence[int] = (),
    predicted: int | None = None,
) -> Tensor:
    """The indices of the images that meet every condition given.

    An image is `wrong` if its nearest class is not its label, whether or not that class accepts it.
    """
    kept = torch.ones(len(scored), dtype=torch.bool)
    if wrong:
        kept &= scored.predicted != scored.labels
    if rejected:
        kept &= scored.outlier
    if labels:
        kept &= torch.isin(scored.labels, torch.tensor(labels))
    if predicted is not None:
        kept &= scored.predicted == predicted
    return kept.nonzero()[:, 0]


def share(scored: ScoredFeatures, *, wrong: bool = False, rejected: bool = False) -> float:
    return len(matching(scored, wrong=wrong, rejected=rejected)) / len(scored)


def _mistakes(confusions: Tensor) -> Tensor:
    return confusions.clone().fill_diagonal_(0)


def commonest_mistake(confusions: Tensor) -> tuple[int, int]:
    """The label and prediction of the fullest cell of (c, c) off the diagonal or, if those are all empty, on it."""
    counts = _mistakes(confusions) if _mistakes(confusions).any() else confusions
    return divmod(int(counts.argmax()), len(counts))


def most_confused_classes(confusions: Tensor, count: int, chosen: Sequence[int] = ()) -> list[int]:
    """At most `count` classes, in order: the `chosen`, and both classes of each of the commonest mistakes."""
    mistakes = _mistakes(confusions).flatten()
    cells = mistakes.argsort(descending=True, stable=True)[: min(int(mistakes.count_nonzero()), count**2)]
    ranked = [*chosen, *(k for cell in cells.tolist() for k in divmod(cell, len(confusions))), *range(len(confusions))]
    return sorted(list(dict.fromkeys(ranked))[:count])
