"""How well a score tells strange images from familiar ones."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor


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
