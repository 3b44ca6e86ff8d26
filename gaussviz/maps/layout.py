"""The archipelago's rule: from an image's confidences and features to its place among all the islands.

With u_k = √(log confidence_k / log τ), class k accepts an image exactly when u_k ≤ 1. An accepted image lies on the
island of its most confident class, at a distance from the middle that depends on u alone. Any other lies at sea.
"""

import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from gaussviz.inference.prediction import Verdicts
from gaussviz.maps import packing, scenery
from gaussviz.maps.bearings import Bearings, Heights
from gaussviz.maps.open_water import OpenWater
from gaussviz.models.heads import Head, SoftmaxHead

_FITTED = 20_000  # images that shape the islands; any more are only placed
_AT_ONCE = 8192
_NEAR = 6  # islands that have a say in a place
_SHORE = 1e-3  # of a radius, is kept clear on both sides of a shore, so that no rounding takes a point across
_OFFING = packing.CHANNEL / 2
_LEVELS = (0.5, 0.9, 0.99, 0.999, 0.1, 0.01, 0.75, 0.25)  # confidences that may get a contour, the best first
# How far a rival turns an image toward itself, against 1 for the image's own bearing: at a tie, and at most on average.
_LEAN, _USUAL_LEAN = 25.0, 0.4
# Open water's say in the place of an image that is far from all islands alike. Fitted islands give it more, as their
# strangeness carries an image away from all of them, whichever is nearest.
_OPEN, _OPEN_FITTED = 40.0, 500.0


