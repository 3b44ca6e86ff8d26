"""A model's features for a set of images: extracted once, then scored and drawn many ways."""

from dataclasses import dataclass

import torch
from torch import Tensor

from gaussviz.data.sets import DATA_SETS, Labelled, evaluation_split
from gaussviz.errors import InputError
from gaussviz.models.classifier import Classifier


@dataclass(frozen=True)
class Survey:
    """All on the CPU."""

    labels: Tensor  # (N,), −1 for images of no class
    features: Tensor  # (N, d)
    log_confidences: Tensor  # (N, c)
    outlier: Tensor  # (N,)
    score: Tensor  # (N,), higher is stranger

    @property
    def predicted(self) -> Tensor:
        return self.log_confidences.argmax(dim=1)

    @property
    def confidence(self) -> Tensor:
        return self.log_confidences.amax(dim=1).exp()

    def nearest(self, features: Tensor, count: int) -> tuple[Tensor, Tensor]:
        """The distances and indices of the images nearest to one point (d,)."""
        distances, indices = (self.features - features).norm(dim=1).topk(count, largest=False)
        return distances, indices

    def confusions(self) -> Tensor:
        """(c, c): how many images of each true class (row) are nearest to each class (column)."""
        classes = self.log_confidences.shape[1]
        return (self.labels * classes + self.predicted).bincount(minlength=classes**2).view(classes, classes)

    def most_confused(self) -> tuple[int, int]:
        both_ways = (self.confusions() + self.confusions().T + 1).triu(1)
        return divmod(int(both_ways.argmax()), len(both_ways))


@torch.no_grad()
def survey(model: Classifier, images: Labelled) -> Survey:
    features = model.embed_all(images.images)
    log_confidences = model.head(features)
    parts = (features, log_confidences, model.is_outlier(log_confidences), model.head.outlier_score(features))
    return Survey(images.labels, *(part.cpu() for part in parts))


def familiar_images(model: Classifier) -> Labelled:
    """The test images of the model's own data set."""
    known = DATA_SETS.get(model.card.data)
    if known is None or known.shape != model.card.shape or len(known.classes) != len(model.classes):
        raise InputError(f"This model's data set, '{model.card.data}', is not one that this gaussviz has images of.")
    return evaluation_split(model.card.data)


def centroid_agreement(model: Classifier, surveyed: Survey) -> int | None:
    """Theorem 1, measured: on how many images the nearest centroid is the predicted class. None without centroids."""
    head = model.exact().head
    features = surveyed.features.to(next(head.parameters()))
    distances = head.distances(features)
    return None if distances is None else int((distances.argmin(dim=1) == head(features).argmax(dim=1)).sum())
