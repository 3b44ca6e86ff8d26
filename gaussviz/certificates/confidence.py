"""From votes to a radius: binomial bounds, and a stopping rule that pays for each look at the count."""

from dataclasses import dataclass

import torch
from torch import Tensor

from gaussviz.certificates.proof import SLACK

ALPHA = 0.001  # the chance that an image's statement is false
_MOST_LOOKS, _FEWEST_DRAWS = 5, 16
_GIVING_UP = 0.05  # the chance at one look of giving up on a radius that more draws would have proven


def lowest_share(count: Tensor, draws: int, alpha: float = ALPHA) -> Tensor:
    """The one-sided Clopper–Pearson bound: the true share is lower with a chance of at most `alpha`."""
    from scipy.special import betaincinv  # slow to import

    hits = count.double().numpy()
    return torch.as_tensor(betaincinv(hits, draws - hits + 1, alpha)).nan_to_num(0)


@dataclass(frozen=True)
class StoppingRule:
    """The count is looked at after fixed numbers of draws, and α is split evenly over those.

    All the looks' bounds then hold together, so one may stop at any look, for any reason, and keep the best so far.
    Radii are in units of σ.
    """

    looks: tuple[int, ...]
    wanted: float = float("inf")  # it stops once this is proven, or out of reach,
    fewest: int = 0  # but not before so many draws, unless there is plainly no majority
    alpha: float = ALPHA

    @classmethod
    def doubling(cls, most: int, wanted: float, fewest: int = 0, alpha: float = ALPHA) -> "StoppingRule":
        earlier = (most >> halvings for halvings in reversed(range(1, _MOST_LOOKS)))
        return cls((*(draws for draws in earlier if draws >= _FEWEST_DRAWS), most), wanted, fewest, alpha)

    def radius(self, hits: float, draws: int) -> float:
        """Φ⁻¹ of the least share that the answer can have (Cohen et al. 2019), or 0 where that is no majority."""
        share = lowest_share(torch.tensor(hits), draws, self.alpha / len(self.looks))
        return float(torch.special.ndtri(share).clamp(min=0)) * (1 - SLACK)

    def stops(self, hits: int, draws: int, proven: float) -> bool:
        most_share = 1 - float(lowest_share(torch.tensor(draws - hits), draws, _GIVING_UP))
        reach = self.radius(most_share * self.looks[-1], self.looks[-1])
        return reach == 0 or (draws >= self.fewest and (proven > self.wanted or reach <= self.wanted))
