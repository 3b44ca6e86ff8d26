"""`predict`: a class, a confidence and "I don't know" for each image."""

from typing import NamedTuple

from torch import Tensor, nn

from gaussviz.models.plain import as_classifier


class Prediction(NamedTuple):
    """Each (N,), on the images' device."""

    label: Tensor  # the index of the most confident class, also for an outlier
    confidence: Tensor
    outlier: Tensor  # no class accepts the image


def predict(model: nn.Module, images: Tensor) -> Prediction:
    """`model` is a gaussviz model, or any nn.Module that returns logits. Only one with islands finds outliers."""
    classifier = as_classifier(model, images)
    log_confidences = classifier.scores_all(classifier.embed_all(images)).to(images.device)
    top, label = log_confidences.max(dim=1)
    return Prediction(label, top.exp(), classifier.is_outlier(log_confidences))
