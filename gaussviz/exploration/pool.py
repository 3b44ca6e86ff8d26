"""Familiar and new images' features together, and a tree of clusters that was built without knowing which are which.

If the new images are familiar too, dealing the mark "new" out afresh within each class changes nothing but luck. That
gives permutation tests for a batch of any size, which a changed mix of classes does not set off.
"""

from dataclasses import dataclass
from functools import cached_property

import torch
import torch.nn.functional as F
from scipy.cluster.hierarchy import linkage, to_tree
from scipy.spatial.distance import squareform
from torch import Tensor

LEVEL = 0.01  # every batch meets the same familiar images, so a test at 5% would exceed that for many a model
NEIGHBOURS = 10
SMALLEST_GROUP = 6
_DEALS = 999
_FEWEST_IN_CLASS = 5
_FEW_DIMENSIONS, _DIRECTIONS = 16, 40


def comparable(features: Tensor) -> Tensor:
    """(N, d) at length 1, unless they are so few that their length is much of what they say."""
    return features.float() if features.shape[1] < _FEW_DIMENSIONS else F.normalize(features.float(), dim=1)


def can_tell_mix(labels: Tensor) -> bool:
    """Whether familiar images with these labels show what each class looks like."""
    return int(labels.unique(return_counts=True)[1].median()) >= _FEWEST_IN_CLASS


@dataclass(frozen=True)
class Pool:
    points: Tensor  # (N, d): the familiar images, and then the new
    labels: Tensor  # (n,), of the familiar ones

    @classmethod
    def of(cls, familiar: Tensor, labels: Tensor, new: Tensor) -> "Pool":
        classes = labels.unique(return_inverse=True)[1] if can_tell_mix(labels) else torch.zeros_like(labels)
        return cls(torch.cat([familiar, new]), classes)

    @cached_property
    def is_new(self) -> Tensor:
        return torch.arange(len(self.points)) >= len(self.labels)

    @cached_property
    def nearest_mean(self) -> tuple[Tensor, Tensor]:
        """Each (N,): the distance to the nearest class's mean, and that class. No image counts towards its own mean."""
        members = F.one_hot(self.labels).float()
        counts, rows = members.sum(dim=0), torch.arange(len(self.labels))
        distances = torch.cdist(self.points, members.T @ self.points[rows] / counts[:, None])
        own = counts[self.labels]
        distances[rows, self.labels] = torch.where(own > 1, distances[rows, self.labels] * own / (own - 1), torch.inf)
        nearest = distances.min(dim=1)
        return nearest.values.nan_to_num(posinf=0), nearest.indices

    @property
    def strata(self) -> Tensor:
        return self.nearest_mean[1]

    @cached_property
    def compact(self) -> Tensor:
        """(N, k): the main directions of the features' square roots, half whitened. Like images lie closer in those."""
        if min(self.points.shape) <= _DIRECTIONS:
            return self.points
        roots = F.normalize(self.points.sign() * self.points.abs().sqrt(), dim=1)
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            directions, sizes, _ = torch.pca_lowrank(roots, _DIRECTIONS, niter=4)
        return F.normalize(directions * sizes.sqrt(), dim=1)

    @cached_property
    def neighbours(self) -> Tensor:
        """(N, k), each image itself among them."""
        distances = torch.cdist(self.compact, self.compact).fill_diagonal_(-1)
        return distances.topk(min(NEIGHBOURS, len(self.points)), largest=False).indices

    @cached_property
    def chance(self) -> Tensor:
        """(N,): the share of new images in each one's class."""
        return (self.strata.bincount(self.is_new.float()) / self.strata.bincount().clamp(min=1))[self.strata]

    @cached_property
    def marks(self) -> Tensor:
        """(N, 1 + deals), 1 for new: as they are, and then shuffled within each class."""
        rng, marks = torch.Generator().manual_seed(0), self.is_new.float()[:, None].repeat(1, 1 + _DEALS)
        for stratum in self.strata.unique():
            rows = (self.strata == stratum).nonzero()[:, 0]
            marks[rows, 1:] = marks[rows, 0][torch.rand(_DEALS, len(rows), generator=rng).argsort(dim=1)].T
        return marks

    @cached_property
    def clusters(self) -> tuple[Tensor, Tensor]:
        """Ward's tree: an order of the images (N,), and each cluster's start and end in it (M, 2).

        Each image is first moved to the mean of its neighbours, which keeps what they share.
        """
        smooth = F.embedding_bag(self.neighbours, self.compact, mode="mean")
        tree = to_tree(linkage(squareform(torch.cdist(smooth, smooth).numpy(), checks=False), "ward"))
        spans, waiting = [(0, tree.count)], [(tree, 0)]
        while waiting:
            node, start = waiting.pop()
            for child, first in ((node.left, start), (node.right, start + node.left.count)):
                if child.count >= SMALLEST_GROUP:
                    spans.append((first, first + child.count))
                    waiting.append((child, first))
        return torch.tensor(tree.pre_order()), torch.tensor(spans)

    def in_clusters(self, values: Tensor) -> Tensor:
        """(N, k) → (M, k), the sum over each cluster."""
        order, spans = self.clusters
        sums = F.pad(values[order].cumsum(dim=0), (0, 0, 1, 0))
        return sums[spans[:, 1]] - sums[spans[:, 0]]

    @cached_property
    def surprise(self) -> Tensor:
        """(M, 1 + deals): the log-likelihood ratio for each cluster's excess of new images, a scan statistic."""
        new, expected = self.in_clusters(self.marks), self.in_clusters(self.chance[:, None])
        size, whole = self.clusters[1].diff(dim=1).float(), len(self.points)

        def divergence(count: Tensor, mean: Tensor, total: Tensor) -> Tensor:
            sides = ((count, mean), (total - count, total - mean))
            return sum((seen.xlogy(seen / usual.clamp(min=1e-3)) for seen, usual in sides), torch.zeros(1))

        rest = divergence(new[:1] - new, expected[:1] - expected, whole - size)
        return (divergence(new, expected, size) + rest) * (new > expected + 1e-2)
