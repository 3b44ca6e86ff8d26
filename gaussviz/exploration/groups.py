"""Groups of like images among new ones: those of a new kind, and bursts of near copies. A group is numbered from 0."""

import torch
import torch.nn.functional as F
from scipy.sparse.csgraph import connected_components
from torch import Tensor

from gaussviz.exploration.pool import SMALLEST_GROUP, Pool

NO_GROUP = -1
_BY_LUCK = 0.95  # the quantile of the most surprising cluster's surprise in a shuffled pool
_EXCESS = 3  # times as many new images as its familiar ones account for
_JOINING = 3  # of an image's neighbours
_ROUNDS = 4
_SLACK = 1.1  # times its distance to the nearest class, within which it must be of its group
_VOTERS = 5


def _components(linked: Tensor) -> Tensor:
    return torch.from_numpy(connected_components(linked.numpy(), directed=False)[1]).long()


def _large(components: Tensor) -> Tensor:
    """Numbered afresh, without the small ones."""
    large = components.bincount() >= SMALLEST_GROUP
    return torch.where(large, large.cumsum(dim=0) - 1, NO_GROUP)[components]


def _crowded(pool: Pool) -> Tensor:
    """(N,): the new images in clusters that hold far too many, even for the mix of classes that they have."""
    classes, (order, spans) = int(pool.labels.max()) + 1, pool.clusters
    stands_for = pool.strata[pool.is_new].bincount(minlength=classes) / pool.labels.bincount()
    usual = F.pad(stands_for[pool.labels], (0, int(pool.is_new.sum())))
    new, accounted = pool.in_clusters(torch.stack([pool.is_new.float(), usual], dim=1)).T
    surprise = pool.surprise[:, 0] * (new >= _EXCESS * accounted)
    by_luck, taken = pool.surprise[:, 1:].amax(dim=0).quantile(_BY_LUCK), torch.zeros_like(pool.is_new)
    for start, end in spans[surprise.argsort(descending=True)[: int((surprise > by_luck).sum())]].tolist():
        if not taken[order[start:end]].any():
            taken[order[start:end]] = True
    return taken & pool.is_new


def _linked_groups(pool: Pool, members: Tensor) -> Tensor:
    """(N,): chains of `members` that are each among the other's neighbours."""
    near = members.new_zeros(len(members), len(members)).scatter_(1, pool.neighbours, True) & members
    return _large(_components(near & near.T))


def _grown(pool: Pool, groups: Tensor) -> Tensor:
    """Each new image joins the group that has most of its neighbours, unless it is much more like a known class."""
    if (groups == NO_GROUP).all():
        return groups
    members = F.one_hot(groups + 1)[:, 1:].float()
    votes, chosen = members[pool.neighbours[:, 1:]].sum(dim=1).max(dim=1)
    means = members.T @ pool.points / members.sum(dim=0).clamp(min=1)[:, None]
    alike = (pool.points - means[chosen]).norm(dim=1) < _SLACK * pool.nearest_mean[0]
    return torch.where((votes >= _JOINING) & alike & pool.is_new, chosen, NO_GROUP)


def new_kinds(pool: Pool) -> Tensor:
    """Each new image's group. Like images of a new kind give it away: their neighbours are each other."""
    groups = _linked_groups(pool, _crowded(pool))
    for _ in range(_ROUNDS):
        groups = _grown(pool, groups)
    groups = _linked_groups(pool, groups != NO_GROUP)  # two parts of one kind may have grown together
    return _grown(pool, _grown(pool, groups))[pool.is_new]


def bursts(families: Tensor) -> Tensor:
    """(N,): each image's group, where it has enough near copies."""
    return _large(families)


def extended(sample: Tensor, groups: Tensor, points: Tensor) -> Tensor:
    """(N,): the group of most of each point's neighbours in a `sample` whose `groups` are known."""
    nearest = torch.cdist(points, sample).topk(min(_VOTERS, len(sample)), largest=False).indices
    return groups[nearest].mode(dim=1).values
