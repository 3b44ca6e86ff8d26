"""Where in a picture the evidence lies, for a class and for strangeness.

A photo's map is gradient × activation in the last third of the network (HiResCAM; Draelos and Carin 2020), in one pass.
Those layers say little of where anything is in a tiny image, so there each patch is covered in turn.
For strangeness that gradient does no better than chance. A photo model that keeps familiar patches shows the distance
to those, and any other has no such map.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

from gaussviz.detectors import build_detector
from gaussviz.inference.patch_maps import patch_map
from gaussviz.models.classifier import Classifier, evaluating

_TINY = 48  # the side of an image
_STEPS = 14  # of the patch along a side
_CHANNELS_FIRST = (F.conv2d, F.batch_norm, F.group_norm)
_MOST_EXTRA_TOKENS = 8  # for the class, and registers


def evidence_scores(model: Classifier, penultimate: Tensor, label: int) -> Tensor:
    """(N, 2): how far the class's logit stands out, and how strange the image is."""
    logits = model.logits(penultimate)
    if (islands := model.islands) is None:
        strangeness = build_detector(model).score(penultimate)
    else:
        strangeness = islands.strangeness(islands.signs(penultimate, logits))
    return torch.stack([logits[:, label] - logits.mean(dim=1), strangeness], dim=1)


def _penultimate(model: Classifier, images: Tensor) -> Tensor:
    """A vote has no gradient, so for a hardened model one noisy copy stands in, always with the same noise."""
    return model.one_pass(images.to(model.normalise.mean), *model.random_inputs(1).values())


class _Activations(TorchFunctionMode):
    """Collects what layers put out, each with its axis of channels. Unlike hooks, it leaves other threads alone."""

    def __init__(self, image: Tensor) -> None:
        super().__init__()
        self.found = [(image, 1)]

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        output = func(*args, **(kwargs or {}))
        if (func is F.layer_norm or func in _CHANNELS_FIRST) and output.requires_grad and len(output) == 1:
            self.found.append((output, -1 if func is F.layer_norm else 1))
            return output.clone()  # the next layer may work in place
        return output


def _on_grid(values: Tensor, height: int, width: int) -> Tensor | None:
    """(h, w), from a map or from a transformer's tokens. None where they have no places in the picture."""
    if values.ndim == 1:
        rows = math.isqrt(len(values) * height // width)
        places = rows * round(rows * width / height)
        if not places or not 0 <= len(values) - places <= _MOST_EXTRA_TOKENS:
            return None
        values = values[-places:].view(rows, -1)
    return values if values.ndim == 2 and min(values.shape) > 2 and bool(values.any()) else None


def _enlarged(grid: Tensor, size: torch.Size) -> Tensor:
    return F.interpolate(grid[None, None].float(), size, mode="bilinear")[0, 0]


@torch.inference_mode(False)
@torch.enable_grad()
def _by_activations(model: Classifier, image: Tensor, label: int) -> Tensor:
    """(H, W), for the class."""
    batch = image[None].clone().requires_grad_()
    with _Activations(batch) as seen:
        logits = model.logits(_penultimate(model, batch))[0]
    outputs, axes = zip(*seen.found[2 * len(seen.found) // 3 :], strict=True)
    gradients = torch.autograd.grad(logits[label] - logits.mean(), outputs, materialize_grads=True)
    products = [(a.detach() * g).sum(dim=axis)[0] for a, g, axis in zip(outputs, gradients, axes, strict=True)]
    sides = reader.patches.sides if (reader := model.patch_reader) else image.shape[1:]
    grids = [grid for each in products if (grid := _on_grid(each, *sides)) is not None]
    found = sum((_enlarged(grid / grid.abs().mean(), image.shape[1:]) for grid in grids), torch.zeros_like(image[0]))
    side = min(image.shape[1:]) // 24 * 2 + 1
    return F.avg_pool2d(found[None], side, 1, side // 2, count_include_pad=False)[0]


@torch.no_grad()
def _by_covering(model: Classifier, image: Tensor, label: int) -> Tensor:
    """Each pixel gets the mean fall in the score when a patch over it is given the picture's median colour."""
    places = [torch.linspace(0, 1, side, device=image.device) for side in image.shape[1:]]
    steps = torch.linspace(0, 1, _STEPS, device=image.device)[:, None]
    rows, columns = (((place - steps).abs() <= 1.2 / _STEPS + 0.5 / len(place)) for place in places)
    patches = (rows[:, None, :, None] & columns[None, :, None, :]).flatten(0, 1)
    covered = torch.where(patches[:, None], image.flatten(1).median(dim=1).values[:, None, None], image)
    images = torch.cat([image[None], covered])
    penultimate = torch.cat(model.in_batches(len(images), lambda rows: _penultimate(model, images[rows])))
    scores = evidence_scores(model, penultimate, label)
    return torch.einsum("ns,nhw->shw", scores[0] - scores[1:], patches.float()) / patches.sum(dim=0).clamp(min=1)


def _scaled(values: Tensor) -> Tensor:
    values = values.nan_to_num(0, 0, 0).cpu()
    return values / values.abs().max().clamp(min=1e-12)


def evidence_maps(model: Classifier, image: Tensor, label: int) -> tuple[Tensor, Tensor | None]:
    """Each (H, W) for an image (C, H, W), and at most 1 in size: the evidence for the class, and for strangeness."""
    image, strangeness = image.to(model.normalise.mean), None
    with evaluating(model):
        if max(image.shape[1:]) <= _TINY:
            for_class, strangeness = map(_scaled, _by_covering(model, image, label))
        else:
            for_class = _scaled(_by_activations(model.own_network or model, image, label))
        if (patches := patch_map(model, image)) is not None:
            strangeness = patches
    return for_class, strangeness
