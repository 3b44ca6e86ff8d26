"""How an image ends. This is judged outside the attacks, from the log-confidences alone."""

from enum import IntEnum

import torch
from torch import Tensor

from gaussviz.data.images import NO_CLASS
from gaussviz.models.classifier import Classifier

SPARE = 1e-3  # float32 scores vary with the batch, so a search stops only at a success with this much to spare


class Outcome(IntEnum):
    """The first three rise in harm."""

    HELD = 0  # accepted by its own class
    REJECTED = 1  # out at sea
    FOOLED = 2  # accepted by a wrong class
    WRONG = 3  # nearest to a wrong class before any attack, and so counted apart


def outcomes(model: Classifier, log_confidences: Tensor, labels: Tensor, clean: Tensor | None = None) -> Tensor:
    """An Outcome for each row of `log_confidences` (..., N, c). Given the `clean` ones, WRONG is marked too."""
    right = log_confidences.argmax(dim=-1) == labels
    ends = torch.where(right, Outcome.HELD, Outcome.FOOLED)
    ends = ends.masked_fill(model.is_outlier(log_confidences), Outcome.REJECTED)
    if clean is None:
        return ends
    return ends.masked_fill((clean.argmax(dim=-1) != labels) & (labels != NO_CLASS), Outcome.WRONG)


def progress(model: Classifier, log_confidences: Tensor, labels: Tensor, targets: Tensor | int | None) -> Tensor:
    """(N,): how far a pull has got. That is the Outcome, but with `targets` it is HELD until they accept the image."""
    if targets is None:
        return outcomes(model, log_confidences, labels)
    arrived = outcomes(model, log_confidences, torch.as_tensor(targets, device=log_confidences.device)) == Outcome.HELD
    return torch.where(arrived, Outcome.FOOLED, Outcome.HELD)


def tally(ends: Tensor) -> dict[str, int]:
    return {outcome.name.lower(): int((ends == outcome).sum()) for outcome in Outcome}
