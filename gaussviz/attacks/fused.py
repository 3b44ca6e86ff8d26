"""LeNet's gradient on a CPU: in bfloat16, about twice as fast as torch's own layers give it.

Convolutions with so few channels leave most of a vector register empty. With the batch innermost instead, a
convolution and its pooling are one matrix product and two maxima, and every step works on long rows.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gaussviz.certificates.network import is_altered

FEWEST = 32  # images; for fewer, the extra calls cost more than they save
_STAGE = [nn.Conv2d, nn.MaxPool2d, nn.ReLU]


def _larger(pair: Tensor) -> tuple[Tensor, Tensor]:
    """The maximum over the first axis, and 1 where the first of the two gives it."""
    first, second = pair
    first_won = torch.ge(first, second, out=torch.empty_like(first))
    return torch.lerp(second, first, first_won), first_won  # exact, and several times as fast as torch.maximum


def _routed(gradient: Tensor, first_won: Tensor) -> Tensor:
    pair = gradient.new_empty(2, *gradient.shape)
    torch.sub(gradient, torch.mul(gradient, first_won, out=pair[0]), out=pair[1])
    return pair


class _Stage(torch.autograd.Function):
    """A 5×5 convolution, 2×2 max pooling and ReLU, on (C, H, W, N) with even sides."""

    @staticmethod
    def forward(context: Any, values: Tensor, kernel: Tensor, bias: Tensor) -> Tensor:
        # Each pooled pixel sees a 6×6 patch, in which the kernel takes four positions.
        positions = [F.pad(kernel, (column, 1 - column, row, 1 - row)) for column in (0, 1) for row in (0, 1)]
        matrix, patches = torch.cat(positions).flatten(1), values.unfold(1, 6, 2).unfold(2, 6, 2)
        responses = matrix @ patches.permute(0, 4, 5, 1, 2, 3).reshape(matrix.shape[1], -1)
        by_row, left = _larger(responses.view(2, 2, len(kernel), *patches.shape[1:4]))
        pooled, upper = _larger(by_row)
        context.save_for_backward(matrix, left, upper, pooled.add_(bias.view(-1, 1, 1, 1)).relu_())
        return pooled

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        matrix, left, upper, pooled = context.saved_tensors
        _, rows, columns, count = pooled.shape
        responses = _routed(_routed(pooled.sign().mul_(gradient), upper), left)
        patches = (matrix.T @ responses.view(len(matrix), -1)).view(-1, 3, 2, 3, 2, rows, columns, count)
        total = gradient.new_zeros(len(patches), rows + 2, 2, columns + 2, 2, count)
        for row in range(3):
            for column in range(3):
                window = total[:, row : row + rows, :, column : column + columns]
                window.add_(patches[:, row, :, column].permute(0, 3, 1, 4, 2, 5))
        return total.flatten(3, 4).flatten(1, 2), None, None


def is_lenet(layers: nn.Sequential, shape: tuple[int, ...]) -> bool:
    """As it was built: nothing may have been put in, replaced or hooked on."""
    first = list(layers)[:6]
    if [type(layer) for layer in first] != 2 * _STAGE or any(map(is_altered, (layers, *first))):
        return False
    return shape[1] % 4 == shape[2] % 4 == 0


class FusedLeNet(nn.Module):
    """The same features as its `layers` give, differentiable once and only in the inputs."""

    def __init__(self, layers: nn.Sequential) -> None:
        super().__init__()
        self.layers = layers

    def forward(self, inputs: Tensor) -> Tensor:
        if len(inputs) < FEWEST:
            return self.layers(inputs)
        layers: list[Any] = list(self.layers)
        first, _, _, second, _, _, *dense = layers
        values = F.pad(inputs.permute(1, 2, 3, 0).contiguous(), (0, 0, *2 * first.padding))
        for convolution in (first, second):
            values = _Stage.apply(values, convolution.weight.detach(), convolution.bias.detach())
        values = values.flatten(0, 2).T
        for layer in dense:
            values = layer(values)
        return values
