"""Linear functions of one layer's values, kept only where they are not zero.

A value deep in a convolutional network depends on a small patch of each earlier layer. Keeping the patch, and
not a row as long as the layer, is what makes linear bounds quick.
"""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from gaussviz.certificates.network import Pair


@dataclass(frozen=True)
class Window:
    """How a convolution or a pooling layer moves over its input."""

    kernel: Pair = (1, 1)
    stride: Pair = (1, 1)
    padding: Pair = (0, 0)


@dataclass(frozen=True)
class Patches:
    """R linear functions of a layer (C, H, W). Whatever lies past the layer's edge counts as zero."""

    coefficients: Tensor  # (C, h, w, R)
    top: Tensor  # (R,), or (1,) if all patches start at the same place
    left: Tensor
    sides: Pair  # H and W

    @classmethod
    def whole(cls, coefficients: Tensor) -> "Patches":
        """From (C, H, W, R)."""
        corner = torch.zeros(1, dtype=torch.long, device=coefficients.device)
        return cls(coefficients, corner, corner, (coefficients.shape[1], coefficients.shape[2]))

    @classmethod
    def behind(cls, parts: Tensor, top: Tensor, left: Tensor, window: Window, sides: Pair) -> "Patches":
        """Patches of a layer's input, from `parts` (C, kh, kw, h, w, R) for the windows of h × w of its outputs."""
        channels, tall, wide, height, width, count = parts.shape
        down, across = window.stride
        if height == width == 1:
            total = parts.reshape(channels, tall, wide, count)
        else:
            rows, columns = (height - 1) * down + 1, (width - 1) * across + 1
            total = parts.new_zeros(channels, rows + tall - 1, columns + wide - 1, count)
            for i in range(tall):
                for j in range(wide):
                    total[:, i : i + rows : down, j : j + columns : across] += parts[:, i, j]
        return cls(total, top * down - window.padding[0], left * across - window.padding[1], sides).trimmed()

    @cached_property
    def _places(self) -> Tensor:
        """(h, w, R or 1): each coefficient's place in the flattened layer, or H · W if it is past the edge."""
        (height, width), device = self.sides, self.top.device
        rows = torch.arange(self.coefficients.shape[1], device=device)[:, None, None] + self.top
        columns = torch.arange(self.coefficients.shape[2], device=device)[:, None] + self.left
        inside = (rows >= 0) & (rows < height) & (columns >= 0) & (columns < width)
        return torch.where(inside, rows * width + columns, height * width)

    def trimmed(self) -> "Patches":
        """Zero past the edge, and no larger than the layer."""
        (channels, height, width, count), area = self.coefficients.shape, self.sides[0] * self.sides[1]
        outside = self._places == area
        if height * width >= area and (len(self.top) > 1 or outside.any()):
            places = self._places.flatten(0, 1).expand(channels, -1, count)
            whole = self.coefficients.new_zeros(channels, area + 1, count)
            whole.scatter_add_(1, places, self.coefficients.flatten(1, 2))
            return Patches.whole(whole[:, :area].unflatten(1, self.sides))
        if outside.any():
            self.coefficients.masked_fill_(outside, 0)
        return self

    def under(self, values: Tensor) -> Tensor:
        """(..., H, W) → (..., h, w, R or 1): the values that each patch covers. Past the edge they mean nothing."""
        flat = values.flatten(-2)
        places = self._places.clamp(max=flat.shape[-1] - 1)
        covered = flat.flatten(0, -2).gather(1, places.view(1, -1).expand(flat.shape[:-1].numel(), -1))
        return covered.view(*flat.shape[:-1], *places.shape)


def total(terms: Tensor) -> Tensor:
    """(C, h, w, R) → (R,)."""
    return terms.flatten(0, 2).sum(dim=0)
