"""LeNet on a CPU, for training and attacks: about twice as fast as torch's own layers.

Convolutions with so few channels leave most of a vector register empty. With the batch innermost instead, a
convolution and its pooling are one matrix product and two maxima, and every step works on long rows.
In float32 the batch is cut into G groups of n, so that each stays in the cache of the core that works on it.
"""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gaussviz.models.layers import is_altered

FEWEST = 32  # images; for fewer, the extra calls cost more than they save
_STAGE = [nn.Conv2d, nn.MaxPool2d, nn.ReLU]
_Map = Callable[[Tensor], Tensor]


class LinearMap(torch.autograd.Function):
    """A linear map and its transpose. Each is the other's gradient, so second derivatives work too."""

    @staticmethod
    def forward(context: Any, values: Tensor, forth: _Map, back: _Map) -> Tensor:
        context.maps = back, forth
        return forth(values)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return LinearMap.apply(gradient, *context.maps), None, None


def _larger(pairs: Tensor) -> Tensor:
    """The maximum over the second axis."""
    first, second = pairs.detach().unbind(1)
    first_won = torch.ge(first, second, out=first.new_empty(first.shape))

    def chosen(both: Tensor) -> Tensor:
        return torch.lerp(both[:, 1], both[:, 0], first_won)  # exact, and several times as fast as torch.maximum

    def routed(gradient: Tensor) -> Tensor:
        both = gradient.new_empty(len(gradient), 2, *gradient.shape[1:])
        torch.sub(gradient, torch.mul(gradient, first_won, out=both[:, 0]), out=both[:, 1])
        return both

    return LinearMap.apply(pairs, chosen, routed)


def _patches(values: Tensor) -> Tensor:
    """(G, C, H, W, n) → (G, C, 6, 6, rows, columns, n): what each pooled pixel sees."""
    return values.unfold(2, 6, 2).unfold(3, 6, 2).permute(0, 1, 5, 6, 2, 3, 4).contiguous()


def _overlaid(patches: Tensor) -> Tensor:
    """The transpose of `_patches`."""
    groups, channels, _, _, rows, columns, count = patches.shape
    quarters = patches.reshape(-1, 3, 2, 3, 2, rows, columns, count).permute(1, 3, 0, 5, 2, 6, 4, 7)
    total = patches.new_zeros(groups * channels, rows + 2, 2, columns + 2, 2, count)
    for row, band in enumerate(quarters):
        lines = total.narrow(1, row, rows)
        for column, quarter in enumerate(band):
            lines.narrow(3, column, columns).add_(quarter)
    return total.view(groups, channels, 2 * rows + 4, 2 * columns + 4, count)


def _stage(values: Tensor, kernel: Tensor, bias: Tensor) -> Tensor:
    """A 5×5 convolution, 2×2 max pooling and ReLU, on (G, C, H, W, n) with even sides."""
    positions = [F.pad(kernel, (column, 1 - column, row, 1 - row)) for column in (0, 1) for row in (0, 1)]
    patches, groups = LinearMap.apply(values, _patches, _overlaid), len(values)
    responses = torch.cat(positions).flatten(1).expand(groups, -1, -1).bmm(patches.flatten(1, 3).flatten(2))
    pooled = _larger(_larger(responses.view(groups, 2, 2, len(kernel), *patches.shape[4:])))
    return (pooled + bias.view(-1, 1, 1, 1)).relu_()


def is_lenet(layers: nn.Sequential, shape: tuple[int, ...]) -> bool:
    """As it was built: nothing may have been put in, replaced or hooked on."""
    first = list(layers)[:6]
    if [type(layer) for layer in first] != 2 * _STAGE or any(map(is_altered, (layers, *first))):
        return False
    return shape[1] % 4 == shape[2] % 4 == 0


class FusedLeNet(nn.Module):
    """The same features as its `layers` give, and the same gradients. With a `dtype`, the convolutions run in that."""

    def __init__(self, layers: nn.Sequential, dtype: torch.dtype | None = None) -> None:
        super().__init__()
        self.layers, self.dtype = layers, dtype

    def forward(self, inputs: Tensor) -> Tensor:
        if len(inputs) < FEWEST:
            return self.layers(inputs)
        layers: list[Any] = list(self.layers)
        first, _, _, second, _, _, *dense = layers
        values = inputs.to(self.dtype or inputs.dtype)
        groups = 1 if values.dtype == torch.bfloat16 else len(values) // FEWEST
        values = F.pad(values, (*2 * first.padding, 0, 0, 0, -len(inputs) % groups))
        values = values.unflatten(0, (groups, -1)).permute(0, 2, 3, 4, 1).contiguous()
        for convolution in (first, second):
            values = _stage(values, convolution.weight.to(values.dtype), convolution.bias.to(values.dtype))
        values = values.flatten(1, 3).mT.flatten(0, 1)[: len(inputs)].to(inputs.dtype)
        for layer in dense:
            values = layer(values)
        return values
