"""Whether new images look unlike familiar ones of the same classes, and whether the mix of classes has changed."""

from typing import NamedTuple

import torch
from scipy.stats import chi2_contingency, hypergeom, rankdata
from torch import Tensor

from gaussviz.exploration.groups import NO_GROUP, new_kinds
from gaussviz.exploration.pool import LEVEL, Pool

_MANY_REJECTED, _TIMES_AS_MANY, _FEW = 1 / 3, 2, 20


def _mmd(pool: Pool) -> Tensor:
    """For a change in every image: the maximum mean discrepancy, with a Gaussian kernel of the median width."""
    squares, excess = torch.cdist(pool.points, pool.points).square_(), pool.marks - pool.chance[:, None]
    kernel = squares.div_(-squares[::7].median().clamp(min=1e-12)).exp_()
    return (excess * (kernel @ excess)).sum(dim=0)


def _strangeness(pool: Pool) -> Tensor:
    """For scattered outliers: the distances to the nearest class, by ranks of which the highest count most."""
    ranks = torch.from_numpy(rankdata(-pool.nearest_mean[0].numpy())).float()
    return -(ranks / len(ranks)).log() @ pool.marks


def _permutation_p_value(pool: Pool) -> float:
    """One permutation test of the most extreme of three statistics. The third is for a cluster of a new kind."""
    statistics = torch.stack([_mmd(pool), _strangeness(pool), pool.surprise.amax(dim=0)])
    ties = 1e-4 * statistics.abs().amax(dim=1)[:, None, None]  # equal sums may be rounded differently
    as_extreme = (statistics[:, None] >= statistics[:, :, None] - ties).sum(dim=2).amin(dim=0)
    return float((as_extreme <= as_extreme[0]).double().mean())


def _group_p_value(training: Tensor, labels: Tensor, held_out: Tensor, new: Tensor) -> float:
    """Fisher's test of whether new images fall into groups more often than held-out ones.

    The groups are found among both, against the training images, so it holds however well a network has learnt those.
    """
    grouped = new_kinds(Pool.of(training, labels, torch.cat([held_out, new]))) != NO_GROUP
    return float(hypergeom.cdf(int(grouped[: len(held_out)].sum()), len(grouped), int(grouped.sum()), len(held_out)))


class Comparison(NamedTuple):
    p_value: float
    kinds: Tensor  # (N,): each new image's group; there are none without drift


def compare_features(familiar: Tensor, labels: Tensor, fair: int, new: Tensor) -> Comparison:
    """Of `comparable` features. The first `fair` familiar images look as new ones would, and the rest may not."""
    pool = Pool.of(familiar[:fair], labels[:fair], new)
    p_value = _permutation_p_value(pool)
    if fair < len(labels):
        by_groups = _group_p_value(familiar[fair:], labels[fair:], familiar[:fair], new)
        p_value, pool = min(1, 2 * p_value, 2 * by_groups), Pool.of(familiar, labels, new)
    return Comparison(p_value, new_kinds(pool) if p_value <= LEVEL else torch.full((len(new),), NO_GROUP))


def excess_rejections(usual: Tensor, now: Tensor) -> float | None:
    """Fisher's p-value where far more of the new images (N,) are rejected than of the familiar ones (n,); else None.

    A changed mix of classes moves that share a little too, so a small rise counts for nothing.
    """
    share = float(now.double().mean())
    if share < _MANY_REJECTED or (len(usual) >= _FEW and share < _TIMES_AS_MANY * float(usual.double().mean())):
        return None
    return float(hypergeom.cdf(int(usual.sum()), len(usual) + len(now), int(usual.sum() + now.sum()), len(usual)))


def mix_p_value(usual: Tensor, now: Tensor) -> float:
    """Pearson's test of two counts (c,) of answers. Classes too rare for it count as one."""
    if not usual.any() or len(usual) == 1:
        return 1.0
    table = torch.stack([usual, now]).double()
    rare = table.sum(dim=0) * table.sum(dim=1).min() / table.sum() < 5
    table = torch.cat([table[:, ~rare], table[:, rare].sum(dim=1, keepdim=True)], dim=1)
    return float(chi2_contingency(table[:, table.sum(dim=0) > 0].numpy()).pvalue)
