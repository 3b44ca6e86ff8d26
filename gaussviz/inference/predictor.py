"""Everything a model says about some images, worked out in float64 so that the batch makes no difference."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from gaussviz.certificates.radii import Proof, Prover
from gaussviz.data.split import NO_CLASS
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

    def top_two(self) -> tuple[int, int]:
        """The first image's nearest class and its nearest rival."""
        first, second = self.log_confidences[0].topk(2).indices.tolist()
        return first, second

    def presumed_labels(self, truth: int | None = None) -> Tensor:
        """(N,): the model's answers, taken as what an attack sets out to break.

        An outlier belongs to no class, unless its nearest one is known to be the `truth`.
        """
        label = self.proof.label
        return label.masked_fill(self.outlier & (label != (NO_CLASS if truth is None else truth)), NO_CLASS)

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


class Predictor(Prover):
    """Gives any number of verdicts for one model."""

    def __init__(self, model: Classifier) -> None:
        super().__init__(model)
        self.model = model

    @torch.no_grad()
    def __call__(self, images: Tensor) -> Verdicts:
        self.model.check(images)
        features = self.embed(images)
        log_confidences, distances = self.head(features), self.head.distances(features)
        return Verdicts(
            self.model.classes,
            features.cpu(),
            log_confidences.cpu(),
            None if distances is None else distances.cpu(),
            self.model.is_outlier(log_confidences).cpu(),
            self.prove(features).to("cpu"),
        )
