"""The interval method: a Gauss head on a plain ReLU network, trained on its interval bounds in L∞.

It follows Gowal et al. (2018), with the batch normalisation and initialisation of Shi et al. (2021).
"""

import math
from typing import Any

import torch
import torch.nn.functional as F
from pydantic import NonNegativeFloat, PositiveFloat
from torch import Generator, Tensor, nn

from gaussviz.certificates.intervals import Interval, convolve
from gaussviz.data.images import Labelled, Split
from gaussviz.data.synthetic_outliers import synthetic_outliers
from gaussviz.models.card import Record
from gaussviz.models.classifier import Classifier
from gaussviz.models.heads import GaussHead, pick
from gaussviz.training.methods.base import Method
from gaussviz.training.recipes import Recipe

IMAGES_PER_OUTLIER = 8


class IntervalSettings(Record):
    eps: PositiveFloat  # the L∞ budget that the loss asks for
    greys: tuple[float, float] | None = None  # the pixel values between which a `clipped` backbone is not flat
    ramp: PositiveFloat  # the share of training over which the budget grows to that
    accuracy: NonNegativeFloat  # weight of the cross-entropy on clean images; the bounds' has weight 1
    sparsity: NonNegativeFloat  # weight of the weights' L1 norm, which is how fast intervals widen
    spread: PositiveFloat  # how far each centroid is from the origin, along an axis of its own
    shore: PositiveFloat  # images farther than this from their centroid are pulled in
    pull: NonNegativeFloat
    sea: PositiveFloat  # synthetic outliers nearer than this to a centroid are pushed out
    push: NonNegativeFloat
    outliers: tuple[str, ...]  # kinds of synthetic outlier


def _flat(values: Tensor) -> Tensor:
    """Flattened, with a gradient that goes back in the layout that it came in: mixed layouts are much slower."""
    if values.requires_grad and values.ndim == 4:
        values.register_hook(lambda gradient: gradient.contiguous(memory_format=torch.channels_last))
    return values.flatten(1)


def _normalised(layer: Any, norm: Any, values: Tensor) -> tuple[Tensor, Tensor]:
    """One weight and bias for a layer and its batch normalisation, under the statistics of its outputs `values`."""
    axes = [0, *range(2, values.ndim)]
    mean = values.mean(dim=axes)
    gain = norm.weight * (values.square().mean(dim=axes) - mean.square() + norm.eps).rsqrt()
    return (layer.weight.movedim(0, -1) * gain).movedim(-1, 0), (layer.bias - mean) * gain + norm.bias


class IntervalTraining(Method):
    title = "L∞-certified Gauss network"
    summary = "a Gauss network trained on its own interval bounds, so that a useful L∞ radius can be proven"
    own_backbone = True
    folder_defaults = None

    def __init__(self, model: Classifier, recipe: Recipe) -> None:
        super().__init__(model, recipe)
        assert isinstance(model.head, GaussHead)
        self.head, self.settings = model.head, recipe.method_settings(IntervalSettings)
        self.weighted = [layer for layer in model.backbone if isinstance(layer, nn.Conv2d | nn.Linear)]
        before = model.backbone[: list(model.backbone).index(self.weighted[0])]
        self.rising = nn.Sequential(model.normalise, *before)  # pixel by pixel, so it maps a box's ends to its ends
        self.norms = [layer for layer in model.backbone if isinstance(layer, nn.BatchNorm1d | nn.BatchNorm2d)]

    def head_groups(self) -> list[dict[str, Any]]:
        """The centroids stay where they start."""
        return []

    @torch.no_grad()
    def begin(self, training: Split) -> None:
        """Weights so small that an interval is as wide after a layer and its ReLU as it was before (Shi et al.)."""
        for layer in self.weighted[:-1]:
            layer.weight.normal_(0, math.sqrt(2 * math.pi) / layer.weight[0].numel())
        if greys := self.settings.greys:
            self.model.normalise.set(greys[:1], (greys[1] - greys[0],))
        self.head.centroids.copy_(self.settings.spread * torch.eye(*self.head.centroids.shape))

    def loss(self, batch: Labelled, progress: float, rng: Generator) -> Tensor:
        settings, labels, count = self.settings, batch.labels, len(batch.labels)
        outliers = synthetic_outliers(batch.images[: count // IMAGES_PER_OUTLIER + 1], settings.outliers, rng)
        grown = min(1, progress / settings.ramp)
        box = Interval.around(batch.images, settings.eps * grown**2 * (3 - 2 * grown))
        features, hidden = self._forward(torch.cat([batch.images, outliers]), box)
        distances = (features[:, None] - self.head.centroids.detach()).norm(dim=2)
        pull = (pick(distances[:count], labels) - settings.shore).relu().square().mean()
        push = (settings.sea - distances[count:].amin(dim=1)).relu().square().mean()
        return (
            F.cross_entropy(self._worst_scores(hidden, labels), labels)
            + settings.accuracy * F.cross_entropy(-distances[:count].square(), labels)
            + settings.pull * pull
            + settings.push * push
            + settings.sparsity * sum(layer.weight.abs().sum() for layer in self.weighted)
        )

    def _forward(self, images: Tensor, box: Interval) -> tuple[Tensor, Interval]:
        """The features (N, d) of `images`, and the range of the last layer's inputs over `box`."""
        values, *ends = (self.rising(part).to(memory_format=torch.channels_last) for part in (images, *box))
        box = Interval(*ends)
        for layer, norm in zip(self.weighted[:-1], self.norms, strict=True):
            if isinstance(layer, nn.Linear):
                values, box = _flat(values), Interval(*map(_flat, box))
            values = layer(values)
            operation = F.linear if isinstance(layer, nn.Linear) else convolve(layer)
            box = Interval(*map(F.relu, box.affine(operation, *_normalised(layer, norm, values))))
            values = norm(values).relu()
        return self.weighted[-1](_flat(values)), Interval(*map(_flat, box))

    def _worst_scores(self, hidden: Interval, labels: Tensor) -> Tensor:
        """(N, c): the most by which each class can lead the label. With γ = 1 for all, that is linear in `hidden`."""
        last, centroids = self.weighted[-1], self.head.centroids.detach()
        assert last.bias is not None
        weight, bias = 2 * centroids @ last.weight, 2 * centroids @ last.bias - centroids.square().sum(dim=1)
        middle = F.linear((hidden.lower + hidden.upper) / 2, weight, bias)
        reach = (weight - weight[labels, None]).abs() @ (hidden.upper - hidden.lower)[..., None] / 2
        return middle - pick(middle, labels)[:, None] + reach[..., 0]
