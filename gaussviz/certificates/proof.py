"""What every certifier returns."""

import math
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from gaussviz.models.card import Record

# Float64 sums, FFTs and singular values are off by some 1e-14 of the result here. We round against ourselves.
SLACK = 1e-9
NORMS = {"l2": "L2", "linf": "L∞"}
PROMISES = ("radius", "island_radius", "unfooled_radius", "outlier_radius")
CLASS, ISLAND, UNFOOLED, OUTLIER = range(len(PROMISES))  # their columns in `Proof.radii`
ABOUT_SHORES = torch.tensor([promise in (ISLAND, OUTLIER) for promise in range(len(PROMISES))])


def l2_reach(norm: str, pixels: int) -> float:
    """The largest L2 size of a change whose size in `norm` is 1."""
    return math.sqrt(pixels) * (1 + SLACK) if norm == "linf" else 1.0


class Radius(Record):
    """The median certified radius of some images, in which one that is wrong or rejected has radius 0."""

    value: float
    norm: str
    proof: str  # the certifier's name
    probability: float = 1.0  # with which each image's radius holds
    images: int


@dataclass(frozen=True)
class Proof:
    """No image that is nearer than a radius, in `norm`, breaks that radius's promise. Radii are (N,), float64.

    A radius is 0 where its promise does not apply, or is not proven.
    """

    label: Tensor  # the most confident class; −1 where a smoothed classifier abstains
    radius: Tensor  # the class stays `label`: "the certified radius"
    island_radius: Tensor  # the label's confidence stays at or above τ; 0 for an outlier
    unfooled_radius: Tensor  # no other class accepts the image
    outlier_radius: Tensor  # an outlier stays one; 0 for any other image
    lipschitz: float  # the network's L; infinite where it has none, or the proof uses none
    proven: bool = True  # false where this kind of proof cannot handle the network, and then every radius is 0
    shores: bool = True  # false where it says nothing about the sea, and then the island and outlier radii are 0
    norm: str = "l2"
    method: str = "lipschitz"  # the certifier's name
    probability: float = 1.0  # with which each image's statement holds
    sigma: float | None = None  # where the statement is about the classifier smoothed with this much noise
    draws: int = 0  # of that noise, for the image that had the most
    growing: bool = False  # more draws are still to come, and may raise the radii

    @classmethod
    def of(cls, label: Tensor, radii: Tensor, lipschitz: float = math.inf, **about: Any) -> "Proof":
        """From `radii` (N, 4), in the order of PROMISES."""
        radius, island, unfooled, outlier = radii.unbind(dim=1)
        return cls(label, radius, island, unfooled, outlier, lipschitz, **about)

    @classmethod
    def nothing(cls, label: Tensor, **about: Any) -> "Proof":
        radii = torch.zeros(len(label), len(PROMISES), dtype=torch.float64, device=label.device)
        return cls.of(label, radii, proven=False, **about)

    @property
    def radii(self) -> Tensor:
        """(N, 4), in the order of PROMISES."""
        return torch.stack([getattr(self, promise) for promise in PROMISES], dim=1)

    def with_radii(self, radii: Tensor, **about: Any) -> "Proof":
        fields: dict[str, Any] = dict(zip(PROMISES, radii.unbind(dim=1), strict=True))
        return replace(self, **fields, **about)

    def in_norm(self, norm: str, pixels: int) -> "Proof":
        """What this L2 proof says in `norm`, for images of so many values."""
        assert self.norm == "l2"
        return self.with_radii(self.radii / l2_reach(norm, pixels), norm=norm)

    def without_shores(self) -> "Proof":
        return self.with_radii(self.radii.masked_fill(ABOUT_SHORES, 0), shores=False)

    def headline(self, outlier: bool, index: int = 0) -> float | None:
        """How far the class is proven to stay or, for an outlier, how far it is proven to stay one."""
        if not self.proven or (outlier and not self.shores):
            return None
        return (self.outlier_radius if outlier else self.radius)[index].item()

    def to(self, device: str | torch.device) -> "Proof":
        return self.with_radii(self.radii.to(device), label=self.label.to(device))
