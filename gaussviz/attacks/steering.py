"""A copy of a network, from which an attack takes its direction. No verdict ever comes from it.

If the network hides its gradient, the copy shows it. Otherwise the copy is a faster one.
Batch normalisation is folded into the convolutions, a LeNet's layers are fused, and a CPU that has bfloat16 uses it.
Otherwise an x86 CPU gets 8-bit convolutions.
"""

import copy
import threading
from collections.abc import Callable, Hashable
from contextlib import suppress
from functools import partial

import torch
import torch.nn.functional as F
from cachetools import LRUCache, cached
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval

from gaussviz.attacks.geometry import Ball
from gaussviz.attacks.int8 import has_int8, use_int8
from gaussviz.attacks.masking import find_masking
from gaussviz.attacks.straight_through import past_the_clip
from gaussviz.device import has_bfloat16
from gaussviz.inference.rough import is_frozen_photo_model
from gaussviz.models import fused_lenet
from gaussviz.models.classifier import Classifier, evaluating

FEWEST_GRADIENTS = 40  # images times steps, below which making the copy takes longer than it saves
_FEWEST_WEIGHTS, _FEWEST_DIGITS = 200_000, 100  # of any other network, and of the images for a LeNet
_CHECKED_IMAGES = 2
_FINEST_CHANGE = 1.9 / 255  # a pixel's; bfloat16 or 8 bits would round much of a smaller one away
_SOFTNESS = 0.2  # of a layer's typical value
_MOST_SOFTENED = 5_000_000  # weights
_LEAST_AGREEMENT = 0.7  # the cosine between the copy's gradient and the true one


class _Cast(nn.Module):
    def __init__(self, layers: nn.Module, dtype: torch.dtype, layout: torch.memory_format) -> None:
        super().__init__()
        self.layers, self.dtype, self.layout = layers.to(dtype).to(memory_format=layout), dtype, layout
        for layer in layers.modules():
            if dtype == torch.bfloat16 and hasattr(layer, "fused_attn"):  # timm's; its gradient is slow on a CPU
                vars(layer)["fused_attn"] = False

    def forward(self, inputs: Tensor) -> Tensor:
        return self.layers(inputs.to(self.dtype, memory_format=self.layout)).float()


class _SoftReLU(nn.Module):
    """A ReLU's values, with a gradient that also feels a dense layer's units that are nearly on."""

    def forward(self, values: Tensor) -> Tensor:
        if values.ndim > 2:
            return values.relu()
        fixed = values.detach()
        width = _SOFTNESS * fixed.abs().mean(dim=1, keepdim=True) + 1e-12
        return torch.addcmul(fixed.relu(), values - fixed, (fixed / width).sigmoid())


@torch.no_grad()
def _fold_batch_norm(layers: nn.Module, example: Tensor) -> None:
    """Wherever one takes a convolution's output as it is, which running `example` shows."""
    made_by: list[tuple[Tensor, str]] = []
    pairs: dict[str, str] = {}

    def note(name: str, layer: nn.Module, given: Tensor, output: Tensor) -> None:
        if isinstance(layer, nn.Conv2d):
            made_by[:] = [(output, name)]
        elif made_by and made_by[0][0] is given:
            pairs[made_by[0][1]] = name

    hooks = [
        layer.register_forward_hook(lambda layer, given, output, name=name: note(name, layer, given[0], output))
        for name, layer in layers.named_modules()
        if isinstance(layer, nn.Conv2d | nn.BatchNorm2d)
    ]
    layers(example)
    for hook in hooks:
        hook.remove()
    for first, second in pairs.items():
        convolution, norm = layers.get_submodule(first), layers.get_submodule(second)
        assert isinstance(convolution, nn.Conv2d)
        assert isinstance(norm, nn.BatchNorm2d)
        layers.set_submodule(first, fuse_conv_bn_eval(convolution, norm))
        layers.set_submodule(second, nn.Sequential(*norm.children()))  # timm keeps the activation in there


def _gradient(layers: nn.Module, inputs: Tensor) -> tuple[Tensor, Tensor]:
    """The features, and the gradient of a fixed mixture of them."""
    probe = inputs.clone().requires_grad_()
    features = layers(probe)
    mixture = torch.randn(features.shape, generator=torch.Generator().manual_seed(0))
    return features.detach(), torch.autograd.grad(features, probe, mixture)[0]


def _agree(first: tuple[Tensor, Tensor], second: tuple[Tensor, Tensor]) -> bool:
    close = (first[0] - second[0]).norm() <= 0.1 * first[0].norm()
    return bool(close and F.cosine_similarity(first[1].flatten(), second[1].flatten(), dim=0) >= _LEAST_AGREEMENT)


