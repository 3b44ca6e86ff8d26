"""Deep deterministic uncertainty (Mukhoti et al. 2023)."""

from typing import ClassVar

import torch

from gaussviz.data.images import Split
from gaussviz.models.classifier import Classifier
from gaussviz.models.heads import DduHead
from gaussviz.training import distributed
from gaussviz.training.constraints import cap_norms
from gaussviz.training.methods.base import Method
from gaussviz.training.recipes import Recipe


class Ddu(Method):
    """A spectrally normalised softmax network, with Gaussians fitted to its features afterwards."""

    title = "DDU"
    summary = "softmax, with the density of its features as the measure of doubt"
    folder_defaults: ClassVar = {"architecture": {"head": "ddu"}, "norm_cap": 3.0}

    def __init__(self, model: Classifier, recipe: Recipe) -> None:
        super().__init__(model, recipe)
        assert recipe.norm_cap
        cap_norms(model.backbone, torch.zeros(1, *model.card.shape, device=model.device), recipe.norm_cap)

    def finish(self, training: Split, validation: Split) -> None:
        assert isinstance(self.model.head, DduHead)
        self.model.head.fit(*distributed.fitting_features(self.model, training))
