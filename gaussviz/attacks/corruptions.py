"""Everyday damage, at five severities. It knows nothing of the model, and has no budget."""

import math
from collections.abc import Callable, Iterator
from types import ModuleType

import torch
from torch import Generator, Tensor

from gaussviz.attacks.base import Attack, AttackInputs, Frame
from gaussviz.data.prepare import to_picture
from gaussviz.inference.rough import quick_features
from gaussviz.models.classifier import Classifier


def _transforms() -> ModuleType:
    from torchvision.transforms.v2 import functional  # takes seconds to import

    return functional


def blur(images: Tensor, share: float, _: Generator) -> Tensor:
    """σ is a share of the image's side."""
    side = min(images.shape[2:])
    return _transforms().gaussian_blur(images, 2 * min(math.ceil(3 * share * side), side - 1) + 1, share * side)


def noise(images: Tensor, sigma: float, rng: Generator) -> Tensor:
    """torchvision's own would draw on the global random state."""
    return images + sigma * torch.randn(images.shape, generator=rng)


def jpeg(images: Tensor, quality: float, _: Generator) -> Tensor:
    transforms = _transforms()
    saved = [transforms.pil_to_tensor(transforms.jpeg(to_picture(image), int(quality))) for image in images]
    return torch.stack(saved) / 255 if saved else images


def low_contrast(images: Tensor, factor: float, _: Generator) -> Tensor:
    return _transforms().adjust_contrast(images, factor)


def overexposure(images: Tensor, factor: float, _: Generator) -> Tensor:
    return images * factor


def rotation(images: Tensor, degrees: float, _: Generator) -> Tensor:
    transforms = _transforms()
    return transforms.rotate(images, degrees, transforms.InterpolationMode.BILINEAR) if len(images) else images


class Corruption(Attack):
    ball, needs_budget, can_push = None, False, False

    def __init__(
        self, title: str, damage: Callable[[Tensor, float, Generator], Tensor], levels: tuple[float, ...], summary: str
    ) -> None:
        """`levels` holds the setting of `damage` at each severity."""
        self.title, self.summary, self.steps, self._damage, self._levels = title, summary, len(levels), damage, levels

    def run(self, model: Classifier, inputs: AttackInputs) -> Iterator[Frame]:
        originals = inputs.images.cpu().float()
        for level in self._levels:
            rng = torch.Generator().manual_seed(inputs.seed or 0)  # the same grain at each severity
            damaged = self._damage(originals, level, rng).clamp(0, 1).to(inputs.images)
            with torch.no_grad():
                features = (
                    model.map_features(quick_features(model, damaged)) if model.islands else model.embed_all(damaged)
                )
            yield damaged, features


CORRUPTIONS = {
    "blur": Corruption("Blur", blur, (0.0125, 0.02, 0.03, 0.045, 0.07), "grows to a σ of 7% of the side"),
    "noise": Corruption("Noise", noise, (0.04, 0.08, 0.14, 0.24, 0.38), "is Gaussian, and grows to a σ of 0.38"),
    "jpeg": Corruption("JPEG", jpeg, (50, 25, 15, 8, 3), "falls from quality 50 to 3"),
    "contrast": Corruption("Low contrast", low_contrast, (0.6, 0.4, 0.25, 0.15, 0.07), "falls to 7% of what it was"),
    "exposure": Corruption("Overexposure", overexposure, (1.3, 1.7, 2.2, 3, 4), "grows to four times the brightness"),
    "rotation": Corruption("Rotation", rotation, (10, 20, 30, 45, 60), "grows to 60°"),
}
