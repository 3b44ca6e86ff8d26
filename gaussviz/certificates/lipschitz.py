"""A proven upper bound on φ's L2 Lipschitz constant: the product of a bound for each layer, all in float64."""

import math
from collections.abc import Callable, Iterable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gaussviz.certificates.network import Pair, is_known, pair, read_layers
from gaussviz.certificates.proof import SLACK
from gaussviz.models.classifier import Classifier
from gaussviz.models.hashing import cached_by_content
from gaussviz.models.layers import AddMirror, Fold, Lift, MeanOfMirrors, Normalise

GELU_SLOPE = 1.128905  # Φ(√2) + √2 φ(√2) = 1.1289041…, its steepest
_WORK = 2e9  # frequencies × the cost of one matrix's norm, beyond which a convolution's spectrum is sampled
_FEWEST_SAMPLES = 8  # of an axis, for each tap of the kernel but one
_MOST_SAMPLES = 32
_SPECTRUM_VALUES = 2**20  # at once


@cached_by_content(512)
def matrix_bound(weight: Tensor) -> float:
    """The largest singular value."""
    return _largest_singular_value(weight.detach().cpu().double())


def _largest_singular_value(matrices: Tensor) -> float:
    """Over all of `matrices` (..., m, n). The smaller Gram matrix's eigenvalues are quicker, and the top as exact."""
    wide = matrices if matrices.shape[-2] <= matrices.shape[-1] else matrices.mH
    if not wide.isfinite().all():
        return math.inf
    return math.sqrt(torch.linalg.eigvalsh(wide @ wide.mH).max().clamp(min=0)) * (1 + SLACK)


def _frequencies(torus: Pair, taps: Pair, cost: int) -> tuple[list[int], float]:
    """How many frequencies to look at along each axis, and by what factor the norm between them can be higher.

    A torus's own frequencies are all that it has. Where they are too many, fewer stand for all frequencies: by
    M. Riesz's lemma a trigonometric polynomial with t taps falls from its peak no faster than cos((t − 1) ω / 2).
    """
    affordable = math.isqrt(int(_WORK / cost))
    counts, factor = [], 1.0
    for side, length in zip(torus, taps, strict=True):
        enough = max(1, min(max(affordable, _FEWEST_SAMPLES * (length - 1)), _MOST_SAMPLES * (length - 1)))
        counts.append(min(side, enough))
        if enough < side:
            factor /= math.cos(math.pi * (length - 1) / (2 * enough))
    return counts, factor


@cached_by_content(512)
def convolution_bound(kernel: Tensor, padded: Pair, stride: Pair) -> float:
    """A bound for a convolution over an input that is `padded` large, zero padding included.

    On a torus that holds the padded input, the layer is part of a circular convolution, whose norm is no smaller.
    Each phase of the stride becomes a channel of its own. The Fourier transform then leaves one matrix for each
    frequency, and the norm is the largest of their singular values.
    """
    whole = F.pad(kernel.detach().cpu().double(), (0, -kernel.shape[3] % stride[1], 0, -kernel.shape[2] % stride[0]))
    phases = torch.cat(
        [whole[:, :, i :: stride[0], j :: stride[1]] for i in range(stride[0]) for j in range(stride[1])], 1
    )
    outputs, inputs, height, width = phases.shape
    torus = (math.ceil(padded[0] / stride[0]), math.ceil(padded[1] / stride[1]))
    (rows, columns), factor = _frequencies(torus, (height, width), outputs * inputs * min(outputs, inputs))
    turns = torch.cartesian_prod(
        torch.fft.fftfreq(rows, dtype=whole.dtype), torch.fft.rfftfreq(columns, dtype=whole.dtype)
    )
    taps = torch.cartesian_prod(torch.arange(height), torch.arange(width)).double()
    matrices = phases.flatten(2).permute(2, 0, 1).to(torch.complex128)
    pieces = (-2j * math.pi * (turns @ taps.T)).exp().split(max(1, _SPECTRUM_VALUES // (outputs * inputs)))
    return factor * max(_largest_singular_value(torch.tensordot(waves, matrices, 1)) for waves in pieces)


def _convolution(layer: Any, inputs: Tensor) -> float:
    padded = (inputs.shape[2] + 2 * layer.padding[0], inputs.shape[3] + 2 * layer.padding[1])
    return convolution_bound(layer.weight, padded, layer.stride)


def overlap(kernel: Pair, stride: Pair) -> int:
    """The most windows in which one pixel lies."""
    return math.ceil(kernel[0] / stride[0]) * math.ceil(kernel[1] / stride[1])


def _max_pool(layer: Any, _inputs: Tensor) -> float:
    """A pixel that lies in m windows can move m outputs, which gives √m."""
    windows = overlap(pair(layer.kernel_size), pair(layer.stride))
    return 1.0 if windows == 1 else math.sqrt(windows) * (1 + SLACK)


def _average_pool(layer: Any, inputs: Tensor) -> float:
    return _max_pool(layer, inputs) / math.sqrt(math.prod(pair(layer.kernel_size))) * (1 + SLACK)


def _batch_norm(layer: Any, _inputs: Tensor) -> float:
    """With fixed statistics it scales each channel."""
    gain = 1 if layer.weight is None else layer.weight.cpu().double()
    return float((gain / (layer.running_var.cpu().double() + layer.eps).sqrt()).abs().max()) * (1 + SLACK)


_RULES: dict[type[nn.Module], Callable[[Any, Tensor], float]] = {
    **dict.fromkeys((nn.ReLU, nn.LeakyReLU, Fold, nn.Flatten, nn.Identity, nn.Dropout), lambda *_: 1.0),
    Normalise: lambda layer, _: float((1 / layer.std.cpu().double()).abs().max()) * (1 + SLACK),
    nn.Linear: lambda layer, _: matrix_bound(layer.weight),
    nn.Conv2d: _convolution,
    nn.MaxPool2d: _max_pool,
    nn.AvgPool2d: _average_pool,
    nn.GELU: lambda *_: GELU_SLOPE,
    nn.BatchNorm1d: _batch_norm,
    nn.BatchNorm2d: _batch_norm,
    AddMirror: lambda layer, _: 1.0 if layer.training else math.sqrt(2) * (1 + SLACK),
    MeanOfMirrors: lambda layer, _: 1.0 if layer.training else math.sqrt(0.5) * (1 + SLACK),
    Lift: lambda layer, _: abs(float(layer.scale)),
}


@torch.no_grad()
def layer_bound(layer: nn.Module, inputs: Tensor) -> float:
    """A proven bound for one layer on inputs of this shape. Infinite where none is known."""
    return _RULES[type(layer)](layer, inputs) if is_known(layer) else math.inf


def layer_bounds(model: Classifier) -> dict[str, float]:
    """Each layer's bound, from the pixels on. It ends at the first layer without one, whose bound is infinite."""
    return {name: layer_bound(layer, inputs) for name, layer, inputs in read_layers(model)}


def product(bounds: Iterable[float]) -> float:
    """The bound of layers in a row."""
    total = math.prod(bounds) * (1 + SLACK)
    return math.inf if math.isnan(total) else total
