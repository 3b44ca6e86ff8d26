"""How well a score tells strange images from familiar ones: its metrics and its histogram."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from gaussviz.detectors.base import Detector


@dataclass(frozen=True)
class Detection:
    """Strange images are the positive class, and a higher score means stranger."""

    auroc: float
    aupr: float  # average precision; chance is the share of strange images
    fpr95: float  # the share of familiar images flagged when 95% of the strange ones are caught
    false_positive_rate: np.ndarray
    true_positive_rate: np.ndarray


def detection(familiar: Tensor, strange: Tensor) -> Detection:
    from sklearn import metrics  # slow to import

    truth = np.repeat([0, 1], [len(familiar), len(strange)])
    scores = torch.cat([familiar, strange]).double().numpy()
    false_rate, true_rate, _ = metrics.roc_curve(truth, scores, drop_intermediate=False)
    return Detection(
        float(metrics.roc_auc_score(truth, scores)),
        float(metrics.average_precision_score(truth, scores)),
        float(false_rate[np.searchsorted(true_rate, 0.95)]),
        false_rate,
        true_rate,
    )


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