def _identity(layers: nn.Module, inputs: Tensor, coarse: bool) -> Hashable:
    """Changes with any weight, layer or hook."""
    held = [layer for layer in layers.modules() if layer._parameters or layer._forward_hooks]
    sums = tuple(float(values.sum()) for values in layers.state_dict().values())
    return tuple((id(layer), len(layer._forward_hooks)) for layer in held), sums, inputs.shape[1:], coarse


def _precisions(device: torch.device, coarse: bool) -> list[tuple[torch.dtype, Callable[[nn.Module], None] | None]]:
    """The fastest first: a type for the values, and what to do to the convolutions."""
    if coarse and has_bfloat16(device):
        return [(torch.bfloat16, None), (torch.float32, None)]
    rounded = [partial(use_int8, both_ways=each) for each in ((True, False) if coarse else (False,)) if has_int8()]
    return [(torch.float32, change) for change in (*rounded, None)]


@cached(LRUCache(4), key=_identity, lock=threading.Lock())
def _fast_copy(layers: nn.Module, inputs: Tensor, coarse: bool) -> nn.Module | None:
    """The first kind whose gradient agrees with the true one: torch's bfloat16 gradients on a CPU can be wrong."""
    true = _gradient(layers, inputs)
    for dtype, change in _precisions(inputs.device, coarse):
        for layout in (torch.channels_last, torch.contiguous_format):  # a network that calls view() needs the second
            with suppress(RuntimeError):  # torch's way to refuse a layout, a precision or a copy
                own = copy.deepcopy(layers).eval()
                _fold_batch_norm(own, inputs)
                if change:
                    change(own)
                if _agree(true, _gradient(fast := _Cast(own, dtype, layout).requires_grad_(False), inputs)):
                    return fast
                break
    return None


def _parts(backbone: nn.Sequential, whitening: str | None) -> tuple[nn.Sequential, nn.Sequential, nn.Sequential]:
    """Only the middle is copied. Whitening would magnify the rounding of pixels, and the end needs its precision."""
    names = list(backbone._modules)
    first = names.index(whitening) + 1 if whitening in names else 0
    last = len(names) - (names[-1] in ("project", "islands"))
    return backbone[:first], backbone[first:last], backbone[last:]


def steering_copy(model: Classifier, images: Tensor, ball: Ball, eps: float, steps: int) -> Classifier:
    """For an attack of this budget and length on these images. It is `model` itself where a copy would gain nothing."""
    masking = find_masking(model, images)
    return masking.guides[0] if masking else faster_copy(model, images, ball, eps, steps)


def faster_copy(model: Classifier, images: Tensor, ball: Ball, eps: float, steps: int) -> Classifier:
    """`steering_copy` for a network that is known to hide nothing, but for the flat ends of a `clipped` one."""
    if model.card.architecture.clipped and eps:
        return past_the_clip(model)
    backbone, worthwhile = model.backbone, len(images) * steps >= FEWEST_GRADIENTS
    if not worthwhile or model.device.type != "cpu" or model.traits.keeps_lengths:
        return model
    beginning, body, ending = _parts(backbone, model.traits.whitening)
    lenet = model.traits.fusable and fused_lenet.is_lenet(backbone, model.card.shape)
    large = len(images) >= _FEWEST_DIGITS if lenet else sum(map(torch.numel, body.parameters())) >= _FEWEST_WEIGHTS
    if not large or model.normalise.mean.dtype != torch.float32:
        return model
    values = images[0].numel()
    coarse = ball.l2_reach(eps, values) >= _FINEST_CHANGE * values**0.5
    coarse |= eps > 0 and is_frozen_photo_model(model) and has_bfloat16(model.device)  # its patches average that out
    with torch.inference_mode(False), torch.enable_grad(), evaluating(model):
        checked = beginning(model.normalise(images[: fused_lenet.FEWEST if lenet else _CHECKED_IMAGES].clone()))
        fast = _fast_copy(fused_lenet.FusedLeNet(body) if lenet else body, checked, coarse)
    return model if fast is None else model.with_parts(backbone=nn.Sequential(*beginning, fast, *ending))


def softened(model: Classifier) -> Classifier:
    """A small network's copy that sees past the dead units of its dense layers, on which a search would strand."""
    names = [name for name, layer in model.backbone.named_modules() if type(layer) is nn.ReLU]
    if not names or sum(map(torch.numel, model.backbone.parameters())) > _MOST_SOFTENED:
        return model
    with suppress(RuntimeError):  # torch's way to refuse a copy
        backbone = copy.deepcopy(model.backbone)
        for name in names:
            backbone.set_submodule(name, _SoftReLU())
        return model.with_parts(backbone=backbone)
    return model
