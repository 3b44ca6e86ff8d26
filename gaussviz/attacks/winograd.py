"""3×3 convolutions with a quarter of the multiplications: F(4×4, 3×3) of Lavin and Gray (2016).

In float32, torch's own convolutions already keep a CPU's multipliers busy, so only fewer of them can be faster.
"""

import math
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gaussviz.models.fused_lenet import LinearMap
from gaussviz.models.layers import is_altered

_WIDTHS = range(64, 257)  # with fewer channels the transforms outweigh the saving; with more, the weights' size does
_FEWEST_IN_A_ROW = 3000  # pixels times channels; on smaller maps torch's own is as fast
_CACHED_VALUES = 600_000  # tiles are transformed in groups that stay in the CPU's cache


def _both_ways(rows: list[list[float]]) -> Tensor:
    """A transform of a tile's rows and of its columns, as one matrix on the flattened tile."""
    return torch.kron(torch.tensor(rows, dtype=torch.float32), torch.tensor(rows, dtype=torch.float32))


_INPUTS = _both_ways(
    [
        [4, 0, -5, 0, 1, 0],
        [0, -4, -4, 1, 1, 0],
        [0, 4, -4, -1, 1, 0],
        [0, -2, -1, 2, 1, 0],
        [0, 2, -1, -2, 1, 0],
        [0, 4, 0, -5, 0, 1],
    ]
)
_KERNELS = _both_ways([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24**2
_OUTPUTS = _both_ways([[1, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]])


def _transformed(weight: Tensor) -> Tensor:
    """(K, C, 3, 3) → (36, C, K)."""
    return torch.einsum("tp,kcp->tck", _KERNELS, weight.detach().flatten(2)).contiguous()


def _convolve(kernels: Tensor, values: Tensor) -> Tensor:
    """(N, C, H, W) → (N, K, H, W), with the channels innermost."""
    count, channels, height, width = values.shape
    rows, columns = math.ceil(height / 4), math.ceil(width / 4)
    whole = values.new_empty(count, rows, 4, columns, 4, kernels.shape[2])
    at_once = max(1, _CACHED_VALUES // (36 * rows * columns * channels))
    for given, outputs in zip(values.split(at_once), whole.split(at_once), strict=True):
        padded = F.pad(given.permute(0, 2, 3, 1), (0, 0, 1, 1 + -width % 4, 1, 1 + -height % 4))
        tiles = padded.unfold(1, 6, 4).unfold(2, 6, 4).permute(4, 5, 0, 1, 2, 3)  # (6, 6, n, rows, columns, C)
        products = (_INPUTS @ tiles.reshape(36, -1)).view(36, -1, channels) @ kernels
        outputs.copy_((_OUTPUTS @ products.flatten(1)).view(4, 4, *tiles.shape[2:5], -1).permute(2, 3, 0, 4, 1, 5))
    return whole.flatten(3, 4).flatten(1, 2)[:, :height, :width].permute(0, 3, 1, 2)


class _Winograd(nn.Module):
    """Its weights are fixed, and only its input gets a gradient."""

    def __init__(self, layer: nn.Conv2d) -> None:
        super().__init__()
        self.layer, back = layer, layer.weight.flip(2, 3).transpose(0, 1)
        self.maps = tuple(partial(_convolve, _transformed(weight)) for weight in (layer.weight, back))

    def forward(self, values: Tensor) -> Tensor:
        if values.shape[1] * min(values.shape[2:]) < _FEWEST_IN_A_ROW:
            return self.layer(values)
        outputs = LinearMap.apply(values, *self.maps)
        return outputs.clone() if self.layer.bias is None else outputs + self.layer.bias.view(-1, 1, 1)


def use_winograd(layers: nn.Module) -> None:
    """Replace each float32 convolution that gains from it."""
    for name, layer in list(layers.named_modules()):
        if type(layer) is nn.Conv2d and not is_altered(layer) and {layer.in_channels, layer.out_channels} <= {*_WIDTHS}:
            form = layer.kernel_size, layer.stride, layer.padding, layer.dilation, layer.groups, layer.padding_mode
            if form == ((3, 3), (1, 1), (1, 1), (1, 1), 1, "zeros"):
                layers.set_submodule(name, _Winograd(layer))
