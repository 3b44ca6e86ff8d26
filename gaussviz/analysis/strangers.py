"""Strange images, and how well a score tells them from familiar ones."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from gaussviz.attacks import objectives
from gaussviz.attacks.geometry import LINF, round_to_8_bits
from gaussviz.attacks.outcomes import STRANGER
from gaussviz.attacks.worst import summit
from gaussviz.data.sets import DATA_SETS, Labelled, evaluation_split
from gaussviz.models.classifier import Classifier

NOISE_IMAGES = 2000


def strange_sets(data: str) -> dict[str, str]:
    """The titles of the strange sets for a data set, by key."""
    own = DATA_SETS[data]
    unseen = {"unseen": "Unseen digits 5–9"} if data == "mnist5" else {}
    return {"other": DATA_SETS[own.stranger].title, **unseen, "noise": "Uniform noise"}


def as_strangers(images: Tensor) -> Labelled:
    return Labelled(images, torch.full((len(images),), STRANGER))


def strange_images(data: str, key: str) -> Labelled:
    own = DATA_SETS[data]
    if key == "noise":
        return as_strangers(
            torch.randint(256, (NOISE_IMAGES, *own.shape), generator=torch.Generator().manual_seed(0)) / 255
        )
    if key == "unseen":
        digits = evaluation_split("mnist")
        return as_strangers(digits.images[digits.labels >= len(own.classes)])
    return as_strangers(evaluation_split(own.stranger).images)


@torch.no_grad()
def disguise(model: Classifier, images: Tensor, eps: float) -> Tensor:
    """8-bit images within L∞ `eps` that the model's own outlier score finds as familiar as we can make them."""
    originals, head = images.to(model.device), model.head
    nearest = head(model.embed_all(originals)).argmax(dim=1)
    # Entropy is flat wherever softmax is sure, so climb toward the nearest class first and the score itself after.
    found = summit(model, originals, objectives.confidence(head, nearest), LINF, eps, originals, steps=10)
    found = summit(model, originals, lambda features: -head.outlier_score(features), LINF, eps, found, steps=20)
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
