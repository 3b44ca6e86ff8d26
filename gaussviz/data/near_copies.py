"""Finding near copies without a network: video frames, bursts, and several exposures of one part.

An image's sketch is its band-passed grey picture, in which exposure is gone. Whitening the sketches then takes out what
all the images share, such as the outline of a part. Near copies are clusters of single linkage on the cosine distance.

Where images look alike without being copies, as digits do, a fixed distance would chain them together. Only a cluster
that is far tighter than its surroundings counts there.
"""

from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from gaussviz.data.images import Split

SIDE, LENGTH = 40, 512  # of the grey picture; and of a sketch, which holds the strongest of its cosine coefficients
_BLURS = (0.7, 3)  # the band lies between Gaussian blurs of these widths
_RIDGE, _RIDGE_IMAGES = 0.002, 1.25  # whitening spares directions with less of the variance, or of one image's share
_WHITENED_BY = 5000  # images
_NEIGHBOURS = 12
_NEAR, _VALLEY = 0.5, 0.65  # distances: of near copies, and of the gap that should follow them
_SAME, _SIMPLE, _ALONE = 0.002, 0.04, 0.66  # for copies anywhere; the most for simple images; with nothing round them
_CLEAR, _CHAIN, _CHAINED = (
    2.5,
    15,
    0.08,
)  # links for each one in the gap; clusters in a chain; and their share of images
_NEAR_SIGNS, _SIMPLE_SIGNS = 0.9, 0.12  # distances between the signs of near copies; and of simple images
_LOOK_ALIKE = 0.25  # the quantile of an image's distances that says how much it looks like the others
_SMALLEST = 8  # pixels a side, below which an image has no texture to go by
_FLAT = 0.1  # the share of a simple image, such as a digit, that is plain ground
_BLOCK, _ALL_PAIRS, _ROUNDS = 2048, 16_384, 3


@cache
def _band() -> tuple[Tensor, Tensor, Tensor]:
    """The cosine basis (SIDE, SIDE), the positions of the coefficients that are kept, and their gains."""
    steps = torch.arange(SIDE) * torch.pi / SIDE
    basis = F.normalize((steps[:, None] * (torch.arange(SIDE) + 0.5)).cos(), dim=1)
    fine, coarse = ((-(steps[:, None] ** 2 + steps**2) * blur**2 / 2).exp() for blur in _BLURS)
    kept = ((fine - coarse).flatten() * 1e6).round().argsort(descending=True, stable=True)[:LENGTH]
    return basis, kept, (fine - coarse).flatten()[kept]


class Sketches(NamedTuple):
    values: Tensor  # (N, LENGTH), each of length 1, or 0 for a blank image
    simple: bool  # most of the images lie on a plain ground

    def signs(self) -> Tensor:
        """(N, LENGTH / 8) bytes: a perceptual hash, from which the picture cannot be had again."""
        return torch.from_numpy(np.packbits((self.values > 0).numpy(), axis=1))


def sketches_of(images: Split) -> Sketches:
    (basis, kept, gains), order = _band(), images.rows.argsort()  # a mapped file is read quickest from its start
    values, flat = torch.zeros(len(images), LENGTH, dtype=torch.float16), torch.zeros(len(images))
    for rows in order.split(256) if len(images) and min(images.pixels.shape[2:]) >= _SMALLEST else ():
        grey = images.take(rows).images.mean(dim=1, keepdim=True).float()
        small = F.interpolate(grey, SIDE, mode="bilinear", antialias=True)
        band = (basis @ small[:, 0] @ basis.T).flatten(1)[:, kept] * gains
        values[rows] = (F.normalize(band, dim=1) * (band.norm(dim=1, keepdim=True) > 1e-3)).half()
        steps = small.diff(dim=2)[..., 1:].abs() + small.diff(dim=3)[:, :, 1:].abs()
        flat[rows] = (steps < 0.1 / 255).float().mean(dim=(1, 2, 3))
    return Sketches(values, bool(len(images) and flat.median() >= _FLAT))


