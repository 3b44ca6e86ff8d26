"""Where an image lies on its island: how far from the middle, and in which direction.

u is an image's distance from a centroid in units of that class's shore. Both parts are fitted to familiar images so
that those cover the island evenly, and both are continuous, so that an image that changes a little moves a little.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

_KNOTS, _SECTORS, _BANDS = 24, 24, 4
_PRIOR = 4  # images' worth of belief that a class is like all the others
_MOST_AXES = 64
_BEACH = 0.13  # the part of the height that is u itself, so that rare, doubtful images do not pile up on the shore


def _between(table: Tensor, position: Tensor) -> Tensor:
    """Rows (..., K + 1) read at positions (...,) from 0 to 1."""
    scaled = position.clamp(0, 1) * (table.shape[-1] - 1)
    low = scaled.long().clamp(max=table.shape[-1] - 2)
    first, second = (table.gather(-1, (low + step)[..., None])[..., 0] for step in (0, 1))
    return torch.lerp(first, second, (scaled - low).to(table.dtype))


def _sums(values: Tensor, classes: Tensor, count: int) -> Tensor:
    return values.new_zeros(count, *values.shape[1:]).index_add_(0, classes, values)


def principal_axes(centred: Tensor, count: int) -> Tensor:
    """(d, count): the directions in which rows (N, d) vary most, by subspace iteration from a fixed start."""
    axes = torch.randn(centred.shape[1], count, generator=torch.Generator().manual_seed(0))
    for _ in range(4):
        axes = torch.linalg.qr(F.normalize(centred.T @ (centred @ axes), dim=0) + 1e-4 * axes).Q
    return axes


class Heights:
    """A strictly rising function of u for each class, from 0 at its centroid to 1 at its shore."""

    def __init__(self, u: Tensor, classes: Tensor, count: int) -> None:
        """From accepted images' u (N,) and classes (N,). A ring that holds a share q of them has radius near √q."""
        even = torch.linspace(0, 1, _KNOTS + 1, dtype=torch.float64)
        shared = u.quantile(even.square()) if len(u) >= _KNOTS else even
        self._knots = shared.repeat(count, 1)
        for k in (classes.bincount(minlength=count) > _PRIOR).nonzero()[:, 0]:
            own = u[classes == k]
            self._knots[k] = torch.lerp(own.quantile(even.square()), shared, _PRIOR / (_PRIOR + len(own)))
        self._knots = torch.lerp(self._knots, even, 0.002)
        self._knots[:, 0], self._knots[:, -1] = 0, 1

    def __call__(self, u: Tensor, classes: Tensor) -> Tensor:
        knots, u = self._knots[classes], u.clamp(0, 1)[..., None]
        above = torch.searchsorted(knots, u).clamp(1, _KNOTS)
        low, high = knots.gather(-1, above - 1), knots.gather(-1, above)
        return torch.lerp((above - 1 + (u - low) / (high - low)) / _KNOTS, u, _BEACH)[..., 0]


