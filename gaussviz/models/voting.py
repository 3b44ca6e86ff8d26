"""A hardened model's verdict: noisy copies of an image vote, and a typical one of the winners stands for it."""

from collections.abc import Callable

import torch
from torch import Tensor

SEA = -2  # the vote of a copy that no class accepts
_ROUND, _MOST_COPIES = 5, 30
_LEAD = 5  # over all other votes, which ends the count; an answer that 80% of copies give then loses 1 time in 1,000


def votes_of(log_confidences: Tensor, at_sea: Tensor) -> Tensor:
    """(N,): each copy's class, or SEA."""
    return log_confidences.argmax(dim=1).masked_fill(at_sea, SEA)


def elected(draw: Callable[[int], Tensor], judge: Callable[[Tensor], tuple[Tensor, Tensor]]) -> Tensor:
    """(d,): the features of the winning copy whose confidence is nearest to the median of all.

    Their gradient is that of the mean of the first copies, as one copy's alone would lead an attack astray.
    draw: the features of so many more copies. judge: their votes, and their top log-confidences.
    """
    first = draw(_ROUND)
    with torch.no_grad():
        features = first.detach()
        while True:
            votes, tops = (part.cpu() for part in judge(features))
            winners = votes == votes.mode().values
            if 2 * winners.sum() - len(votes) >= _LEAD or len(votes) >= _MOST_COPIES:
                break
            features = torch.cat([features, draw(_ROUND)])
        from_middle = (tops.argsort(stable=True).argsort() - (len(votes) - 1) / 2).abs()
        chosen = features[int(from_middle.masked_fill(~winners, torch.inf).argmin())]
    mean = first.mean(dim=0)
    return chosen + (mean - mean.detach())
