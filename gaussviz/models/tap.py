"""Reading a network's penultimate features, where its last linear layer cannot simply be taken off.

That is so when something follows the layer, such as a softmax or a dict, or when there are two of them.
"""

from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor, nn

_seen: ContextVar[list[Tensor]] = ContextVar("inputs of tapped layers")  # threads share a model


class Tap(nn.Module):
    """Notes a layer's input, and then runs the layer."""

    def __init__(self, layer: nn.Module) -> None:
        super().__init__()
        self.layer = layer

    def __getattr__(self, name: str) -> Any:
        """A network may ask its layer for `in_features`, or for its `weight`'s device."""
        if name in ("in_features", "out_features", "in_channels", "out_channels", "weight", "bias"):
            return getattr(self.layer, name)
        return super().__getattr__(name)

    def forward(self, features: Tensor) -> Tensor:
        _seen.get().append(features)
        return self.layer(features)


class Tapped(nn.Module):
    """Images → the inputs of the last `calls` calls of the named layers, side by side: (N, width)."""

    def __init__(self, network: nn.Module, layers: list[str], calls: int, width: int) -> None:
        """`network` is changed in place."""
        super().__init__()
        tapped = [network.get_submodule(name) for name in layers]
        for name, layer in list(network.named_modules(remove_duplicate=False)):  # a layer may have several names
            if layer in tapped:
                network.set_submodule(name, Tap(layer))
        self.network, self.calls, self.width = network, calls, width

    def forward(self, images: Tensor) -> Tensor:
        seen: list[Tensor] = []
        token = _seen.set(seen)
        try:
            self.network(images)
        finally:
            _seen.reset(token)
        if self.calls == 1:
            return seen[-1].reshape(-1, self.width)
        return torch.cat([part.reshape(images.shape[0], -1) for part in seen[-self.calls :]], dim=1)
