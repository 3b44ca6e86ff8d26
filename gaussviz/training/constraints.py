"""Weight constraints that hold during training. Afterwards the weights are baked in as plain tensors.

Nothing here is a proof: certificates bound the baked weights afresh.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils import parametrize

from gaussviz.training.optimisers import orthonormal

_FIRST_ITERATIONS = 5  # of the power method, before training adds one a step


class OrthogonalKernel(nn.Module):
    """A kernel whose convolution has norm 1, built from matrices that the optimiser keeps orthonormal.

    A stride s is first moved into the channels. Each further tap then comes from a factor P + (I − P)·shift with
    P a projection, which moves one subspace of the channels by a pixel and so keeps every length.
    """

    def __init__(self, conv: nn.Conv2d) -> None:
        super().__init__()
        self.stride = conv.stride[0]
        self.inputs, self.outputs = conv.in_channels * self.stride**2, conv.out_channels
        width, taps = max(self.inputs, self.outputs), conv.kernel_size[0] // self.stride
        self.subspaces = nn.Parameter(orthonormal(torch.randn(2 * (taps - 1), width // 2, width)))

    def right_inverse(self, _kernel: Tensor) -> Tensor:
        return nn.init.orthogonal_(self.subspaces.new_empty(self.outputs, self.inputs))

    def forward(self, mixing: Tensor) -> Tensor:
        widening = self.outputs > self.inputs
        kernel = (mixing if widening else mixing.T)[None, None]  # (taps, taps, wide side, narrow side)
        for basis in self.subspaces:
            staying = basis.T @ (basis @ kernel)
            kernel = F.pad(staying, (0, 0, 0, 0, 0, 1)) + F.pad(kernel - staying, (0, 0, 0, 0, 1, 0))
            kernel = kernel.transpose(0, 1)
        return F.pixel_shuffle(kernel.permute(2, 3, 0, 1) if widening else kernel.permute(3, 2, 0, 1), self.stride)


class CappedNorm(nn.Module):
    """Spectral normalisation: shrink a layer whose norm, estimated by power iteration, is above `cap`."""

    probe: Tensor

    def __init__(self, layer: nn.Conv2d | nn.Linear, example: Tensor, cap: float) -> None:
        super().__init__()
        self.cap = cap
        self.geometry: Any = None
        if isinstance(layer, nn.Conv2d):
            self.geometry = layer.stride, layer.padding, layer.dilation, layer.groups
        self.register_buffer("probe", torch.randn_like(example))

    def _apply_layer(self, probe: Tensor, weight: Tensor) -> Tensor:
        return F.conv2d(probe, weight, None, *self.geometry) if self.geometry else F.linear(probe, weight)

    def forward(self, weight: Tensor) -> Tensor:
        if self.training:
            self.iterate(weight)
        return weight / (self._apply_layer(self.probe, weight).float().norm() / self.cap).clamp(min=1)

    @torch.enable_grad()
    def iterate(self, weight: Tensor) -> None:
        probe = self.probe.clone().requires_grad_()
        (pulled_back,) = torch.autograd.grad(self._apply_layer(probe, weight.detach()).norm(), probe)
        self.probe = pulled_back / pulled_back.norm().clamp(min=1e-12)


def make_orthogonal(backbone: nn.Sequential) -> None:
    """Give every layer norm 1. It keeps that for as long as each matrix among the parameters stays orthonormal."""
    for layer in backbone:
        if isinstance(layer, nn.Conv2d):
            kernel = OrthogonalKernel(layer).to(layer.weight.device)
            parametrize.register_parametrization(layer, "weight", kernel, unsafe=True)
        elif isinstance(layer, nn.Linear):
            nn.init.orthogonal_(layer.weight)


@torch.no_grad()
def cap_norms(backbone: nn.Sequential, example: Tensor, cap: float) -> None:
    """Cap every convolution and dense layer that is trained and that `example` passes through."""
    inputs: dict[Any, Tensor] = {}
    hooks = [
        layer.register_forward_pre_hook(lambda layer, arguments: inputs.update({layer: arguments[0]}))
        for layer in backbone.modules()
        if isinstance(layer, nn.Conv2d | nn.Linear) and layer.weight.requires_grad
    ]
    backbone(example)
    for hook in hooks:
        hook.remove()
    for layer, seen in inputs.items():
        capped = CappedNorm(layer, seen, cap)
        for _ in range(_FIRST_ITERATIONS):
            capped.iterate(layer.weight)
        parametrize.register_parametrization(layer, "weight", capped)


def bake(backbone: nn.Sequential) -> None:
    """Replace every constrained weight by its present value."""
    for layer in list(backbone.modules()):
        if parametrize.is_parametrized(layer, "weight") and isinstance(
            layer.get_submodule("parametrizations.weight.0"), OrthogonalKernel | CappedNorm
        ):
            parametrize.remove_parametrizations(layer, "weight")
