"""Everything a model says about some images, worked out in float64 so that the batch makes no difference."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from gaussviz.attacks.outcomes import STRANGER
from gaussviz.certificates.lipschitz import lipschitz_bound
from gaussviz.certificates.radii import Proof, radii
from gaussviz.models.classifier import Classifier


def headline_radius(record: Mapping[str, Any]) -> float | None:
    """How far the class is proven to stay or, for an outlier, how far it is proven to stay one."""
    return record.get("outlier_radius" if record.get("outlier") else "radius")


@dataclass(frozen=True)
class Verdicts:
    classes: tuple[str, ...]
    features: Tensor  # (N, d)
    log_confidences: Tensor  # (N, c)
    distances: Tensor | None  # (N, c), to the centroids of a head that has them
    outlier: Tensor  # (N,)
    proof: Proof

    def headline_radius(self, index: int = 0) -> float | None:
        return headline_radius(self.record(index))

    def presumed_labels(self) -> Tensor:
        """(N,): the model's answers, taken as the truth that an attack sets out to break."""
        return self.proof.label.masked_fill(self.outlier, STRANGER)

    def record(self, index: int = 0) -> dict[str, Any]:
        """One image's verdict in plain values. An outlier's label is its nearest class."""
        proof = self.proof
        return {
            "label": self.classes[proof.label[index]],
            "confidence": self.log_confidences[index].max().exp().item(),
            "outlier": bool(self.outlier[index]),
            "radius": proof.radius[index].item() if proof.proven else None,
            "outlier_radius": proof.outlier_radius[index].item() if proof.proven else None,
        }


class Judge:
    """A model's float64 copy and its Lipschitz bound, made once for any number of verdicts."""

    def __init__(self, model: Classifier) -> None:
        self.model = model.exact()
        self.lipschitz = lipschitz_bound(model)

    @torch.no_grad()
    def __call__(self, images: Tensor) -> Verdicts:
        model = self.model
        model.check(images)
        features = model.embed_all(images)
        log_confidences, distances = model.head(features), model.head.distances(features)
        return Verdicts(
            model.classes,
            features.cpu(),
            log_confidences.cpu(),
            None if distances is None else distances.cpu(),
            model.is_outlier(log_confidences).cpu(),
            radii(model.head, features, self.lipschitz).to("cpu"),
        )
