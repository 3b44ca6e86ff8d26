"""A network's own answers, with a gradient where its own is hidden (Athalye, Carlini and Wagner 2018).

Steps and saturated functions get a smooth stand-in on the way back (BPDA), and a random network is averaged over
several draws (EOT).
"""

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from gaussviz.device import is_out_of_memory
from gaussviz.models.classifier import Classifier, evaluating

_ROUNDING = {"round", "floor", "ceil", "trunc", "fix", "fake_quantize_per_tensor_affine"}
_SIGNS = {"sign", "sgn", "heaviside"}
_SQUASHING = {"sigmoid", "tanh", "erf", "hardtanh", "hardsigmoid", "relu6", "clamp", "clip"}
_COMPARISONS = {"gt": 1, "ge": 1, "greater": 1, "lt": -1, "le": -1, "less": -1}
_CASTS = {"to", "type", "type_as", "float", "double", "half", "byte", "short", "int", "long"}
_WEIGHTED = {"conv2d", "linear"}
_SATURATED = 0.75  # of a function's inputs lie where it is flat


def _gentle(values: Tensor) -> Tensor:
    """Rises from −1 to 1, steepest at 0, and at the scale of the values themselves."""
    return F.softsign(values / values.detach().abs().mean().clamp(min=1e-12))


def _with_gradient_of(exact: Tensor, smooth: Tensor) -> Tensor:
    return exact.detach() + (smooth - smooth.detach()).to(exact.dtype)


class _Passed(nn.Module):
    """A layer's values, with the gradient of a layer that does nothing."""

    def __init__(self, layer: nn.Module) -> None:
        super().__init__()
        self.layer = layer

    def forward(self, values: Tensor) -> Tensor:
        return _with_gradient_of(self.layer(values.detach()), values)


def past_the_clip(model: Classifier) -> Classifier:
    """A `clipped` network's own answers, with a gradient on the flat ends of its pixel range too."""
    layers = (_Passed(each) if type(each) is nn.LeakyReLU else each for each in model.backbone)
    return model.with_parts(backbone=nn.Sequential(*layers))


class StraightThrough(TorchFunctionMode):
    """One pass of `images` through a network. No value changes, and `mended` says whether any gradient did.

    Where they reach the first weights without a gradient, as from a JPEG library, all that came before counts as the
    identity. With `bypass` it always does.
    """

    def __init__(self, images: Tensor, bypass: bool) -> None:
        super().__init__()
        self.images, self.bypass, self.mended = images, bypass, False
        self.entry: Tensor | None = None  # the first weighted layer's input
        self._discrete: dict[int, tuple[Tensor, Tensor]] = {}  # masks and whole numbers, each with its stand-in

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = getattr(func, "__name__", ""), kwargs or {}
        if not args or not torch.is_tensor(args[0]):
            return func(*args, **kwargs)
        first, *rest = args

        def call(values: Tensor) -> Any:
            return func(values, *rest, **kwargs)

        if name in ("numpy", "__array__"):
            self.mended |= first.requires_grad
            return call(first.detach())
        if name in _WEIGHTED:
            return call(self._bridged(first))
        if id(first) in self._discrete:
            return self._from_discrete(name, call(first), self._discrete[id(first)][1], rest)
        if not first.requires_grad:
            return call(first)
        if (smooth := _stand_in(name.strip("_"), call, first, rest, kwargs)) is None:
            return self._noted(name.strip("_"), call(first), first, rest)
        self.mended = True
        result = _with_gradient_of(call(first.detach().clone()), smooth)
        in_place = (name.endswith("_") and not name.endswith("__")) or kwargs.get("inplace")
        return first.copy_(result) if in_place else result

    def _noted(self, name: str, result: Any, first: Tensor, rest: list[Any]) -> Any:
        """A mask or a whole number cannot carry a gradient, so its stand-in waits until it is a float again."""
        if name in _COMPARISONS and rest and torch.is_tensor(result):
            self._discrete[id(result)] = result, _COMPARISONS[name] * _gentle(first - rest[0]) / 2
        elif name in _CASTS and torch.is_tensor(result) and not result.is_floating_point():
            self._discrete[id(result)] = result, first
        return result

    def _from_discrete(self, name: str, result: Any, smooth: Tensor, rest: list[Any]) -> Any:
        if not torch.is_tensor(result) or not result.is_floating_point() or result.requires_grad:
            return result
        if name == "where" and len(rest) == 2:
            smooth = smooth * (rest[0] - rest[1])
        elif name not in _CASTS:
            return result
        self.mended = True
        return _with_gradient_of(result, smooth)

    def _bridged(self, given: Tensor) -> Tensor:
        """`given` with the gradient of the images, if it is the first layer's input and can be a version of them."""
        if self.entry is not None:
            return given
        self.entry, images = given, self.images
        if given.requires_grad and not self.bypass:
            return given
        if given.ndim == 4 and given.shape[:2] == images.shape[:2] and given.shape != images.shape:
            images = F.interpolate(images, given.shape[2:], mode="bilinear")
        if given.numel() != images.numel():
            return given
        self.mended = True
        return _with_gradient_of(given, images.reshape(given.shape))


