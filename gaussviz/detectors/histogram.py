"""Familiar and strange images, counted along a method's own score."""

import numpy as np
import torch
from torch import Tensor

from gaussviz.models.heads import Head

BINS = 40


class Histogram:
    """Each pair is (familiar, strange). The outermost bins also hold whatever lies beyond them."""

    def __init__(self, head: Head, familiar: Tensor, strange: Tensor) -> None:
        """`familiar` and `strange` are outlier scores (N,)."""
        self.readings = [head.reading(scores.double()).numpy() for scores in (familiar, strange)]
        self.shore = float(head.reading(torch.tensor(-head.log_tau, dtype=torch.float64))) if head.has_sea else None
        self.strange_is_high = bool(head.reading(torch.ones(1)) > head.reading(torch.zeros(1)))
        low, high = head.reading_range or self._bulk()
        self.edges = np.linspace(low, high, BINS + 1)
        self.middles = (self.edges[1:] + self.edges[:-1]) / 2
        self._bins = [np.digitize(values, self.edges[1:-1]) for values in self.readings]
        self.counts = [np.bincount(bins, minlength=BINS) for bins in self._bins]

    def _bulk(self) -> tuple[float, float]:
        """A logarithm has a tail too long to draw."""
        low = min(np.quantile(self.readings[0], 0.005), np.quantile(self.readings[1], 0.1), self.shore or np.inf)
        high = max(*(values.max() for values in self.readings), self.shore or -np.inf)
        return float(np.floor(low)), float(np.floor(high) + 1)

    def flagged(self, threshold: float) -> list[int]:
        """How many of each set lie on the strange side of the threshold."""
        return [
            int((values > threshold if self.strange_is_high else values < threshold).sum()) for values in self.readings
        ]

    def members(self, bins: set[int]) -> list[Tensor]:
        """The indices of each set's images in these bins."""
        return [torch.from_numpy(np.flatnonzero(np.isin(own, list(bins)))) for own in self._bins]
