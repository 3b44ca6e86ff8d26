"""Networks to adopt, each with familiar images, unseen classes and far outliers."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import timm
import torch
import torch.nn.functional as F
from sklearn.linear_model import LogisticRegression
from torch import Tensor, nn

from gaussviz.data import sets
from gaussviz.data.images import Labelled, shuffled
from gaussviz.data.sources import open_source
from gaussviz.data.sources.pixel_cache import build_pixel_cache
from gaussviz.listener import SILENT

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


@dataclass(frozen=True)
class Case:
    network: nn.Module
    options: dict[str, Any]  # of gaussviz.adopt
    fitting: Labelled  # what it is adopted with: images that the network was not trained on
    familiar: Labelled
    unseen: Tensor
    far: Tensor


def _normalised(images: Tensor) -> Tensor:
    return (images - torch.tensor(MEAN).view(3, 1, 1)) / torch.tensor(STD).view(3, 1, 1)


def photos(name: str, split: str, side: int, classes: range | None = None) -> Labelled:
    """From the tree <name>/<split>/<class> in GAUSSVIZ_TEST_SETS, shuffled."""
    source = open_source(Path(os.environ["GAUSSVIZ_TEST_SETS"], name, split), SILENT)
    found = build_pixel_cache(source, (3, side, side), 1, SILENT).images
    found = found.part(shuffled(len(found)))
    return found.take(slice(None) if classes is None else torch.isin(found.labels, torch.tensor(classes)))


def trials(name: str, known: int, side: int) -> tuple[Labelled, Tensor, Tensor]:
    """The test images of a set's first `known` classes, those of its others, and those of the other set."""
    test, other = photos(name, "test", side), "imagenette" if name == "flowers" else "flowers"
    return test.take(test.labels < known), test.images[test.labels >= known], photos(other, "test", side).images


def _trained(network: nn.Module, data: Labelled, epochs: int, rate: float) -> nn.Module:
    optimiser = torch.optim.AdamW(network.train().parameters(), rate)
    batches = [rows for _ in range(epochs) for rows in torch.randperm(len(data.labels)).split(50)]
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, rate, total_steps=len(batches))
    for rows in batches:
        optimiser.zero_grad()
        F.cross_entropy(network(data.images[rows]), data.labels[rows]).backward()
        optimiser.step()
        schedule.step()
    return network.eval()


@torch.no_grad()
def _probed(backbone: nn.Module, data: Labelled) -> nn.Module:
    features = torch.cat([backbone.eval()(batch) for batch in data.images.split(25)])
    fitted = LogisticRegression(C=0.1, max_iter=300).fit(features, data.labels)
    linear = nn.Linear(features.shape[1], len(fitted.coef_))
    linear.load_state_dict({"weight": torch.tensor(fitted.coef_), "bias": torch.tensor(fitted.intercept_)})
    return nn.Sequential(backbone, linear)


def _photo_case(train: Callable[[Labelled], nn.Module], name: str, known: int, side: int) -> Case:
    """The network learns from half of the training images, and is adopted with the others."""
    given = photos(name, "train", side, range(known))
    lessons = given.take(slice(0, None, 2))
    network = train(Labelled(_normalised(lessons.images), lessons.labels))
    options = {"mean": MEAN, "std": STD, "size": side}
    return Case(network, options, given.take(slice(1, None, 2)), *trials(name, known, side))


def fine_tuned(network: nn.Module, lessons: Labelled) -> nn.Module:
    return _trained(network, Labelled(_normalised(lessons.images), lessons.labels), 6, 2e-3)


def _resnet(classes: int) -> nn.Module:
    return timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=classes)


def digit_cnn() -> Case:
    layers = (nn.Conv2d(1, 16, 5, 2), nn.ReLU(), nn.Conv2d(16, 32, 3, 2), nn.ReLU(), nn.Flatten())
    network, data = (
        nn.Sequential(*layers, nn.Linear(800, 64), nn.ReLU(), nn.Linear(64, 5)),
        sets.training_data("mnist5"),
    )
    digits = sets.evaluation_split("mnist")
    return Case(
        _trained(network, data.training.take(slice(20_000)), 1, 5e-3),
        {},
        data.validation.take(slice(1000)),
        data.test.take(slice(1000)),
        digits.images[digits.labels >= 5][:1000],
        sets.evaluation_split("fashion").images[:1000],
    )


CASES: dict[str, Callable[[], Case]] = {
    "Small CNN, digits 0–4": digit_cnn,
    "Fine-tuned ResNet-18, 4 flowers": lambda: _photo_case(
        lambda data: _trained(_resnet(4), data, 6, 2e-3), "flowers", 4, 128
    ),
    "ResNet-18 probe, 7 of Imagenette": lambda: _photo_case(
        lambda data: _probed(_resnet(0), data), "imagenette", 7, 160
    ),
}
