"""The training images of which a model keeps both the features and a thumbnail."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from gaussviz.data.images import ImageSet, Split, rank_in_class
from gaussviz.inference.features import ScoredFeatures, score_features
from gaussviz.models.classifier import Classifier
from gaussviz.store.samples import training_thumbnails


class PicturedFeatures(NamedTuple):
    scored: ScoredFeatures
    thumbnails: Split  # in the same order


def thumbnail_rows(labels: Tensor, thumbnails: Split) -> Tensor:
    """(n,): the thumbnail of each kept training image, or −1. Both are the first of each class, in the same order."""
    rows, ranks = torch.full_like(labels, -1), rank_in_class(labels)
    for label in labels.unique():
        pictured = (thumbnails.labels == label).nonzero()[:, 0]
        own = (labels == label) & (ranks < len(pictured))
        rows[own] = pictured[ranks[own]]
    return rows


def training_images(model: Classifier) -> PicturedFeatures | None:
    """A smoothed classifier keeps single noisy copies, which are not where it would put those images."""
    if not model.reference or model.traits.smoothed or not (found := training_thumbnails(model.card.data)):
        return None
    if not (kept := (rows := thumbnail_rows(model.reference.labels, found.images)) >= 0).any():
        return None
    scored = score_features(model, model.reference.features[kept].float(), model.reference.labels[kept])
    return PicturedFeatures(scored, found.images.part(rows[kept]))


def beside(test: ImageSet, thumbnails: Split) -> ImageSet:
    """The test images at the thumbnails' size, and then those."""
    height, width = thumbnails.pixels.shape[2:]
    small = [F.adaptive_avg_pool2d(images, (height, width)) for images, _ in test.images.batches(64)]
    pixels = (255 * torch.cat([*small, thumbnails.take().images])).round().byte()
    return ImageSet(
        test.key, test.title, test.classes, Split.of(pixels, torch.cat([test.images.labels, thumbnails.labels]))
    )
