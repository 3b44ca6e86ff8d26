"""LeNet on a CPU, for training and attacks: about twice as fast as torch's own layers.

Convolutions with so few channels leave most of a vector register empty. With the batch innermost instead, a
convolution and its pooling are one matrix product and two maxima, and every step works on long rows.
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


def _larger(pair: Tensor) -> Tensor:
    """The maximum over the first axis."""
    first, second = pair.detach()
    first_won = torch.ge(first, second, out=torch.empty_like(first))

    def chosen(both: Tensor) -> Tensor:
        return torch.lerp(both[1], both[0], first_won)  # exact, and several times as fast as torch.maximum

    def routed(gradient: Tensor) -> Tensor:
        both = gradient.new_empty(2, *gradient.shape)
        torch.sub(gradient, torch.mul(gradient, first_won, out=both[0]), out=both[1])
        return both

    return LinearMap.apply(pair, chosen, routed)


def _patches(values: Tensor) -> Tensor:
    """(C, H, W, N) → (C, 6, 6, rows, columns, N): what each pooled pixel sees."""
    return values.unfold(1, 6, 2).unfold(2, 6, 2).permute(0, 4, 5, 1, 2, 3).contiguous()


def _overlaid(patches: Tensor) -> Tensor:
    """The transpose of `_patches`."""
    channels, _, _, rows, columns, count = patches.shape
    quarters = patches.reshape(channels, 3, 2, 3, 2, rows, columns, count)
    total = patches.new_zeros(channels, rows + 2, 2, columns + 2, 2, count)
    for row in range(3):
        for column in range(3):
            window = total[:, row : row + rows, :, column : column + columns]
            window.add_(quarters[:, row, :, column].permute(0, 3, 1, 4, 2, 5))
    return total.flatten(3, 4).flatten(1, 2)


def _stage(values: Tensor, kernel: Tensor, bias: Tensor) -> Tensor:
    """A 5×5 convolution, 2×2 max pooling and ReLU, on (C, H, W, N) with even sides."""
    positions = [F.pad(kernel, (column, 1 - column, row, 1 - row)) for column in (0, 1) for row in (0, 1)]
    patches = LinearMap.apply(values, _patches, _overlaid)
    responses = torch.cat(positions).flatten(1) @ patches.flatten(0, 2).flatten(1)
    pooled = _larger(_larger(responses.view(2, 2, len(kernel), *patches.shape[3:])))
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
        values = F.pad(
            inputs.to(self.dtype or inputs.dtype).permute(1, 2, 3, 0).contiguous(), (0, 0, *2 * first.padding)
        )
        for convolution in (first, second):
            values = _stage(values, convolution.weight.to(values.dtype), convolution.bias.to(values.dtype))
        values = values.flatten(0, 2).T.to(inputs.dtype)
        for layer in dense:
            values = layer(values)
        return values
