"""A module that is written as a class, read as a sequence of torch's own layers by watching it run.

torch.fx patches nn.Module for the whole process while it traces, which would disturb a server's other threads.
A TorchFunctionMode belongs to its thread, and also sees every way of looking at a tensor's values, so that a
branch on them cannot pass unnoticed.
"""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from gaussviz.models.layers import Normalise


class Opaque(Exception):
    """The module does something other than pass its input through known layers, one after another."""


def _require(condition: Any) -> None:
    if not condition:
        raise Opaque


def _holding(layer: nn.Module, **tensors: Tensor | None) -> nn.Module:
    """`layer`, which was built on the meta device, with the traced module's own tensors."""
    for name, tensor in tensors.items():
        delattr(layer, name)
        layer.register_buffer(name, None if tensor is None else tensor.detach())
    return layer


def _linear(_: Tensor, weight: Tensor, bias: Tensor | None = None) -> nn.Module:
    return _holding(nn.Linear(weight.shape[1], len(weight), device="meta"), weight=weight, bias=bias)


def _convolution(
    _: Tensor, weight: Tensor, bias: Any = None, stride: Any = 1, padding: Any = 0, dilation: Any = 1, groups: int = 1
) -> nn.Module:
    outputs, inputs, height, width = weight.shape
    if padding == "same":
        _require(height % 2 and width % 2)
        padding = (height // 2, width // 2)
    geometry = ((height, width), stride, 0 if padding == "valid" else padding, dilation, groups)
    return _holding(nn.Conv2d(inputs * groups, outputs, *geometry, device="meta"), weight=weight, bias=bias)


def _batch_norm(
    values: Tensor, running_mean: Any, running_var: Any, weight: Any, bias: Any, training: bool, momentum: Any, eps: Any
) -> nn.Module:
    _require(not training)
    layer = (nn.BatchNorm2d if values.ndim == 4 else nn.BatchNorm1d)(values.shape[1], eps, momentum, device="meta")
    statistics = {"running_mean": running_mean, "running_var": running_var, "num_batches_tracked": None}
    return _holding(layer, weight=weight, bias=bias, **statistics)


def _dropout(_: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> nn.Module:
    _require(not training)
    return nn.Identity()


def _adaptive_average(values: Tensor, output_size: Any) -> nn.Module:
    sides, wanted = torch.tensor(values.shape[2:]), torch.tensor(output_size)
    _require((sides % wanted == 0).all())
    height, width = (sides // wanted).tolist()
    return nn.AvgPool2d((height, width))


def _normalise(values: Tensor, mean: Any = 0.0, std: Any = 1.0) -> nn.Module:
    """Arithmetic on images with one number for all channels, or one for each."""
    mean, std = (torch.as_tensor(part, dtype=torch.float64, device="cpu") for part in (mean, std))
    each = (1, values.shape[1], 1, 1)
    _require(values.ndim == 4 and torch.broadcast_shapes(mean.shape, std.shape, each) == each)
    layer = Normalise(values.shape[1], 0.0).double()
    layer.set(mean, std)
    return layer


def _build(kind: Callable[..., nn.Module]) -> Callable[..., nn.Module]:
    """For a function whose further arguments are those of its layer."""
    return lambda _, *arguments, **named: kind(*arguments, **named)


def _max_pool(
    _: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
    **__: Any,
) -> nn.Module:
    return nn.MaxPool2d(kernel_size, stride or None, padding, dilation, ceil_mode=ceil_mode)


# Each takes the arguments of the function that it stands for.
_LAYERS: dict[Any, Callable[..., nn.Module]] = {
    F.linear: _linear,
    F.conv2d: _convolution,
    F.batch_norm: _batch_norm,
    F.avg_pool2d: _build(nn.AvgPool2d),
    F.adaptive_avg_pool2d: _adaptive_average,
    F.leaky_relu: _build(nn.LeakyReLU),
    F.gelu: _build(nn.GELU),
    **dict.fromkeys((F.max_pool2d, torch.max_pool2d), _max_pool),
    **dict.fromkeys((F.relu, torch.relu, torch.relu_, Tensor.relu, Tensor.relu_), _build(nn.ReLU)),
    **dict.fromkeys((F.dropout, F.dropout2d), _dropout),
    Tensor.sub: lambda values, other: _normalise(values, mean=other),
    Tensor.add: lambda values, other: _normalise(values, mean=-other),
    Tensor.div: lambda values, other: _normalise(values, std=other),
    Tensor.mul: lambda values, other: _normalise(values, std=1 / torch.as_tensor(other).cpu().double()),
}
_RESHAPES = {Tensor.view, Tensor.reshape, torch.reshape, Tensor.flatten, torch.flatten, Tensor.contiguous}
_QUESTIONS = {Tensor.size, Tensor.dim, Tensor.numel, Tensor.__len__} | {
    getattr(Tensor, name).__get__ for name in ("shape", "ndim", "dtype", "device")
}


class _Recorder(TorchFunctionMode):
    """Stops the module at the first call that is not one more layer, before that call can change anything."""

    def __init__(self, module: nn.Module, values: Tensor) -> None:
        super().__init__()
        own = (*module.named_parameters(), *module.named_buffers())
        self._owners = {id(tensor): name.rpartition(".")[0] for name, tensor in own}
        self.values, self.complete = values, True
        self._seen = values.clone()
        self.layers: list[tuple[str, nn.Module]] = []

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in _QUESTIONS:
            return func(*args, **kwargs or {})
        try:
            return self._record(func, args, kwargs or {})
        except Exception:
            self.complete = False  # even if the module catches the error and goes on
            raise

    def is_latest(self, values: Any) -> bool:
        """Compiled code can change a tensor in place without a call that shows here."""
        return values is self.values and torch.equal(values, self._seen)

    def _record(self, func: Any, args: Any, kwargs: Any) -> Tensor:
        _require((func in _LAYERS or func in _RESHAPES) and args and self.is_latest(args[0]))
        owners = [self._owners.get(id(item)) for item in (*args[1:], *kwargs.values()) if torch.is_tensor(item)]
        _require(None not in owners)
        layer = _LAYERS[func](*args, **kwargs) if func in _LAYERS else None
        before, self.values = self.values, func(*args, **kwargs)
        _require(torch.is_tensor(self.values) and self.values.dtype == before.dtype)
        self._seen = self.values.clone()
        if layer is None and self.values.shape != before.shape:
            _require(self.values.shape == before.flatten(1).shape)
            layer = nn.Flatten()
        if layer is not None:
            self.layers.append((next(filter(None, owners), func.__name__), layer.eval()))
        return self.values


@torch.no_grad()
def trace(module: nn.Module, inputs: Tensor) -> list[tuple[str, nn.Module]]:
    """The named layers that `module` applies to `inputs`, which share its weights. Raises Opaque."""
    try:
        with _Recorder(module, inputs) as recorder:
            output = module(inputs)
    except (TypeError, ValueError, RuntimeError) as error:  # such as an argument that no layer here has
        raise Opaque from error
    _require(recorder.complete and recorder.is_latest(output))
    return recorder.layers
