"""What each method adds to the one loop: how it starts, its loss, and how it finishes."""

import math
from contextlib import AbstractContextManager, nullcontext
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from torch import Generator, Tensor, nn
from torch.optim import SGD, AdamW, Optimizer

from gaussviz.data.images import Labelled, Split
from gaussviz.detectors.shore import set_shore
from gaussviz.device import has_bfloat16
from gaussviz.models import fused_lenet
from gaussviz.models.classifier import Classifier
from gaussviz.models.heads import SoftmaxHead, head_loss
from gaussviz.training import distributed
from gaussviz.training.optimisers import Muon
from gaussviz.training.recipes import Recipe, tables

# With Muon, so many times the recipe's learning rate:
KERNEL_RATE, SHIFT_RATE = 40, 10  # for the convolutions, and for the biases of batch normalisation


class Method:
    """Descend the head's own loss. This is all that softmax needs."""

    title: ClassVar[str] = "Softmax"
    summary: ClassVar[str] = "the usual classifier, which has no way to say “I don't know”"
    warm_start: ClassVar[bool] = False  # on a user's images, as many softmax epochs come first
    own_backbone: ClassVar[bool] = False  # it works on no other than the one that `folder_backbone` gives
    # The fields of its recipe for a user's images; None if it has none.
    folder_defaults: ClassVar[dict[str, Any] | None] = {"architecture": {"head": "softmax"}}

    @classmethod
    def folder_backbone(cls, side: int) -> dict[str, Any]:
        """The fields that describe its usual backbone, and how that is optimised, for images of this side."""
        return tables("folder")["compact"]

    def __init__(self, model: Classifier, recipe: Recipe) -> None:
        self.model, self.recipe = model, recipe
        device, traits = model.device, model.traits
        self.mixed = has_bfloat16(device) and (device.type == "cuda" or traits.cpu_bfloat16)
        if device.type == "cuda" and not (traits.keeps_lengths or traits.own_code):
            model.backbone.to(memory_format=torch.channels_last)
        self.stepped = model  # the same weights, in the form in which a training step is quickest
        if device.type == "cpu" and traits.fusable and fused_lenet.is_lenet(model.backbone, model.card.shape):
            fused = fused_lenet.FusedLeNet(model.backbone, torch.bfloat16 if has_bfloat16(device) else None)
            self.stepped = model.with_parts(backbone=nn.Sequential(fused))

    def head_groups(self) -> list[dict[str, Any]]:
        fresh = self.recipe.fresh_learning_rate if isinstance(self.model.head, SoftmaxHead) else None
        return [{"params": list(self.model.head.parameters()), "lr": fresh or self.recipe.learning_rate}]

    def optimisers(self) -> list[Optimizer]:
        """Each with its peak learning rate."""
        rate, decay = self.recipe.learning_rate, self.recipe.weight_decay
        free = {name: value for name, value in self.model.backbone.named_parameters() if value.requires_grad}
        apart: list[dict[str, Any]] = []
        if self.recipe.fresh_learning_rate:
            fresh = [free.pop(name) for name in list(free) if name.startswith("project.")]
            apart = [{"params": fresh, "lr": self.recipe.fresh_learning_rate}]
        if self.recipe.optimiser == "muon":
            kernels = [free.pop(name) for name in list(free) if free[name].ndim == 4]
            shifts = [free.pop(name) for name in list(free) if ".norm" in name and name.endswith("bias")]
            apart.append({"params": shifts, "lr": SHIFT_RATE * rate})
            return [self.adam([{"params": list(free.values())}, *apart]), Muon(kernels, KERNEL_RATE * rate)]
        groups = [{"params": list(free.values())}, *apart]
        if self.recipe.optimiser == "adam":
            return [self.adam(groups)]
        return [SGD(groups + self.head_groups(), rate, momentum=0.9, weight_decay=decay)]

    def adam(self, groups: list[dict[str, Any]]) -> Optimizer:
        rate, decay = self.recipe.learning_rate, self.recipe.weight_decay
        fused = self.model.device.type == "cpu" or None  # a GPU has a fast default of its own
        return AdamW(groups + self.head_groups(), rate, (0.9, 0.99), weight_decay=decay, fused=fused)

    def begin(self, training: Split) -> None:
        """Set the head up from the data, before the first step."""

    def train_mode(self) -> None:
        self.model.train()
        for name in self.recipe.frozen if self.recipe.frozen_statistics else ():
            self.model.backbone.get_submodule(name).eval()

    def before_step(self) -> None:
        self.model.zero_grad()

    def precision(self) -> AbstractContextManager[Any]:
        """bfloat16, where that is safe and fast."""
        return torch.autocast(self.model.device.type, torch.bfloat16) if self.mixed else nullcontext()

    def embed(self, images: Tensor) -> Tensor:
        """Distances and losses always get float32."""
        with self.precision():
            return self.stepped.embed(images).float()

    def loss(self, batch: Labelled, progress: float, rng: Generator) -> Tensor:
        """The batch's mean loss, `progress` (0 to 1) of the way through training."""
        head, features = self.model.head, self.embed(batch.images)
        if isinstance(head, SoftmaxHead):
            return F.cross_entropy(head.scores(features), batch.labels, label_smoothing=self.recipe.smoothing)
        return head_loss(head, features, batch.labels).mean()

    def after_step(self) -> None:
        """Keep the parameters where they belong."""

    def finish(self, training: Split, validation: Split) -> None:
        """Fit whatever is fitted to the final features."""
        if self.recipe.rejected:
            log_confidences = self.model.scores_all(distributed.features(self.model, validation))
            set_shore(self.model.head, log_confidences, self.recipe.rejected)


def class_means(features: Tensor, labels: Tensor, classes: int) -> Tensor:
    sums = features.new_zeros(classes, features.shape[1]).index_add_(0, labels, features)
    return sums / labels.bincount(minlength=classes).clamp(min=1)[:, None]


def on_a_ring(points: Tensor, radius: float) -> Tensor:
    """2-d points spaced evenly round the origin in their present order. Outliers land in the middle."""
    offsets = points - points.mean(dim=0)
    angles = offsets[:, 1].atan2(offsets[:, 0])
    even = angles.argsort().argsort() * (2 * math.pi / len(points))
    even += (angles - even).sin().mean().atan2((angles - even).cos().mean())
    return radius * torch.stack([even.cos(), even.sin()], dim=1)
