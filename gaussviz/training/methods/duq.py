"""Deterministic uncertainty quantification (van Amersfoort et al. 2020)."""

from typing import ClassVar

import torch
from pydantic import NonNegativeFloat, PositiveFloat
from torch import Generator, Tensor

from gaussviz.data.images import Labelled, Split
from gaussviz.models.card import Record
from gaussviz.models.classifier import Classifier
from gaussviz.models.heads import DuqHead, head_loss, own_class
from gaussviz.training import distributed
from gaussviz.training.methods.base import Method, class_means
from gaussviz.training.recipes import Recipe


class DuqSettings(Record):
    length_scale: PositiveFloat
    penalty: NonNegativeFloat  # weight of the two-sided gradient penalty
    momentum: PositiveFloat  # of the centroids' moving averages


class Duq(Method):
    """Binary cross-entropy and the two-sided gradient penalty, with centroids as moving averages."""

    title = "DUQ"
    summary = "a kernel round a centroid for each class, with a gradient penalty"
    warm_start = True
    folder_defaults: ClassVar = {
        "architecture": {"head": "duq"},
        "duq": {"length_scale": 0.3, "penalty": 0.05, "momentum": 0.999},
        "rejected": 0.05,
    }

    def __init__(self, model: Classifier, recipe: Recipe) -> None:
        super().__init__(model, recipe)
        assert isinstance(model.head, DuqHead)
        self.head, self.settings = model.head, recipe.method_settings(DuqSettings)
        self._seen: list[tuple[Tensor, Tensor]] = []  # the features and labels of this step

    @torch.no_grad()
    def begin(self, training: Split) -> None:
        """Start from the warm start's clusters, with projections that make a typical one σ wide.

        An untrained network has no clusters, so it gets a random head. Smaller projections would learn nothing.
        """
        classes, dim = self.head.sums.shape
        self.head.length_scale.fill_(self.settings.length_scale)
        self.head.counts.fill_(self.recipe.batch_size / classes)
        if not (self.recipe.warmup_epochs or self.recipe.start or self.recipe.pretrained):
            self.head.projections.copy_(torch.randn(classes, dim, dim) / dim**0.5)
            self.head.sums.copy_(
                self.settings.length_scale * torch.randn(classes, dim).to(self.head.sums) * self.head.counts[:, None]
            )
            return
        features, labels = distributed.fitting_features(self.model, training)
        means = class_means(features, labels, classes)
        scale = self.settings.length_scale / (features - means[labels]).std().clamp(min=1e-6)
        self.head.projections.copy_(scale * torch.eye(dim, device=features.device))
        self.head.sums.copy_(scale * means * self.head.counts[:, None])

    def before_step(self) -> None:
        super().before_step()
        self._seen = []

    def loss(self, batch: Labelled, progress: float, rng: Generator) -> Tensor:
        images = batch.images.clone().requires_grad_()
        features = self.embed(images)
        (gradient,) = torch.autograd.grad(self.head(features).exp().sum(), images, create_graph=True)
        penalty = (gradient.flatten(1).norm(dim=1) - 1).square().mean()
        self._seen.append((features.detach(), batch.labels))
        return head_loss(self.head, features, batch.labels).mean() + self.settings.penalty * penalty

    @torch.no_grad()
    def after_step(self) -> None:
        features, labels = (torch.cat(parts) for parts in zip(*self._seen, strict=True))
        members = own_class(self.head.sums.T, labels).to(features)
        sums = torch.einsum("nce,nc->ce", self.head.project(features), members)
        self.head.counts.lerp_(distributed.all_reduce(members.sum(dim=0)), 1 - self.settings.momentum)
        self.head.sums.lerp_(distributed.all_reduce(sums.contiguous()), 1 - self.settings.momentum)
