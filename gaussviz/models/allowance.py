"""A limit on what building a network may allocate, since its card may come from a stranger."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

_SHAPED = (torch.empty, torch.zeros, torch.ones, torch.full, torch.rand, torch.randn)
_RANGES = (torch.arange, torch.linspace)
_SPARE_VALUES, _SPARE_TENSORS = 2**24, 1000  # for what a checkpoint leaves out, such as a library's own last layer


def _values(func: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> float:
    """How many the call would make, or about so many for a range."""
    if func in _RANGES:
        return max(abs(float(number)) for number in (kwargs.get("steps", kwargs.get("end", 0)), *args))
    shape = kwargs.get("size", args[0] if args and isinstance(args[0], tuple | list) else args)
    return abs(math.prod(shape))


class Allowance(TorchFunctionMode):
    """Within it, this thread gets a RuntimeError before it makes far more tensors or values than `weights` has."""

    def __init__(self, weights: Mapping[str, Tensor]) -> None:
        super().__init__()
        self._tensors = 4 * len(weights) + _SPARE_TENSORS
        self._values: float = 2 * sum(tensor.numel() for tensor in weights.values()) + _SPARE_VALUES

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if func in _SHAPED or func in _RANGES:
            self._tensors, self._values = self._tensors - 1, self._values - _values(func, args, kwargs)
            if min(self._tensors, self._values) < 0:
                raise RuntimeError("The network is larger than its weights.")
        return func(*args, **kwargs)
