"""Networks to adopt, each with familiar images, unseen classes and far outliers. The data is in GAUSSVIZ_DATA."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import timm
import torch
import torch.nn.functional as F
from sklearn.linear_model import LogisticRegression
from torch import Tensor, nn
from torchvision.io import decode_image

from gaussviz.data import sets
from gaussviz.data.images import Labelled, shuffled
from gaussviz.filesystem import data_folder
from gaussviz.store.samples import image_set

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
COUNT = 300  # of the familiar test images, and of each kind of outlier


@dataclass(frozen=True)
class Case:
    network: nn.Module
    options: dict[str, Any]  # of gaussviz.adopt
    fitting: Labelled  # what it is adopted with: images that the network was not trained on
    familiar: Labelled
    unseen: Tensor
    far: Tensor


def _resized(images: Tensor, side: int) -> Tensor:
    return F.interpolate(images, side, mode="bicubic").clamp(0, 1)


def _normalised(images: Tensor) -> Tensor:
    return (images - torch.tensor(MEAN).view(3, 1, 1)) / torch.tensor(STD).view(3, 1, 1)


def cifar100(split: str, classes: range, each: slice, side: int) -> Labelled:
    """From the tree cifar100/<split>/<class>, with the classes in a fixed random order."""
    folders = sorted((data_folder() / "cifar100" / split).iterdir())
    named = [sorted(folders[k].iterdir()) for k in shuffled(100)[list(classes)].tolist()]
    files = [[own[n] for n in shuffled(len(own))[each].tolist()] for own in named]  # the names sort by subspecies
    images = torch.stack([decode_image(str(file)) for own in files for file in own]) / 255
    labels = torch.tensor([label for label, own in enumerate(files) for _ in own])
    return Labelled(_resized(images, side), labels).take(shuffled(len(labels)))


def svhn(side: int) -> Tensor:
    found = image_set("svhn-recropped", (3, 32, 32))
    assert found, "GAUSSVIZ_DATA lacks svhn-recropped"
    return _resized(found.images.take(slice(COUNT)).images, side)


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


def _photo_case(train: Callable[[Labelled], nn.Module], classes: int, taught: int, fitted: int, side: int) -> Case:
    """The network learns from `taught` images of each class, and is adopted with `fitted` others."""
    own, each = range(classes), -(-COUNT // classes)
    lessons = cifar100("train", own, slice(taught), side)
    return Case(
        train(Labelled(_normalised(lessons.images), lessons.labels)),
        {"mean": MEAN, "std": STD, "size": side},
        cifar100("train", own, slice(taught, taught + fitted), side),
        cifar100("test", own, slice(each), side),
        cifar100("test", range(50, 100), slice(COUNT // 50), side).images,
        svhn(side),
    )


def _dino() -> nn.Module:
    return timm.create_model("vit_small_patch14_dinov2.lvd142m", pretrained=True, img_size=98)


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
    "Fine-tuned ResNet-18, 10 classes": lambda: _photo_case(
        lambda data: _trained(_resnet(10), data, 2, 2e-3), 10, 150, 60, 64
    ),
    "Linear probe on ResNet-18, 50 classes": lambda: _photo_case(
        lambda data: _probed(_resnet(0), data), 50, 20, 20, 96
    ),
    "Linear probe on DINOv2-S, 10 classes": lambda: _photo_case(lambda data: _probed(_dino(), data), 10, 20, 40, 98),
    "Linear probe on DINOv2-S, 2 classes": lambda: _photo_case(lambda data: _probed(_dino(), data), 2, 50, 100, 98),
}