class Layout:
    """Takes penultimate features (N, d) and log-confidences (N, c), and gives places (N, 2) on the CPU."""

    def __init__(
        self, head: Head, centres: np.ndarray, radii: np.ndarray, features: Tensor, scores: Tensor, outliers: Tensor
    ) -> None:
        """`features` and `scores` are of familiar images, and `outliers` are the features of some others."""
        self.has_sea, self._log_tau = head.has_sea, head.log_tau
        self._open = _OPEN_FITTED if head.fitted else _OPEN
        self.centres, self.radii = torch.from_numpy(centres), torch.from_numpy(radii)
        reach = (np.abs(centres) + radii[:, None]).max(axis=0)
        self.corner = reach + (0.5 + 0.04 * reach.max() if self.has_sea else 0.5)
        self.corner = self.corner * ([2.2, 1.35] if len(radii) == 1 else 1)  # a lone island needs a sea round it
        self._walls = None if self.has_sea else _walls(scenery.territories(centres, self.corner), centres)
        features, scores = _finite(features), scores.cpu()
        ashore = self._accepted(scores)
        u, near = self._nearest(scores[ashore])
        self._heights = Heights(u[:, 0], near[:, 0], len(radii))
        heights, leanings = self._heights(u[:, 0], near[:, 0]), self._leanings(u, near, 1)[:, 0]
        usual = torch.zeros_like(self.radii).scatter_reduce_(0, near[:, 0], leanings.norm(dim=1), "mean")
        self._lean, leanings = (_USUAL_LEAN / usual).clamp(1, _LEAN), F.normalize(leanings, dim=1)
        self._bearings = Bearings(features[ashore], near[:, 0], heights, leanings, self.centres)
        strange = torch.cat([_finite(outliers), features[~ashore][:200], features.new_zeros(1, features.shape[1])])
        self._open_water = OpenWater(strange[: max(1, len(strange) - 1)], self._open_spots())

    def place(self, features: Tensor, log_confidences: Tensor) -> Tensor:
        batches = zip(features.detach().split(_AT_ONCE), log_confidences.detach().split(_AT_ONCE), strict=True)
        return torch.cat([self._place(_finite(rows), scores.cpu()) for rows, scores in batches])

    def ring(self, index: int, log_confidence: float) -> float:
        """The radius within which island `index` has exactly the images that it accepts with at least this."""
        u = torch.tensor(max(log_confidence / self._log_tau, 0), dtype=torch.float64).sqrt()
        return float(self.radii[index] * self._heights(u, torch.tensor(index))) * (1 - _SHORE)

    def chart(self, log_confidences: Tensor) -> scenery.Chart:
        """With the counts of these images."""
        homes, contours = log_confidences.argmax(dim=1)[self._accepted(log_confidences)], self._contours()
        return scenery.Chart(
            has_sea=self.has_sea,
            corner=self.corner.tolist(),
            centres=self.centres.tolist(),
            radii=self.radii.tolist(),
            counts=homes.bincount(minlength=len(self.radii)).tolist(),
            levels=list(contours),
            rings=[radii.round(decimals=5).tolist() for radii in contours.values()],
        )

    def _contours(self) -> dict[float, Tensor]:
        """For a few round confidences that are well apart on the map, each island's radius (c,) there."""
        found: dict[float, Tensor] = {}
        for level in (level for level in _LEVELS if self.has_sea and math.log(level) > self._log_tau):
            u = torch.full_like(self.radii, math.sqrt(math.log(level) / self._log_tau))
            heights = self._heights(u, torch.arange(len(u)))
            if 0.15 < heights.mean() < 0.95 and all((heights - other).abs().mean() > 0.12 for other in found.values()):
                found[level] = heights
        return {level: found[level] * self.radii * (1 - _SHORE) for level in sorted(found)}

    def _accepted(self, scores: Tensor) -> Tensor:
        return scores.amax(dim=1) >= (self._log_tau if self.has_sea else -math.inf)

    def _nearest(self, scores: Tensor) -> tuple[Tensor, Tensor]:
        """u and the class of the nearest islands, each (N, m). Without a sea, u is 1 at a tie for first place."""
        scores = scores.nan_to_num(-1e30, 0, -1e30)
        first = scores.argmax(dim=1, keepdim=True)  # as a prediction breaks a tie
        near = scores.scatter(1, first, math.inf).topk(min(_NEAR + 1, scores.shape[1])).indices
        top = scores.gather(1, near).double()
        if self.has_sea:
            return (top / self._log_tau).clamp(min=0).sqrt(), near
        behind = top[:, :1] - top
        return torch.cat([1 / (1 + behind[:, 1:2]), 1 + behind[:, 1:]], dim=1), near

    def _leanings(self, u: Tensor, near: Tensor, count: int) -> Tensor:
        """(N, count, 2): from each of the nearest islands toward its rivals, the more so the closer the contest."""
        beyond = u[:, -1:] if u.shape[1] > 2 else u[:, -1:] + 1e3
        say = (beyond - u) / (beyond - u[:, :1] + 0.05)  # falls to 0 before a class drops out of the nearest
        centres = self.centres[near].float()
        ways = F.normalize(centres[:, None] - centres[:, :count, None], dim=3)
        contest = (u[:, :count, None] / (u[:, None] + 1e-9)).clamp(max=1.5).pow(5) * say[:, None]
        return (contest.float()[..., None] * ways).sum(dim=2).double()

    def _directions(self, features: Tensor, u: Tensor, near: Tensor, count: int) -> tuple[Tensor, Tensor]:
        """Heights (N, count) and unit vectors (N, count, 2) on the `count` nearest islands."""
        heights = self._heights(u[:, :count], near[:, :count])
        own = self._bearings(features, near[:, :count], heights)
        return heights, F.normalize(own + self._lean[near[:, :count], None] * self._leanings(u, near, count), dim=2)

    def _place(self, features: Tensor, scores: Tensor) -> Tensor:
        (u, near), at_sea = self._nearest(scores), ~self._accepted(scores) & self.has_sea
        heights, directions = self._directions(features, u, near, 1)
        home = near[:, 0]
        reach = self.radii[home] if self._walls is None else 1 / (self._walls[home] * directions).sum(dim=2).amax(dim=1)
        places = self.centres[home] + (1 - _SHORE) * reach[:, None] * heights * directions[:, 0]
        places[at_sea] = self._at_sea(features[at_sea], u[at_sea], near[at_sea])
        return places

    def _at_sea(self, features: Tensor, u: Tensor, near: Tensor) -> Tensor:
        """A mean of places off the nearest shores and in open water, with weights that are about 1 / (u − 1)."""
        gaps = (u - 1).clamp(min=1e-9)
        beyond = gaps[:, -1:] if u.shape[1] > 2 else gaps[:, -1:] + 1
        offshore = self.radii[near] + _OFFING * gaps / (gaps + 0.3)
        views = self.centres[near] + offshore[..., None] * self._directions(features, u, near, u.shape[1])[1]
        views = torch.cat([views, self._open_water(features)[:, None]], dim=1)
        depth = gaps[:, :1]
        open_water = self._open * (depth / beyond).square() * depth**4 / (depth**4 + 1)
        weights = torch.cat([depth / gaps - depth / beyond, open_water], dim=1)
        places = (F.normalize(weights, p=1, dim=1, eps=1e-300)[..., None] * views).sum(dim=1)
        return self._afloat(places, 0.45 * _OFFING * (depth / (depth + 0.15))[:, 0])

    def _clearance(self, places: Tensor) -> tuple[Tensor, Tensor]:
        """The distance to the nearest shore, negative on land, and that island."""
        distances, islands = (torch.cdist(places, self.centres) - self.radii).min(dim=1)
        return distances, islands

    def _afloat(self, places: Tensor, berth: Tensor) -> Tensor:
        """Eased off any island, by about `berth` (N,). Nothing moves beyond the middle of a channel."""
        clear, island = self._clearance(places)
        eased = (clear + (clear.square() + 4 * berth.square()).sqrt()) / 2
        clear = torch.lerp(clear, eased, (1 - clear / _OFFING).clamp(0, 1)).clamp(min=_SHORE)
        x, y = (places - self.centres[island]).unbind(dim=1)
        return self.centres[island] + torch.view_as_real(torch.polar(self.radii[island] + clear, torch.atan2(y, x)))

    def _open_spots(self) -> Tensor:
        """(S, 2): the more open half of a grid over the chart."""
        ticks = (
            torch.linspace(-0.94 * side, 0.94 * side, count) for side, count in zip(self.corner, (18, 13), strict=True)
        )
        spots = torch.cartesian_prod(*ticks).double()
        clear = self._clearance(spots)[0]
        return spots[clear >= clear.median()]


