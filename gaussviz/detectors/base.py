"""What every outlier score has in common."""

from abc import ABC, abstractmethod
from typing import ClassVar

import torch
from torch import Tensor

from gaussviz.models.classifier import Classifier
from gaussviz.models.heads import by_rows


class Detector(ABC):
    """Scores a model's penultimate features (N, d). A higher score is stranger."""

    title: ClassVar[str]
    needs_fitting: ClassVar[bool] = False  # to the features of some training images
    needs_rivals: ClassVar[bool] = False  # it compares classes, so one alone is no use to it
    axis: str  # what `reading` measures
    reading_range: tuple[float, float] | None = None  # None where it has no natural ends
    shore: float | None = None  # the score above which the model itself rejects an image

    def __init__(self, model: Classifier) -> None:
        self.model = model

    def fit(self, features: Tensor, labels: Tensor) -> None:  # noqa: B027 (most need no fitting)
        """Learn what is familiar from training images' features (N, d) and labels (N,)."""

    @abstractmethod
    def score(self, features: Tensor) -> Tensor:
        """(N,), differentiable, for as many features as fit in memory."""

    @torch.no_grad()
    def score_all(self, features: Tensor) -> Tensor:
        """`score` for any number of features, on the CPU."""
        return by_rows(self.model.head, lambda rows: self.score(rows.to(self.model.device)).cpu(), features)

    def reading(self, scores: Tensor) -> Tensor:
        """The scores as the detector's own paper plots them."""
        return scores
