"""The few layers that torch does not have, and whether a layer still computes what its type says."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.modules import module as torch_module


class Normalise(nn.Module):
    """(images − mean) / std, for each channel."""

    mean: Tensor
    std: Tensor

    def __init__(self, channels: int, mean: float) -> None:
        super().__init__()
        self.register_buffer("mean", torch.full((channels, 1, 1), mean))
        self.register_buffer("std", torch.ones(channels, 1, 1))

    def set(self, mean: Tensor | tuple[float, ...], std: Tensor | tuple[float, ...]) -> None:
        """One number for each channel, or one for all."""
        self.mean.copy_(torch.as_tensor(mean).view(-1, 1, 1))
        self.std.copy_(torch.as_tensor(std).view(-1, 1, 1))

    def forward(self, images: Tensor) -> Tensor:
        return (images - self.mean) / self.std


class Fold(nn.Module):
    """The absolute value of the first half of the channels; the rest pass through.

    This is MaxMin with each pair of channels turned by 45°, a turn that the orthogonal layers on either side
    absorb. It keeps the gradient's length just as MaxMin does, and its backward pass is one multiplication.
    """

    def forward(self, values: Tensor) -> Tensor:
        signs = values.detach().sign()
        signs[:, values.shape[1] // 2 :] = 1
        return values * signs


class AddMirror(nn.Module):
    """In eval mode, the batch followed by its mirror images. Taken as one vector, a pair is √2 times as long."""

    def forward(self, images: Tensor) -> Tensor:
        return images if self.training else torch.cat([images, images.flip(3)])


class MeanOfMirrors(nn.Module):
    """Undoes AddMirror, by averaging each pair. That shortens it by √2 at least."""

    def forward(self, values: Tensor) -> Tensor:
        return values if self.training else values.unflatten(0, (2, values.shape[0] // 2)).mean(dim=0)


class Lift(nn.Module):
    """φ → scale · (φ, 0). In the extra coordinate, an adopted model's centroids make up for its biases."""

    scale: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("scale", torch.tensor(1.0))

    def forward(self, features: Tensor) -> Tensor:
        return F.pad(self.scale * features, (0, 1))


def is_altered(module: nn.Module) -> bool:
    """Whether a hook, a replaced method or a special tensor can make the module compute what its type does not say."""
    hooks = (
        module._forward_hooks,
        module._forward_pre_hooks,
        torch_module._global_forward_hooks,
        torch_module._global_forward_pre_hooks,
    )
    replaced = any(callable(getattr(type(module), name, None)) for name in vars(module))
    tensors = (*module.parameters(recurse=False), *module.buffers(recurse=False))
    special = any(type(tensor) not in (Tensor, nn.Parameter) for tensor in tensors)
    return any(hooks) or replaced or special or _is_patched(type(module))


def _is_patched(kind: type[nn.Module]) -> bool:
    """Whether a class of torch's or ours has been given a `forward` from elsewhere."""
    packages = ("torch.", "gaussviz.")
    home = getattr(kind.forward, "__globals__", {}).get("__name__", "")
    return kind.__module__.startswith(packages) and not home.startswith(packages)
