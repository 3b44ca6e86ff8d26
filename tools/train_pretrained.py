"""The recipe of cifar10-gauss-pretrained and cifar100-gauss-pretrained: `python -m tools.train_pretrained NAME WORK`.

The paper's Gauss head and loss are trained behind one linear layer, on the features of a frozen DINOv2-S. It ships the
model's own weights, with its results on their card. Stopped, it goes on with the features that are in the folder WORK.
"""

from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import torch
import typer
from torch import Tensor, nn

from gaussviz.adoption.linear import fit_linear
from gaussviz.data.images import Split
from gaussviz.data.sets import training_data
from gaussviz.data.synthetic_outliers import synthetic_outliers
from gaussviz.detectors.metrics import detection
from gaussviz.detectors.shore import set_shore
from gaussviz.inference.card_results import measure
from gaussviz.inference.features import images_of, usual_outlier_sets
from gaussviz.listener import QUIET
from gaussviz.models.classifier import Classifier
from gaussviz.models.heads import GaussHead, head_loss
from gaussviz.models.reference import Reference
from gaussviz.store import derived, hub
from tools.backbone_features import classifier, features


class Settings(NamedTuple):
    data: str
    training_images: int
    dim: int
    spread: float  # how far from their middle the centroids start
    epochs: int
    learning_rate: float = 0.001
    weight_decay: float = 0.05
    batch_size: int = 256
    validation_images: int = 2000
    rejected: float = 0.05
    outlier_images: int = 1600  # synthetic, as cifar10-gauss has them; without any, noise lies among the islands
    outliers: tuple[str, ...] = ("patches", "values", "tiles", "noise", "patches", "flat")
    depth: float = 12.0  # how far below log τ they are pushed, which must outreach the widening of the shore
    weight: float = 0.3


RECIPES = {
    "cifar10-gauss-pretrained": Settings("cifar10", 22_000, 16, 4, epochs=6),
    "cifar100-gauss-pretrained": Settings("cifar100-sorted", 24_000, 100, 4, epochs=15),
}


@torch.enable_grad()
def fit_head(
    project: nn.Linear, head: GaussHead, points: Tensor, labels: Tensor, strange: Tensor, settings: Settings
) -> None:
    """Centroids stay at the corners of a simplex, since learned ones sink into fewer dimensions."""
    mean, scale = points.mean(dim=0), points.std(dim=0).mean()
    points, steps = (points - mean) / scale, settings.epochs * -(-len(labels) // settings.batch_size)
    strange = (strange - mean) / scale
    head.centroids.copy_(settings.spread * torch.eye(*head.centroids.shape))
    project.weight.zero_()
    project.bias.copy_(head.centroids.mean(dim=0))
    groups: list[dict[str, Any]] = [
        {"params": [project.weight]},
        {"params": [project.bias, head.gamma, head.delta], "weight_decay": 0},
    ]
    for parameter in (*project.parameters(), head.gamma, head.delta):
        parameter.requires_grad_()
    optimiser = torch.optim.AdamW(groups, weight_decay=settings.weight_decay)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, settings.learning_rate, steps)
    for _ in range(settings.epochs):
        for rows in torch.randperm(len(labels)).split(settings.batch_size):
            optimiser.zero_grad()
            outliers = project(strange[torch.randint(len(strange), (len(rows) // 4,))])
            too_near = (head(outliers).amax(dim=1) - head.log_tau + settings.depth).relu().mean()
            (head_loss(head, project(points[rows]), labels[rows]).mean() + settings.weight * too_near).backward()
            optimiser.step()
            schedule.step()
            head.delta.data.clamp_(0.01, 0.9)
            head.gamma.data.clamp_(min=0.1)
    project.requires_grad_(False).weight.div_(scale)
    project.bias.sub_(project.weight @ mean)
    head.requires_grad_(False)


def _results(model: Classifier, linear: nn.Linear, labels: Tensor, placed: dict[str, Tensor]) -> dict[str, float]:
    """Beside those of the softmax head `linear`, whose outlier score is max-logit. The test set comes first."""
    gauss = {key: model.head(model.backbone[-1](each)) for key, each in placed.items()}
    softmax, (own, *others) = {key: linear(each) for key, each in placed.items()}, placed
    results = {"softmax_accuracy": float((softmax[own].argmax(dim=1) == labels).double().mean())}
    for head, scores in (("gauss", gauss), ("softmax", softmax)):
        familiar = -scores[own].amax(dim=1)
        for key in others:
            strange = -scores[key].amax(dim=1)
            results[f"{head}_auroc_{key}"] = detection(familiar, strange).auroc
            results[f"{head}_rejected_{key}"] = float((strange > familiar.quantile(0.95)).double().mean())
    return results


def _publish(name: str, model: Classifier, placed: dict[str, Tensor]) -> None:
    """With the features that its maps need."""
    hub.write_fitted(name, model)
    for key in (model.card.data, usual_outlier_sets(model.card)["other"]):
        images = images_of(model, key)
        assert images
        derived.write_features(model.weights_hash(), images, placed[key], shipped=True)


@torch.no_grad()
def main(name: str, work: Path) -> None:
    torch.manual_seed(0)
    whole = training_data((settings := RECIPES[name]).data)
    training = whole.training.part(slice(settings.training_images))
    data = replace(whole, training=training, validation=whole.validation.part(slice(settings.validation_images)))
    model, bare = classifier(data.description, settings.dim), classifier(data.description)
    project, head = model.backbone.project, model.head
    assert isinstance(project, nn.Linear)
    assert isinstance(head, GaussHead)

    def pixels(key: str) -> Split:
        images = images_of(model, key)
        assert images, f"GAUSSVIZ_DATA lacks {key}"
        return images.images

    fitted, validation = (features(bare, part, work, exact=False) for part in (training, data.validation))
    seeds = training.take(slice(settings.outlier_images))
    made = synthetic_outliers(seeds.images, settings.outliers, torch.Generator().manual_seed(0))
    strange = features(bare, Split.of((255 * made).round().byte(), seeds.labels), work, exact=False)
    fit_head(project, head, fitted, training.labels, strange, settings)
    set_shore(head, head(project(validation)), settings.rejected)
    keys = (settings.data, *usual_outlier_sets(model.card).values())
    placed = {key: features(bare, pixels(key), work, exact=True) for key in keys}
    recipe = {"script": "tools/train_pretrained.py"} | settings._asdict()
    results = _results(model, fit_linear(fitted, training.labels, len(model.classes)), data.test.labels, placed)
    model.card = model.card.model_copy(update={"recipe": recipe, "results": results})
    model.reference = Reference.of(project(fitted), training.labels)
    measure(model, data, project(validation), project(placed[settings.data]), QUIET)
    _publish(name, model, {key: project(found) for key, found in placed.items()})


if __name__ == "__main__":
    typer.run(main)
