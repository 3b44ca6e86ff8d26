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
from torch.utils.weak import WeakIdKeyDictionary

from gaussviz.models.layers import Normalise

Named = tuple[str, nn.Module]


class Opaque(Exception):
    """The module does something other than pass its input through known layers, one after another."""


class Unbounded(nn.Identity):
    """Stands for a function that keeps its input's shape, and that no proof goes through."""


class LogProbabilities(Unbounded):
    """Stands for a log-softmax over each image's scores."""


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
    if values.ndim != 4:
        return Unbounded()
    _require(torch.broadcast_shapes(mean.shape, std.shape, each) == each)
    layer = Normalise(values.shape[1], 0.0).double()
    layer.set(mean, std)
    return layer


def _log_softmax(values: Tensor, dim: Any = None, **_: Any) -> nn.Module:
    return LogProbabilities() if values.ndim == 2 and dim in (1, -1) else Unbounded()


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
    **dict.fromkeys((F.log_softmax, torch.log_softmax, Tensor.log_softmax), _log_softmax),
    **dict.fromkeys((F.softmax, torch.softmax, Tensor.softmax, torch.sigmoid, Tensor.sigmoid), _build(Unbounded)),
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
    """Knows which layers made each tensor. Stops the module at any other call, before that can change anything."""

    def __init__(self, module: nn.Module, inputs: Tensor) -> None:
        super().__init__()
        own = (*module.named_parameters(), *module.named_buffers())
        self._owners = {id(tensor): name.rpartition(".")[0] for name, tensor in own}
        self._made = WeakIdKeyDictionary({inputs: ([], inputs._version)})
        self.complete = True

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in _QUESTIONS:
            return func(*args, **kwargs or {})
        try:
            return self._record(func, args, kwargs or {})
        except Exception:
            self.complete = False  # even if the module catches the error and goes on
            raise

    def layers_of(self, values: Any) -> list[Named]:
        """A tensor's version shows whether it was changed in place since, through a view or by compiled code."""
        _require(torch.is_tensor(values) and values in self._made)
        layers, version = self._made[values]
        _require(values._version == version)
        return layers

    def _record(self, func: Any, args: Any, kwargs: Any) -> Tensor:
        _require((func in _LAYERS or func in _RESHAPES) and args)
        before, layers = args[0], self.layers_of(args[0])
        owners = [self._owners.get(id(item)) for item in (*args[1:], *kwargs.values()) if torch.is_tensor(item)]
        _require(None not in owners)
        layer = _LAYERS[func](*args, **kwargs) if func in _LAYERS else None
        values = func(*args, **kwargs)
        _require(torch.is_tensor(values) and values.dtype == before.dtype)
        if layer is None and values.shape != before.shape:
            _require(values.shape == before.flatten(1).shape)
            layer = nn.Flatten()
        if layer is not None:
            layers = [*layers, (next(filter(None, owners), func.__name__), layer.eval())]
        self._made[values] = layers, values._version
        return values


@torch.inference_mode(False)
@torch.no_grad()
def trace(module: nn.Module, like: Tensor, count: int) -> list[Named]:
    """The named layers that lead from `count` inputs to the module's output. They share its weights. Raises Opaque."""
    inputs = like.new_zeros(count, *like.shape[1:])
    try:
        with _Recorder(module, inputs) as recorder:
            output = module(inputs)
    except (TypeError, ValueError, RuntimeError) as error:  # such as an argument that no layer here has
        raise Opaque from error
    _require(recorder.complete)
    return recorder.layers_of(output)
