"""Familiar and strange images, counted along a detector's score."""

import numpy as np
import torch
from torch import Tensor

from gaussviz.detectors.base import Detector

BINS = 40


class Histogram:
    """Each pair is (familiar, strange). The outermost bins also hold whatever lies beyond them."""

    def __init__(self, detector: Detector, familiar: Tensor, strange: Tensor) -> None:
        """`familiar` and `strange` are outlier scores (N,)."""
        self.readings = [detector.reading(scores.double()).numpy() for scores in (familiar, strange)]
        shore = None if detector.shore is None else torch.tensor(detector.shore, dtype=torch.float64)
        self.shore = None if shore is None else float(detector.reading(shore))
        self.usual = float(detector.reading(familiar.double().quantile(0.95)))  # a threshold that flags 5% of them
        self.strange_is_high = bool(detector.reading(torch.ones(1)) > detector.reading(torch.zeros(1)))
        low, high = detector.reading_range or self._bulk()
        self.edges = np.linspace(low, high, BINS + 1)
        self.middles = (self.edges[1:] + self.edges[:-1]) / 2
        self._bins = [np.digitize(values, self.edges[1:-1]) for values in self.readings]
        self.counts = [np.bincount(bins, minlength=BINS) for bins in self._bins]

    def _bulk(self) -> tuple[float, float]:
        """Round ends that leave out a tail too long to draw: a logarithm's, or that of the strangest images."""
        familiar, strange = (np.quantile(values, [0.005, 0.1, 0.9, 1]) for values in self.readings)
        ends = [familiar[0], familiar[3], *(strange[[0, 2]] if self.strange_is_high else strange[[1, 3]])]
        low, high = min(*ends, self.shore or np.inf), max(*ends, self.shore or -np.inf)
        unit = min(1, 10 ** np.floor(np.log10(max(high - low, 1e-6))))
        return float(np.floor(low / unit) * unit), float((np.floor(high / unit) + 1) * unit)

    def flagged(self, threshold: float) -> list[int]:
        """How many of each set lie on the strange side of the threshold."""
        return [
            int((values > threshold if self.strange_is_high else values < threshold).sum()) for values in self.readings
        ]

    def members(self, bins: set[int]) -> list[Tensor]:
        """The indices of each set's images in these bins."""
        return [torch.from_numpy(np.flatnonzero(np.isin(own, list(bins)))) for own in self._bins]
