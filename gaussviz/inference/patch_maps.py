"""Where an image is strange, as a map and as a picture."""

import torch
from torch import Tensor

from gaussviz.models.classifier import Classifier, evaluating

_FAINTEST, _STRONGEST = 0.7, 1.2  # of a patch's distance, where few familiar images reach 1 anywhere
PINK = (1.0, 0.27, 0.55)


@torch.no_grad()
def patch_map(model: Classifier, image: Tensor) -> Tensor | None:
    """(H, W) from 0 to 1 for an image (C, H, W), nearly blank for a familiar one. None for a model without patches."""
    if model.traits.smoothed or model.patch_reader is None:
        return None
    with evaluating(model):
        distances = model.strangeness_maps(image[None])
    assert distances is not None
    top = float(distances.max().clamp(min=_STRONGEST))
    return ((distances[0] / top * _STRONGEST - _FAINTEST) / (_STRONGEST - _FAINTEST)).clamp(min=0).cpu()


def lit(image: Tensor, strength: Tensor, tint: tuple[float, float, float]) -> Tensor:
    """(3, H, W): dim and grey, but bright and tinted where the `strength` (H, W) is 1."""
    dim, bright = 0.55 * image.mean(dim=0), 0.55 * image + 0.45 * torch.tensor(tint).view(3, 1, 1)
    return dim + strength.clamp(0, 1) * (bright - dim)
