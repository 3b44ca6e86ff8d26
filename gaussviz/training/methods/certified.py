"""The certified method: a Gauss head on a 1-Lipschitz backbone, trained on the certified radius itself."""

import math
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from pydantic import NonNegativeFloat, PositiveFloat
from torch import Generator, Tensor
from torch.optim import Optimizer

from gaussviz.data.images import Labelled, Split
from gaussviz.data.synthetic_outliers import synthetic_outliers
from gaussviz.detectors.shore import set_shore
from gaussviz.models.card import Record
from gaussviz.models.classifier import Classifier
from gaussviz.models.heads import GaussHead, own_class, pick
from gaussviz.training import distributed
from gaussviz.training.constraints import make_orthogonal
from gaussviz.training.methods.base import Method, class_means, on_a_ring
from gaussviz.training.optimisers import OrthonormalDescent
from gaussviz.training.recipes import Recipe, tables

IMAGES_PER_OUTLIER = 8
_AVERAGED_VALUES = 2**26  # of pixels, for the classes' mean images


class CertifiedSettings(Record):
    angle: PositiveFloat  # the peak learning rate of the orthonormal matrices; `learning_rate` is for the rest
    margin: PositiveFloat  # the L2 radius that the loss asks for, reached halfway through
    sharpness: PositiveFloat  # the factor inside the cross-entropy
    forgiveness: NonNegativeFloat = 0  # the share of its pull that an image loses while it has under half the margin
    accuracy: NonNegativeFloat  # weight of the same cross-entropy without a margin
    spread: PositiveFloat  # how far from their middle the centroids start
    shore: PositiveFloat  # images farther than this from their centroid are pulled in
    pull: NonNegativeFloat
    sea: PositiveFloat  # synthetic outliers nearer than this to a centroid are pushed out
    push: NonNegativeFloat
    outliers: tuple[str, ...]  # kinds of synthetic outlier
    rejected: PositiveFloat  # share of the validation images that γ leaves below τ


class Certified(Method):
    title = "Certified Gauss network"
    summary = "a Gauss network built to move slowly, so that a useful L2 radius can be proven"
    own_backbone = True
    folder_defaults: ClassVar = {
        "architecture": {"head": "gauss"},
        "certified": {
            "angle": 0.04,
            "margin": 0.4,
            "sharpness": 10.0,
            "accuracy": 0.0,
            "spread": 1.5,
            "shore": 0.7,
            "pull": 0.05,
            "sea": 2.5,
            "push": 0.03,
            "outliers": ["noise", "wisps"],
            "rejected": 0.02,
        },
    }

    @classmethod
    def folder_backbone(cls, side: int) -> dict[str, Any]:
        halvings, fields = math.ceil(math.log2(side / 4)), tables("folder")["lipschitz"]
        layers = [{"channels": min(32 + 48 * n, 128), "kernel": 4, "stride": 2, "padding": 1} for n in range(halvings)]
        return fields | {"architecture": fields["architecture"] | {"convolutions": layers}}

    def __init__(self, model: Classifier, recipe: Recipe) -> None:
        super().__init__(model, recipe)
        assert isinstance(model.head, GaussHead)
        self.head, self.settings = model.head, recipe.method_settings(CertifiedSettings)
        make_orthogonal(model.backbone)

    def head_groups(self) -> list[dict[str, Any]]:
        return [{"params": [self.head.centroids]}]

    def optimisers(self) -> list[Optimizer]:
        parameters = list(self.model.backbone.parameters())
        biases, matrices = ([part for part in parameters if (part.ndim > 1) == wanted] for wanted in (False, True))
        return [self.adam([{"params": biases}]), OrthonormalDescent(matrices, self.settings.angle)]

    @torch.no_grad()
    def begin(self, training: Split) -> None:
        """Lay the centroids out as the classes' mean images lie, so that similar classes start as neighbours."""
        classes, dim = self.head.centroids.shape
        images, labels = training.at_most(max(classes, _AVERAGED_VALUES // training.pixels[0].numel())).take()
        means = class_means(images.flatten(1), labels, classes).cpu()
        left, lengths, _ = torch.linalg.svd(means - means.mean(dim=0), full_matrices=False)
        layout = F.pad(left * lengths, (0, dim - len(lengths)))
        layout = on_a_ring(layout, 1) if dim == 2 else layout / layout.norm(dim=1).mean().clamp(min=1e-9)
        self.head.centroids.copy_(self.settings.spread * layout)

    def loss(self, batch: Labelled, progress: float, rng: Generator) -> Tensor:
        settings, count = self.settings, len(batch.labels)
        outliers = synthetic_outliers(batch.images[: count // IMAGES_PER_OUTLIER + 1], settings.outliers, rng)
        features = self.model.embed(torch.cat([batch.images, outliers]))
        distances = (features[:, None] - self.head.centroids).norm(dim=2)
        pull = (pick(distances[:count], batch.labels) - settings.shore).relu().square().mean()
        push = (settings.sea - distances[count:].amin(dim=1)).relu().square().mean()
        return (
            self._margin_loss(distances[:count], batch.labels, progress) + settings.pull * pull + settings.push * push
        )

    def _margin_loss(self, distances: Tensor, labels: Tensor, progress: float) -> Tensor:
        """Cross-entropy over sharpness·(margin − ρ_l), where ρ_l is the distance to the border with class l."""
        settings, centroids, own = self.settings, self.head.centroids, own_class(distances, labels)
        apart = (centroids[:, None] - centroids).norm(dim=2)[labels] + own
        borders = (distances.square() - pick(distances, labels)[:, None].square()) / (2 * apart)

        def shortfall(margin: float) -> Tensor:
            return (settings.sharpness * (margin - borders)).masked_fill(own, 0).logsumexp(dim=1)

        margin = settings.margin * min(1, 2 * progress)
        robust = shortfall(margin) - settings.forgiveness * shortfall(margin / 2)
        return (robust + settings.accuracy * shortfall(0)).mean()

    @torch.no_grad()
    def finish(self, training: Split, validation: Split) -> None:
        """One γ for all classes, such that the chosen share of the validation images lies past the shore."""
        log_confidences = self.model.scores_all(distributed.features(self.model, validation))
        set_shore(self.head, log_confidences, self.settings.rejected)