def _whitened(values: Tensor) -> Tensor:
    sample = values[:: -(-len(values) // _WHITENED_BY)].float()
    ridge = max(_RIDGE * float(sample.var(dim=0, correction=0).sum()), _RIDGE_IMAGES / len(sample))
    whiten = torch.linalg.inv(torch.linalg.cholesky(sample.T @ sample / len(sample) + ridge * torch.eye(LENGTH))).T
    points = torch.empty_like(values)
    for part, whitened in zip(values.split(_BLOCK), points.split(_BLOCK), strict=True):
        whitened.copy_(F.normalize(part.float() @ whiten, dim=1))
    return points


def _blocks(points: Tensor) -> Iterator[Tensor]:
    """Rows to compare with each other. A large set is searched by file order, and by nearest landmark."""
    everything = torch.arange(len(points))
    if len(points) <= _ALL_PAIRS:
        yield everything
        return
    orders, rng = [everything], torch.Generator().manual_seed(0)
    for _ in range(_ROUNDS):
        landmarks = points[torch.randperm(len(points), generator=rng)[: 4 * len(points) // _BLOCK]].float()
        nearest = torch.cat([(part.float() @ landmarks.T).argmax(dim=1) for part in points.split(_BLOCK)])
        orders.append(nearest.argsort(stable=True))
    yield from (rows for order in orders for rows in order.split(_BLOCK // 2))


def _spanning_links(values: Tensor) -> Iterator[tuple[float, int, int]]:
    """Distances and pairs of rows, from the shortest: the minimum spanning forest of each row's nearest others."""
    from scipy.sparse import coo_matrix  # slow to import
    from scipy.sparse.csgraph import minimum_spanning_tree

    points, links = _whitened(values), []
    for rows in _blocks(points):
        among, count = points[rows].float(), min(_NEIGHBOURS + 1, len(rows))
        found = [(part @ among.T).topk(count) for part in among.split(max(1, _BLOCK**2 // len(rows)))]
        cosines, nearest = (torch.cat(parts).flatten() for parts in zip(*found, strict=True))
        ends = np.arange(len(rows)).repeat(count), nearest.numpy()
        forest = minimum_spanning_tree(
            coo_matrix(((1 - cosines).clamp(min=1e-6).numpy(), ends), 2 * (len(rows),))
        ).tocoo()
        ones, others = rows.numpy()[forest.row], rows.numpy()[forest.col]
        # Whitening takes out an image that most of a set repeats, and leaves only its noise.
        same = (1 - (values[ones].float() * values[others].float()).sum(dim=1) < _SAME).numpy()
        links.append((np.where(same, 0, forest.data), ones, others))
    distances, ones, others = map(np.concatenate, zip(*links, strict=True))
    order = distances.argsort(stable=True)
    return zip(map(float, distances[order]), map(int, ones[order]), map(int, others[order]), strict=True)


class _Tree(NamedTuple):
    """Single linkage. The first nodes are the images, and each later one is a merger of two earlier ones."""

    parents: list[int]  # −1 for none
    heights: list[float]
    leaves: int

    @classmethod
    def of(cls, values: Tensor) -> "_Tree":
        from scipy.cluster.hierarchy import DisjointSet  # slow to import

        count = len(values)
        tree, sets, node_of = cls([-1] * count, [0.0] * count, count), DisjointSet(range(count)), list(range(count))
        for height, one, other in _spanning_links(values):
            if sets.connected(one, other):
                continue
            tree.parents[node_of[sets[one]]] = tree.parents[node_of[sets[other]]] = len(tree.parents)
            sets.merge(one, other)
            node_of[sets[one]] = len(tree.parents)
            tree.parents.append(-1)
            tree.heights.append(height)
        return tree

    def largest(self, allowed: Tensor) -> Tensor:
        """(leaves,): the highest node above each image that is `allowed`, which is given for each node."""
        found = [node if yes else -1 for node, yes in enumerate(allowed.tolist())]
        for node, parent in reversed(list(enumerate(self.parents))):
            if parent >= 0 and found[parent] >= 0:
                found[node] = found[parent]
        return torch.tensor(found[: self.leaves])


def _clusters(tree: _Tree, simple: bool) -> Tensor:
    heights, parents = torch.tensor(tree.heights), torch.tensor(tree.parents)
    around = torch.where(parents >= 0, heights[parents], _ALONE)
    tight = tree.largest(heights <= (around**4).clamp(_SAME, _SIMPLE if simple else _NEAR))
    near = tree.largest(heights <= _NEAR)
    held = near[_first_rows(tight)].bincount(minlength=len(heights))[near]
    further, in_gap = len(tight.unique()) - len(near.unique()), int(((heights > _NEAR) & (heights < _VALLEY)).sum())
    stand_apart = further > _CLEAR * in_gap and (held > _CHAIN).float().mean() < _CHAINED
    return near if stand_apart and not simple else tight


def _first_rows(numbers: Tensor) -> Tensor:
    return torch.from_numpy(np.unique(numbers.numpy(), return_index=True)[1])


def near_copies(sketches: Sketches) -> Tensor:
    """(N,): a number that near copies share."""
    if (count := len(sketches.values)) < 2:
        return torch.arange(count)
    return _clusters(_Tree.of(sketches.values), sketches.simple)


def _corners(signs: Tensor) -> Tensor:
    return (2 * torch.from_numpy(np.unpackbits(signs.numpy(), axis=1)).float() - 1) / LENGTH**0.5


def resemble(sketches: Sketches, known: Tensor) -> Tensor:
    """(N,): whether each image is a near copy of one of those whose `signs` are known.

    Signs are too coarse to be whitened. Instead, the more an image looks like many of them, the nearer it must be.
    """
    if not len(sketches.values) or not len(known):
        return torch.zeros(len(sketches.values), dtype=torch.bool)
    sample, found = _corners(known[:: -(-len(known) // LENGTH)]), []
    for points in map(_corners, sketches.signs().split(_BLOCK)):
        cosines = torch.stack([(points @ _corners(part).T).amax(dim=1) for part in known.split(_BLOCK)])
        usual = (1 - points @ sample.T).quantile(_LOOK_ALIKE, dim=1)
        reach = (_NEAR_SIGNS * usual**12).clamp(max=_SIMPLE_SIGNS if sketches.simple else _VALLEY)
        found.append(1 - cosines.amax(dim=0) < reach)
    return torch.cat(found) & sketches.values.any(dim=1)
