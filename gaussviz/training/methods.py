"""What each method adds to the one loop: how it starts, its loss, and how it finishes."""

import math
from collections import deque
from typing import Any

import torch
import torch.nn.functional as F
from torch import Generator, Tensor
from torch.optim import SGD, AdamW, Optimizer

from gaussviz.attacks.climb import climb
from gaussviz.attacks.geometry import LINF
from gaussviz.data.sets import Labelled
from gaussviz.models.classifier import Classifier
from gaussviz.models.heads import DduHead, DuqHead, GaussHead
from gaussviz.models.losses import head_loss
from gaussviz.training.constraints import cap_norms
from gaussviz.training.recipes import Recipe


class Method:
    """Descend the head's own loss. This is all that softmax needs."""

    def __init__(self, model: Classifier, recipe: Recipe) -> None:
        self.model, self.recipe = model, recipe

    def parameter_groups(self) -> list[dict[str, Any]]:
        return [{"params": list(self.model.parameters())}]

    def optimisers(self) -> list[Optimizer]:
        """Each with its peak learning rate."""
        groups, rate, decay = self.parameter_groups(), self.recipe.learning_rate, self.recipe.weight_decay
        if self.recipe.optimiser == "adam":
            return [AdamW(groups, rate, betas=(0.9, 0.99), weight_decay=decay)]
        return [SGD(groups, rate, momentum=0.9, weight_decay=decay)]

    def begin(self, training: Labelled) -> None:
        """Set the head up from the data, before the first step."""

    def loss(self, batch: Labelled, progress: float, rng: Generator) -> Tensor:
        """The batch's mean loss, `progress` (0 to 1) of the way through training."""
        return head_loss(self.model.head, self.model.embed(batch.images), batch.labels).mean()

    def after_step(self) -> None:
        """Keep the parameters where they belong."""

    def finish(self, training: Labelled, validation: Labelled) -> None:
        """Fit whatever is fitted to the final features."""


def class_means(features: Tensor, labels: Tensor, classes: int) -> Tensor:
    members = F.one_hot(labels, classes).to(features)
    return members.T @ features / members.sum(dim=0).clamp(min=1)[:, None]


def on_a_ring(points: Tensor, radius: float) -> Tensor:
    """2-d points spaced evenly round the origin in their present order. Outliers land in the middle."""
    offsets = points - points.mean(dim=0)
    angles = offsets[:, 1].atan2(offsets[:, 0])
    even = angles.argsort().argsort() * (2 * math.pi / len(points))
    even += (angles - even).sin().mean().atan2((angles - even).cos().mean())
    return radius * torch.stack([even.cos(), even.sin()], dim=1)


class Gauss(Method):
    """The paper's method: centroids from the warm start's class means, then its loss with learned γ and δ."""

    @property
    def head(self) -> GaussHead:
        assert isinstance(self.model.head, GaussHead)
        return self.model.head

    def parameter_groups(self) -> list[dict[str, Any]]:
        return [
            {"params": list(self.model.backbone.parameters())},
            {"params": [self.head.centroids, self.head.gamma], "weight_decay": 0.0},
            {"params": [self.head.delta], "weight_decay": 5e-3},
        ]

    @torch.no_grad()
    def begin(self, training: Labelled) -> None:
        means = class_means(self.model.embed_all(training.images), training.labels, len(self.model.classes))
        ring = self.recipe.ring if means.shape[1] == 2 else None
        self.head.centroids.copy_(on_a_ring(means, ring) if ring else means)

    @torch.no_grad()
    def after_step(self) -> None:
        self.head.delta.clamp_(0.01, 0.9)
        self.head.gamma.clamp_(min=0.1)


class Adversarial(Method):
    """Train on L∞ PGD's images. The budget grows to its full size over the first tenth of training."""

    def loss(self, batch: Labelled, progress: float, rng: Generator) -> Tensor:
        assert self.recipe.at
        eps, steps = self.recipe.at.eps * min(1, 10 * progress), self.recipe.at.steps
        path = climb(
            self.model,
            batch.images,
            lambda features: head_loss(self.model.head, features, batch.labels),
            LINF,
            eps,
            [2.5 * eps / steps] * steps,
            start=batch.images + eps * LINF.sample(batch.images, rng),
        )
        return super().loss(Labelled(deque(path, maxlen=1)[0].images, batch.labels), progress, rng)


class Duq(Method):
    """Binary cross-entropy and the two-sided gradient penalty, with centroids as moving averages."""

    def __init__(self, model: Classifier, recipe: Recipe) -> None:
        super().__init__(model, recipe)
        assert isinstance(model.head, DuqHead)
        assert recipe.duq
        self.head, self.settings = model.head, recipe.duq

    @torch.no_grad()
    def begin(self, training: Labelled) -> None:
        """Start from the warm start's clusters, with projections that make a typical one σ wide."""
        classes, dim = self.head.sums.shape
        features = self.model.embed_all(training.images)
        means = class_means(features, training.labels, classes)
        scale = self.settings.length_scale / (features - means[training.labels]).std()
        self.head.length_scale.fill_(self.settings.length_scale)
        self.head.projections.copy_(scale * torch.eye(dim, device=features.device))
        self.head.counts.fill_(self.recipe.batch_size / classes)
        self.head.sums.copy_(scale * means * self.head.counts[:, None])

    def loss(self, batch: Labelled, progress: float, rng: Generator) -> Tensor:
        images = batch.images.clone().requires_grad_()
        features = self.model.embed(images)
        (gradient,) = torch.autograd.grad(self.head(features).exp().sum(), images, create_graph=True)
        penalty = (gradient.flatten(1).norm(dim=1) - 1).square().mean()
        self._seen = features.detach(), batch.labels
        return head_loss(self.head, features, batch.labels).mean() + self.settings.penalty * penalty

    @torch.no_grad()
    def after_step(self) -> None:
        features, labels = self._seen
        members = F.one_hot(labels, len(self.head.counts)).to(features)
        self.head.counts.lerp_(members.sum(dim=0), 1 - self.settings.momentum)
        self.head.sums.lerp_(
            torch.einsum("nce,nc->ce", self.head.project(features), members), 1 - self.settings.momentum
        )


class Ddu(Method):
    """A spectrally normalised softmax network, with Gaussians fitted to its features afterwards."""

    def __init__(self, model: Classifier, recipe: Recipe) -> None:
        super().__init__(model, recipe)
        assert recipe.norm_cap
        cap_norms(model.backbone, torch.zeros(1, *model.card.shape, device=model.device), recipe.norm_cap)

    def finish(self, training: Labelled, validation: Labelled) -> None:
        assert isinstance(self.model.head, DduHead)
        self.model.head.fit(self.model.embed_all(training.images), training.labels)
