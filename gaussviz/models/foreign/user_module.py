"""A network that is the user's own code, named as `module:function`."""

import copy
import os
import pkgutil

import torch
from torch import nn

from gaussviz.errors import InputError
from gaussviz.models.card import Architecture, Traits
from gaussviz.models.foreign.library import Library, Opened
from gaussviz.models.foreign.timm_library import input_spec_from


def own_copy(module: nn.Module) -> nn.Module:
    """In float32 on the CPU, and out of any wrapper for several devices or for `torch.compile`."""
    if not isinstance(module, nn.Module):
        raise InputError(f"The module must be an nn.Module, not {type(module).__name__}.")
    while isinstance(module, nn.DataParallel | nn.parallel.DistributedDataParallel) or hasattr(module, "_orig_mod"):
        module = next(module.children())
    if isinstance(module, torch.jit.ScriptModule):
        raise InputError("A TorchScript module hides its layers: pass the nn.Module that it was made from.")
    # Pruning, weight_norm and kept activations leave tensors in a graph, which deepcopy refuses.
    held = (value for layer in module.modules() for value in vars(layer).values() if torch.is_tensor(value))
    detached = {id(value): value.detach().clone() for value in held if not value.is_leaf}
    try:
        return copy.deepcopy(module, detached).cpu().float()
    except (RuntimeError, TypeError) as error:
        cause = str(error).partition("\n")[0].partition(". ")[0].rstrip(".")
        raise InputError(f"The module cannot be copied, so pass a new one with the same weights: {cause}.") from error


def _call(builder: str) -> nn.Module:
    try:
        network = pkgutil.resolve_name(builder)()
    except (ImportError, AttributeError, ValueError, TypeError) as error:
        raise InputError(f"{builder} could not be imported and called without arguments: {error}.") from error
    if not isinstance(network, nn.Module):
        raise InputError(f"{builder} did not return an nn.Module.")
    return own_copy(network)


class UserModule(Library):
    name, traits, by_name = "custom", Traits(own_code=True), False

    def find(self, name: str) -> str | None:
        return name if ":" in name else None

    def build(self, architecture: Architecture, *, pretrained: bool = False) -> nn.Module:
        if architecture.name not in [entry.strip() for entry in os.environ.get("GAUSSVIZ_TRUST", "").split(",")]:
            raise InputError(
                f"This model needs the code {architecture.name}: if you trust it, add that name to GAUSSVIZ_TRUST, "
                "or pass the module to gaussviz.load."
            )
        return _call(architecture.name)

    def open(self, name: str, side: int | None, *, trained: bool) -> Opened:
        return self.built_by(name, _call(name))

    def built_by(self, builder: str, network: nn.Module) -> Opened:
        settings = getattr(network, "pretrained_cfg", None)
        return Opened(network, self.architecture(builder), input_spec_from(settings) if settings else None)