def _finite(features: Tensor) -> Tensor:
    return features.cpu().float().nan_to_num(0).clamp(-1e8, 1e8)


def _walls(cells: list[np.ndarray], centres: np.ndarray) -> Tensor:
    """(c, most sides, 2): vectors w such that a cell is where w · (place − centre) ≤ 1 for all of its own."""
    walls = []
    for cell, centre in zip(cells, centres, strict=True):
        normals = (np.roll(cell, -1, axis=0) - cell)[:, ::-1] * [1, -1]
        walls.append(torch.from_numpy(normals / (((cell - centre) * normals).sum(axis=1, keepdims=True) + 1e-9)))
    return torch.nn.utils.rnn.pad_sequence(walls, batch_first=True)


def lay_out(
    head: Head,
    features: Tensor,
    scores: Tensor,
    labels: Tensor,
    outliers: Tensor,
    prototypes: Tensor | None = None,
    *,
    sized: bool = True,
) -> Layout:
    """From familiar images' penultimate features, log-confidences and labels, and some outliers' features.

    `prototypes` (c, e) are alike for classes that are; by default they are the head's centroids or weights.
    If `sized`, an island's area follows its number of images, within limits.
    """
    rows = slice(None, None, math.ceil(max(len(labels), 1) / _FITTED))
    sizes = scores.argmax(dim=1).bincount(minlength=head.classes).numpy() + 10.0
    radii = np.sqrt(sizes / sizes.mean()).clip(0.6, 1.6) if head.has_sea and sized else np.ones(head.classes)
    if prototypes is None:
        prototypes = head.linear.weight if isinstance(head, SoftmaxHead) else head.centres()
    assert prototypes is not None
    centres = packing.pack(packing.affinities(scores[rows], labels[rows], _finite(prototypes.detach())), radii)
    return Layout(head, centres, radii, features[rows], scores[rows], outliers)


def proven_confidence(verdict: Verdicts, log_tau: float, l2_size: float) -> tuple[float, float]:
    """A size of change up to `l2_size` that provably keeps an image on its island, and its least log-confidence then.

    The Lipschitz proof bounds how fast u can grow: it takes the whole island radius to reach 1.
    """
    to_shore = float(verdict.proof.island_radius)
    size, u = min(l2_size, to_shore, float(verdict.proof.radius)), math.sqrt(verdict.log_confidences.max() / log_tau)
    return size, log_tau * min(1, u + (1 - u) * size / to_shore) ** 2 if size > 0 else -math.inf
