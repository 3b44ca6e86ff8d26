"""The paper's method."""

import math
from typing import Any, ClassVar

import torch
from pydantic import PositiveFloat
from torch import Generator, Tensor, nn

from gaussviz.data.images import Labelled, Split
from gaussviz.data.synthetic_outliers import synthetic_outliers
from gaussviz.models.card import Record
from gaussviz.models.classifier import Classifier
from gaussviz.models.heads import GaussHead, head_loss
from gaussviz.training import distributed
from gaussviz.training.methods.base import Method, class_means, on_a_ring
from gaussviz.training.recipes import Recipe

_RESCALING_IMAGES = 4000


def _aim(layer: nn.Linear, inputs: Tensor, targets: Tensor) -> None:
    """Set a linear layer, by ridge regression, to take each input as near to its target as it can."""
    centred = (inputs - inputs.mean(dim=0)).cpu().double()
    scatter = centred.T @ centred
    ridge = (1e-3 + inputs.shape[1] / len(inputs)) * scatter.diagonal().mean() + 1e-9
    layer.weight.copy_(
        torch.linalg.solve(scatter + ridge * torch.eye(len(scatter)), centred.T @ targets.cpu().double()).T
    )
    layer.bias.copy_(targets.mean(dim=0) - layer.weight @ inputs.mean(dim=0))


def _flattened(points: Tensor) -> Tensor:
    """Their first two principal components, so that classes that are alike become neighbours."""
    return torch.linalg.svd((points - points.mean(dim=0)).cpu(), full_matrices=False).U[:, :2].to(points)


def _evened(points: Tensor) -> Tensor:
    """Centred, with the square root of their spread along each principal axis: classes that are alike move apart."""
    left, spreads, right = torch.linalg.svd((points - points.mean(dim=0)).cpu(), full_matrices=False)
    return (left * spreads.sqrt() @ right).to(points)


class GaussSettings(Record):
    """What the paper does not have. Without any `outliers` the loss is the paper's alone."""

    # Centroids are evened out and then stay. With many classes, learned ones sink into fewer dimensions.
    fixed_centroids: bool = False
    outliers: tuple[str, ...] = ()  # kinds of synthetic outlier
    share: PositiveFloat = 0.375  # so many outliers for each training image
    depth: PositiveFloat = 2.0  # they are pushed until their log-confidence is this far below the shore
    weight: PositiveFloat = 0.3


class Gauss(Method):
    """The paper's method: centroids from the warm start's class means, then its loss with learned γ and δ."""

    title = "Gauss network"
    summary = "the paper's method, in which confidence falls with distance from a centroid"
    warm_start = True
    folder_defaults: ClassVar = {
        "architecture": {"head": "gauss"},
        "gauss": {"outliers": ["values", "noise", "flat", "patches", "tiles"], "share": 0.25},
        "rejected": 0.05,
    }

    def __init__(self, model: Classifier, recipe: Recipe) -> None:
        super().__init__(model, recipe)
        self.settings = recipe.method_settings(GaussSettings)

    @property
    def head(self) -> GaussHead:
        assert isinstance(self.model.head, GaussHead)
        return self.model.head

    def head_groups(self) -> list[dict[str, Any]]:
        centroids = {"lr": 0.0} if self.settings.fixed_centroids else {}
        return [
            {"params": [self.head.centroids], "weight_decay": 0.0} | centroids,
            {"params": [self.head.gamma], "weight_decay": 0.0},
            {"params": [self.head.delta], "weight_decay": 5e-3},
        ]

    @torch.no_grad()
    def begin(self, training: Split) -> None:
        project = getattr(self.model.backbone, "project", None)
        trunk = self.model if project is None else self.model.with_parts(backbone=self.model.backbone[:-1])
        inputs, labels = distributed.fitting_features(trunk, training)
        means, ring = class_means(inputs, labels, len(self.model.classes)), self.recipe.flat_ring
        if ring:
            centroids = on_a_ring(means if project is None else _flattened(means), ring)
        else:
            centroids = means if project is None else project(means)
        if project is not None:
            centroids = _evened(centroids) if self.settings.fixed_centroids else centroids
            _aim(project, inputs, centroids[labels])
        self.head.centroids.copy_(centroids)
        if project is not None and ring:  # islands start as wide as the classes are
            self.head.gamma.fill_((1 / (project(inputs) - centroids[labels]).square().sum(dim=1).mean()).clamp(0.1, 1))
        elif project is not None:
            self._rescale(project, project(inputs[:_RESCALING_IMAGES]), labels[:_RESCALING_IMAGES])

    def _rescale(self, project: nn.Linear, features: Tensor, labels: Tensor) -> None:
        """Softmax leaves features at any size. Take the one at which the Gauss loss is lowest, by trying γ for it."""
        spread = (features - features.mean(dim=0)).square().sum(dim=1).mean().clamp(min=1e-12)
        tried, losses = torch.logspace(-1, 2, 25, device=features.device) / spread, []
        for gamma in tried:
            self.head.gamma.fill_(gamma)
            losses.append(head_loss(self.head, features, labels).mean())
        self.head.gamma.fill_(1)
        for part in (project.weight, project.bias, self.head.centroids):
            part.mul_(tried[torch.stack(losses).argmin()].sqrt())

    def loss(self, batch: Labelled, progress: float, rng: Generator) -> Tensor:
        settings, count = self.settings, len(batch.labels)
        if not settings.outliers:
            return super().loss(batch, progress, rng)
        outliers = synthetic_outliers(batch.images[: math.ceil(settings.share * count)], settings.outliers, rng)
        features = self.embed(torch.cat([batch.images, outliers]))
        too_near = self.head(features[count:]).amax(dim=1) - (self.head.log_tau - settings.depth)
        return head_loss(self.head, features[:count], batch.labels).mean() + settings.weight * too_near.relu().mean()

    @torch.no_grad()
    def after_step(self) -> None:
        self.head.delta.clamp_(0.01, 0.9)
        self.head.gamma.clamp_(min=0.1)
