"""Convolutions in 8-bit integers, for the copy that steers an attack on an x86 CPU.

In float32, torch's own convolutions already keep the multipliers busy. AVX2 multiplies twice as many bytes.
"""

from collections.abc import Callable, Sequence
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gaussviz.attacks.geometry import per_image
from gaussviz.models.fused_lenet import LinearMap
from gaussviz.models.layers import is_altered

_TOP_WEIGHT, _TOP_VALUE = 89, 181  # AVX2 adds pairs of products in 16 bits, which larger ones would overflow
_FEWEST_CHANNELS, _FEWEST_WEIGHTS = 16, 5000  # pixels keep their precision, and a small layer would gain nothing
_TINY = 1e-30


def has_int8() -> bool:
    """The operators are not part of torch's public interface. A release that lacks them steers in float32."""
    operators = all(hasattr(torch.ops.onednn, name) for name in ("qconv_prepack", "qconv_pointwise"))
    return operators and torch.backends.cpu.get_cpu_capability().startswith("AVX")


def _quantised(values: Tensor) -> tuple[Tensor, Tensor, int]:
    """Bytes, a unit for each image, and the byte that stands for 0. One image's gradient can dwarf another's."""
    rows = values.permute(0, 2, 3, 1).flatten(1)
    below, above = (end.clamp(min=_TINY) for end in (-rows.amin(dim=1), rows.amax(dim=1)))
    zero = int((_TOP_VALUE * below / (below + above)).nan_to_num().mean().ceil().clamp(1, _TOP_VALUE - 1))
    unit = per_image(torch.maximum(below / zero, above / (_TOP_VALUE - zero)))
    return torch.addcmul(values.new_tensor(zero + 0.5), values, 1 / unit).to(torch.uint8), unit, zero


def _rounded(weight: Tensor) -> Tensor:
    """Each kernel keeps its sum (Guo et al. 2022). Neighbouring pixels are alike, so that halves the error."""
    taps = weight.flatten(2)
    floors = taps.floor()
    ranks = (floors - taps).argsort(dim=2).argsort(dim=2)
    raised = ranks < (taps - floors).sum(dim=2, keepdim=True).round()
    return (floors + raised).to(torch.int8).view(weight.shape).contiguous()


def _convolution(weight: Tensor, bias: Tensor | None, stride: int) -> Callable[[Tensor], Tensor]:
    """Padded by half of its kernel. It takes floats and gives floats."""
    units = weight.flatten(1).abs().amax(dim=1).clamp(min=_TINY) / _TOP_WEIGHT
    geometry = [stride] * 2, [weight.shape[2] // 2] * 2, [1, 1], 1
    as_floats: tuple[object, ...] = 1.0, 0, torch.float32, "none", [], ""
    packed = torch.ops.onednn.qconv_prepack(_rounded(weight / per_image(units)), units, 1.0, 1, *geometry, None)
    weights = packed, units, torch.zeros(len(units), dtype=torch.long), None

    def convolve(values: Tensor) -> Tensor:
        whole, unit, zero = _quantised(values.contiguous(memory_format=torch.channels_last))
        sums = torch.ops.onednn.qconv_pointwise(whole, 1.0, zero, *weights, *geometry, *as_floats)
        return sums.mul_(unit) if bias is None else torch.addcmul(bias.view(-1, 1, 1), sums, unit, out=sums)

    return convolve


def _transposed(weight: Tensor, stride: int) -> Callable[[Sequence[int], Tensor], Tensor]:
    """The inputs' sides and the outputs' gradient → the inputs'. The phases of a stride of 2 become channels."""
    padding = weight.shape[2] // 2
    before = padding % stride
    phases = F.pixel_unshuffle(F.pad(weight, (before, stride - 1 - before) * 2), stride)
    convolve, taps = _convolution(phases.flip(2, 3).transpose(0, 1), None, 1), phases.shape[2]
    first = padding + before - stride * ((taps - 1) // 2)

    def back(sides: Sequence[int], gradient: Tensor) -> Tensor:
        whole = convolve(gradient) if stride == 1 else F.pixel_shuffle(convolve(gradient), stride)
        return whole if stride == 1 else whole[:, :, first : first + sides[0], first : first + sides[1]].clone()

    return back


class _Int8(nn.Module):
    """Its weights are fixed, and only its input gets a gradient."""

    def __init__(self, layer: nn.Conv2d, both_ways: bool) -> None:
        super().__init__()
        rounded = both_ways and layer.in_channels >= _FEWEST_CHANNELS
        self.forth = _convolution(layer.weight, layer.bias, layer.stride[0]) if rounded else layer
        self.back = _transposed(layer.weight, layer.stride[0])

    def forward(self, values: Tensor) -> Tensor:
        return LinearMap.apply(values, self.forth, partial(self.back, values.shape[2:]))


def _gains(layer: nn.Module) -> bool:
    if type(layer) is not nn.Conv2d or is_altered(layer):
        return False
    (taps, across), form = layer.kernel_size, (layer.dilation, layer.groups, layer.padding_mode)
    strides = [(1, 1), (2, 2)] if taps > 1 else [(1, 1)]
    centred = taps == across and taps % 2 == 1 and layer.padding == (taps // 2, taps // 2)
    return (
        centred and form == ((1, 1), 1, "zeros") and layer.stride in strides and layer.weight.numel() >= _FEWEST_WEIGHTS
    )


@torch.no_grad()
def use_int8(layers: nn.Module, both_ways: bool) -> None:
    """Replace each convolution that gains from it: `both_ways`, or only on the gradient's way back."""
    for name, layer in list(layers.named_modules()):
        if _gains(layer):
            layers.set_submodule(name, _Int8(layer, both_ways))
