"""A smoothed classifier's verdict: PREDICT of Cohen et al. (2019), as a sequential binomial test.

At each of a few fixed counts of noisy copies, the commonest vote is tested against the runner-up. The tests' one-sided
levels add up to ERROR. If some answer has a true majority, as it has everywhere within a certified radius, another one
can pass a test only where the votes against the true answer do, so that happens with a chance of at most ERROR.
Without a majority the chance is at most twice that.
"""

import math
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

VERSION = "vote 2"  # raise it when the same copies would give another verdict
SEA = -2  # the vote of a copy that no class accepts
ERROR = 0.0005
# By the number of copies. The first test gets half of the error, which is just enough for twelve that all agree.
LEVELS = {12: ERROR / 2, 24: ERROR / 6, 48: ERROR / 6, 96: ERROR / 6}
FEWEST = min(LEVELS)
_HOPELESS = 0.6  # of the two leading answers' votes: a winner with fewer would hardly pass a later test


def p_value(winner: int, runner_up: int) -> float:
    """The chance of such a lead, or a larger one, between two answers that are equally likely."""
    total = winner + runner_up
    return sum(math.comb(total, count) for count in range(winner, total + 1)) / 2**total


class Election(NamedTuple):
    features: Tensor  # (d,), of the copy that stands for the image
    decided: bool
    copies: int


def elect(first: Tensor, draw: Callable[[int], Tensor], judge: Callable[[Tensor], tuple[Tensor, Tensor]]) -> Election:
    """Of the winning copies, the one whose confidence is nearest to the median of all stands for the image.

    first: the features of the first few copies. draw: those of so many more. judge: their votes, and log-confidences.
    """
    features = first
    for count, level in LEVELS.items():
        features = torch.cat([features, draw(count - len(features))])
        votes, log_confidences = (part.cpu() for part in judge(features))
        winner, runner_up, *_ = sorted([0, *Counter(votes.tolist()).values()], reverse=True)
        decided = p_value(winner, runner_up) <= level
        if decided or (count > FEWEST and winner < _HOPELESS * (winner + runner_up)):
            break
    tops, nearest = log_confidences.max(dim=1)
    ballots = votes if decided else nearest
    from_middle = (tops.argsort(stable=True).argsort() - (count - 1) / 2).abs()
    chosen = int(from_middle.masked_fill(ballots != ballots.mode().values, torch.inf).argmin())
    return Election(features[chosen], decided, count)
