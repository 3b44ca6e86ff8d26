"""Strange images, and how well a score tells them from familiar ones."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from gaussviz.analysis.survey import can_survey
from gaussviz.attacks import objectives
from gaussviz.attacks.climb import summit
from gaussviz.attacks.geometry import LINF, round_to_8_bits
from gaussviz.models.classifier import Classifier

_USUAL = {
    "mnist": {"other": "fashion"},
    "mnist5": {"other": "fashion", "unseen": "unseen-digits"},
    "fashion": {"other": "mnist"},
    "cifar10": {"other": "svhn-recropped", "near": "cifar100-test"},
    "cifar100": {"other": "svhn-recropped", "near": "cifar10"},
}


def strange_sets(model: Classifier, weights_hash: str) -> dict[str, str]:
    """The keys of the sets that can play the outliers here, by their part. There is always an "other"."""
    usual = {part: key for part, key in _USUAL.get(model.card.data, {}).items() if can_survey(model, weights_hash, key)}
    return {"other": "photos"} | usual | {"noise": "noise"}


@torch.no_grad()
def disguise(model: Classifier, images: Tensor, eps: float) -> Tensor:
    """8-bit images within L∞ `eps` that the model's own outlier score finds as familiar as we can make them."""
    originals, head = images.to(model.device), model.head
    nearest = head(model.embed_all(originals)).argmax(dim=1)
    # Entropy is flat wherever softmax is sure, so climb toward the nearest class first and the score itself after.
    found = summit(model, originals, objectives.confidence(head, nearest), LINF, eps, originals, steps=10)
    found = summit(model, originals, objectives.familiarity(head), LINF, eps, found, steps=20)
    return round_to_8_bits(found.cpu(), images, LINF, eps)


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