class Bearings:
    """The angle in the plane of a class's two main ways of varying, stretched so that each sector is as full."""

    def __init__(self, features: Tensor, classes: Tensor, heights: Tensor, leanings: Tensor, centres: Tensor) -> None:
        """From accepted images. Each plane is turned to agree with `leanings` (N, 2), the ways to their rivals."""
        count = len(centres)
        sizes = classes.bincount(minlength=count)[:, None]
        self._origin = features.sum(dim=0) / max(len(features), 1)
        self._basis = principal_axes(features[:3000] - self._origin, min(_MOST_AXES, features.shape[1]))
        reduced = (features - self._origin) @ self._basis
        self._means = _sums(reduced, classes, count) / (sizes + (sizes < _PRIOR))
        self._to_map = self._fitted_drift(reduced, classes, centres.float())
        offsets = F.normalize(reduced - self._means[classes], dim=1)
        self._planes = self._fitted_planes(offsets, classes, heights.float(), count)
        flat = (offsets[:, None] @ self._planes[classes])[:, 0]
        left, _, right = torch.linalg.svd(_sums(flat[:, :, None] * leanings.float()[:, None], classes, count))
        self._planes = self._planes @ left @ right
        self._shares = self._fitted_shares(
            self._turns((reduced - self._means[classes])[:, None], classes[:, None])[:, 0], classes, heights, count
        )

    def _fitted_drift(self, reduced: Tensor, classes: Tensor, centres: Tensor) -> Tensor:
        """(e, 2): the least-squares map from features to islands, in units that few familiar images reach."""
        scatter = reduced.double().T @ reduced.double()
        ridge = (0.03 * scatter.diagonal().mean() + 1e-12) * torch.eye(len(scatter))
        to_map = torch.linalg.solve(scatter + ridge, (reduced.T @ centres[classes]).double()).float()
        drifts = ((reduced - self._means[classes]) @ to_map).norm(dim=1)
        return to_map / (drifts.quantile(0.95) + 1e-6) if len(drifts) > _PRIOR * len(centres) else 0 * to_map

    @staticmethod
    def _fitted_planes(offsets: Tensor, classes: Tensor, heights: Tensor, count: int) -> Tensor:
        """(c, e, 2). What the height already shows is left out."""
        rise = (heights - 2 / 3)[:, None]
        slopes = _sums(offsets * rise, classes, count) / (_sums(rise.square(), classes, count) + 0.1)
        rest = offsets - slopes[classes] * rise
        shared = F.pad(principal_axes(rest, min(2, rest.shape[1])), (0, max(0, 2 - rest.shape[1])))
        planes = shared.repeat(count, 1, 1)
        for k in (classes.bincount(minlength=count) > _PRIOR).nonzero()[:, 0] if rest.shape[1] > 1 else ():
            own = rest[classes == k]
            axes = torch.linalg.eigh(own.T @ own).eigenvectors[:, -2:]
            planes[k] = axes / ((own @ axes).std(dim=0) + 1e-3)
        return planes

    @staticmethod
    def _fitted_shares(turns: Tensor, classes: Tensor, heights: Tensor, count: int) -> Tensor:
        """(c, bands, sectors + 1): the share of a class's images at each height that lie before each angle."""
        bands = _band_weights(heights)[:, :, None] * F.one_hot((turns * _SECTORS).long() % _SECTORS, _SECTORS)[:, None]
        counts = _sums(bands, classes, count) + _PRIOR / _SECTORS
        counts = counts + 0.04 * counts.mean(dim=2, keepdim=True) + (counts.roll(1, 2) + counts.roll(-1, 2)) / 8
        shares = F.pad(counts.cumsum(dim=2) / counts.sum(dim=2, keepdim=True), (1, 0))
        drift = (shares - torch.linspace(0, 1, _SECTORS + 1))[..., 1:] * counts / counts.sum(dim=2, keepdim=True)
        return shares - drift.sum(dim=2, keepdim=True)  # so that no band is turned as a whole

    def _turns(self, offsets: Tensor, classes: Tensor) -> Tensor:
        x, y = (offsets[..., None] * self._planes[classes]).sum(dim=2).unbind(dim=2)
        return torch.atan2(y, x) / math.tau % 1

    def __call__(self, features: Tensor, classes: Tensor, heights: Tensor) -> Tensor:
        """Directions (N, m, 2) for features (N, d) as each of m classes (N, m) sees them, at heights (N, m).

        They have length 1, until an image has drifted so far toward other islands that its drift takes over.
        """
        offsets = ((features - self._origin) @ self._basis)[:, None] - self._means[classes]
        shares = (_band_weights(heights)[..., None] * self._shares[classes]).sum(dim=2)
        angles = math.tau * _between(shares, self._turns(offsets, classes)).double()
        drift = (offsets @ self._to_map).double()
        return (
            torch.stack([angles.cos(), angles.sin()], dim=2)
            + drift * drift.norm(dim=2, keepdim=True).clamp(max=3).square()
        )


def _band_weights(heights: Tensor) -> Tensor:
    """(..., bands), which add up to 1."""
    return (1 - (heights.float()[..., None].square() * (_BANDS - 1) - torch.arange(_BANDS)).abs()).clamp(min=0)