@torch.no_grad()
def first_layer_input(model: Classifier, images: Tensor) -> Tensor:
    """What the first weighted layer gets for these images, in their shape. NaN if it is of another size."""

    def entry(batch: Tensor) -> Tensor:
        with StraightThrough(batch, bypass=False) as mode:
            model.embed(batch)
        if mode.entry is None or mode.entry.numel() != batch.numel():
            return torch.full_like(batch, torch.nan)
        return mode.entry.reshape(batch.shape).to(batch)

    with evaluating(model):
        return torch.cat(model.in_batches(len(images), lambda rows: entry(images[rows])))


def _stand_in(
    name: str, call: Callable[[Tensor], Tensor], values: Tensor, rest: list[Any], options: dict[str, Any]
) -> Tensor | None:
    """What takes the place of `call(values)` on the way back, or None if its own gradient will do."""
    if name in _ROUNDING or (name == "softmax" and values.ndim == 2):
        return values.clone()
    if rest and (name in ("floordiv", "floor_divide") or (name == "div" and options.get("rounding_mode"))):
        return values / rest[0]
    if name in _SIGNS:
        return _gentle(values)
    if name in _SQUASHING:
        rise = call(values.detach() + 0.01) - call(values.detach() - 0.01)
        return _gentle(values) if (rise.abs() < 1e-5).float().mean() > _SATURATED else None
    return None


class Guided(nn.Module):
    """The mean of so many `draws` of the layers. Its gradient is finite, and zero where none can be had.

    The way back is a pass of its own, one draw at a time, so that it needs no more memory than the layers do.
    """

    def __init__(self, layers: nn.Module, draws: int, straight: bool, bypass: bool) -> None:
        super().__init__()
        self.layers, self.draws, self.straight, self.bypass = layers, draws, straight, bypass
        self.mended = False  # whether passing straight through has made a difference so far

    def forward(self, inputs: Tensor) -> Tensor:
        return _ThroughGuide.apply(inputs, self)

    @torch.enable_grad()
    def pulled_back(self, inputs: Tensor, gradient: Tensor) -> Tensor:
        """One draw's gradient at the inputs, from that at the outputs."""
        probe = inputs.detach().requires_grad_()
        mode, found = StraightThrough(probe, self.bypass), torch.zeros_like(inputs)
        try:
            with mode if self.straight else nullcontext():
                outputs = self.layers(probe.clone())
            (found,) = torch.autograd.grad(outputs, probe, gradient)
        except RuntimeError as error:  # torch's way to say that there is no gradient
            if is_out_of_memory(error):
                raise
        self.mended |= mode.mended
        return found.nan_to_num(0, 0, 0)


class _ThroughGuide(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, inputs: Tensor, guide: Guided) -> Tensor:
        context.inputs, context.guide = inputs.detach(), guide
        return torch.stack([guide.layers(inputs.detach().clone()) for _ in range(guide.draws)]).mean(dim=0)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        guide = context.guide
        return sum(guide.pulled_back(context.inputs, gradient) for _ in range(guide.draws)) / guide.draws, None


def guided(model: Classifier, draws: int = 1, *, straight: bool = True, bypass: bool = False) -> Classifier:
    """`model` with all that comes before any fitted islands in one `Guided` layer."""
    draws = 1 if model.traits.smoothed else draws  # its vote already averages over draws
    return model.with_layers(Guided(model.layers, draws, straight, bypass))
