"""Where the islands lie: discs in the plane, with the classes that are confused side by side."""

import math

import numpy as np
import scipy
import torch
import torch.nn.functional as F
from torch import Tensor

CHANNEL = 0.8  # the least width of water between two shores, where a typical island's radius is 1
ASPECT = 1.6  # the chart's width over its height
_SPARE = 1.3  # sites for each island; those left empty are straits and lagoons
_ROOM = 8.8  # the area of land and water for one island
_NEIGHBOURS = 6
_GOLDEN_ANGLE = math.pi * (3 - math.sqrt(5))


def affinities(log_confidences: Tensor, labels: Tensor, prototypes: Tensor) -> np.ndarray:
    """(c, c), symmetric: how much two classes belong side by side.

    Mistakes count most, then second choices, and then the likeness of `prototypes` (c, d), which needs no images.
    """
    if (classes := len(prototypes)) == 1:
        return np.zeros((1, 1))
    rivals = log_confidences.scatter(1, labels[:, None], -math.inf).argmax(dim=1)
    votes = 0.05 + (log_confidences.argmax(dim=1) != labels)
    confused = torch.zeros(classes, classes).index_put_((labels, rivals), votes, accumulate=True)
    directions = F.normalize(prototypes - prototypes.mean(dim=0), dim=1).float()
    nearest = (directions @ directions.T).fill_diagonal_(-2).topk(min(_NEIGHBOURS, classes - 1)).indices
    alike = torch.zeros(classes, classes).scatter_(
        1, nearest, (0.5 / torch.arange(1, nearest.shape[1] + 1)).expand_as(nearest)
    )
    both = (confused + alike + confused.T + alike.T).double()
    scale = both.sum(dim=1).pow(0.25)
    return (both / scale / scale[:, None]).numpy()


def swell(places: np.ndarray, wavelength: float) -> np.ndarray:
    """(...,) for places (..., 2): fixed, smooth noise of about unit size."""
    turns = _GOLDEN_ANGLE * np.arange(1, 8)
    waves = np.stack([np.cos(turns), np.sin(turns)]) * np.linspace(0.6, 1.7, len(turns)) * 2 * np.pi / wavelength
    return np.sin(places @ waves + turns**2).sum(axis=-1) / 2


def _sites(count: int) -> np.ndarray:
    """(count, 2): a sunflower's seeds in an ellipse, shaken, with some left out."""
    order = np.arange(count if count < 5 else round(_SPARE * count))
    sites = (
        1.7
        * np.sqrt(order + 0.5)[:, None]
        * np.stack([np.cos(_GOLDEN_ANGLE * order), np.sin(_GOLDEN_ANGLE * order)], 1)
    )
    sites += np.random.default_rng(0).normal(0, 0.3, sites.shape)
    sites = sites[swell(sites, 5 + 0.9 * math.sqrt(count)).argsort()[:count]]
    _, _, axes = np.linalg.svd(sites - sites.mean(axis=0), full_matrices=False)
    sites = (sites - sites.mean(axis=0)) @ axes.T
    stretch = math.sqrt(ASPECT * max(np.ptp(sites[:, 1]), 1) / np.ptp(sites[:, 0]))
    return sites * [stretch, 1 / stretch]


def _first_guess(affinity: np.ndarray, sites: np.ndarray) -> np.ndarray:
    """Each class's site, from the ranks of a spectral embedding."""
    walk, embedding = affinity / affinity.sum(axis=1, keepdims=True), sites.copy()
    for _ in range(150):
        embedding = embedding + walk @ embedding
        embedding = np.linalg.qr(embedding - embedding.mean(axis=0))[0]
    ranks = [places.argsort(axis=0).argsort(axis=0) for places in (embedding, sites)]
    return scipy.optimize.linear_sum_assignment(scipy.spatial.distance.cdist(*ranks, "sqeuclidean"))[1]


def _swapped(affinity: np.ndarray, apart: np.ndarray, order: np.ndarray) -> tuple[float, np.ndarray]:
    """The cost and the sites after classes have swapped sites for as long as that brings related ones nearer."""
    links, order = torch.from_numpy(affinity).float().to_sparse(), order.copy()
    for _ in range(25):
        distances = apart[order][:, order]
        costs = (links @ torch.from_numpy(distances)).numpy()  # of class i on class j's site
        change = costs - costs.diagonal()[:, None] + affinity * distances
        change = change + change.T
        partners, gains, busy = change.argmin(axis=1), change.min(axis=1), np.zeros(len(order), bool)
        for one in gains.argsort()[: (gains < -1e-4).sum()]:
            if not busy[pair := [one, partners[one]]].any():
                order[pair] = order[pair[::-1]]
                busy |= (affinity[pair] > 0.3 * affinity[pair].max()).any(axis=0) | (len(order) < 30)
                busy[pair] = True
        if not busy.any():
            break
    return float((affinity * apart[order][:, order]).sum()), order


def _parted(centres: np.ndarray, radii: np.ndarray) -> np.ndarray:
    """Drawn into a box of the chart's shape, and pushed apart until a channel runs between any two."""
    height = math.sqrt(_ROOM * len(radii) ** 1.08 / ASPECT)  # many islands keep more of their ragged outline
    box = np.maximum(np.array([ASPECT * height, height]) / 2 - 1 - CHANNEL / 2, 0.4)
    for number in range(100):
        if number < 50:
            centres += 0.3 * (centres.clip(-box, box) - centres)
        first, second = scipy.spatial.KDTree(centres).query_pairs(2 * radii.max() + CHANNEL, output_type="ndarray").T
        line = centres[second] - centres[first]
        length = np.linalg.norm(line, axis=1, keepdims=True)
        push = np.maximum((radii[first] + radii[second])[:, None] + CHANNEL - length, 0) * line / length / 2
        np.add.at(centres, second, push)
        np.subtract.at(centres, first, push)
    apart = scipy.spatial.distance.cdist(centres, centres) + np.diag(np.full(len(radii), np.inf))
    return centres * ((radii + radii[:, None] + CHANNEL) / apart).max()


def pack(affinity: np.ndarray, radii: np.ndarray) -> np.ndarray:
    """The centres (c, 2) of discs with these radii (c,), round the origin."""
    if len(radii) == 1:
        return np.zeros((1, 2))
    sites, rng = _sites(len(radii)), np.random.default_rng(0)
    # The root is concave, so that a neighbour is worth most.
    apart = np.sqrt(scipy.spatial.distance.cdist(sites, sites)).astype(np.float32)
    starts = [_first_guess(affinity, sites), *(rng.permutation(len(radii)) for _ in range(12 * (len(radii) < 30)))]
    _, order = min((_swapped(affinity, apart, start) for start in starts), key=lambda found: found[0])
    centres = _parted(sites[order], radii)
    return centres - ((centres + radii[:, None]).max(axis=0) + (centres - radii[:, None]).min(axis=0)) / 2
