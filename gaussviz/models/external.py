"""Networks of timm, torchvision, transformers or the user. Without its last linear layer, one is a φ."""

import copy
import os
import pkgutil
from collections import OrderedDict
from typing import Any

import torch
from torch import nn

from gaussviz.errors import InputError
from gaussviz.models import huggingface
from gaussviz.models.card import Architecture
from gaussviz.models.island_features import IslandFeatures
from gaussviz.models.layers import Lift
from gaussviz.models.tap import Tapped

TRANSFORMING = ("googlenet", "inception_v3")  # torchvision rescales their input only when it builds them with weights


def is_known(library: str, name: str) -> bool:
    """Both libraries take seconds to import. A name with a colon would make timm read a folder or a hub."""
    if library == "timm":
        import timm

        return ":" not in name and timm.is_model(name)
    from torchvision import models

    return name in models.list_models(models)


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


def call_builder(builder: str) -> nn.Module:
    """The result of calling `module:function` without arguments."""
    try:
        network = pkgutil.resolve_name(builder)()
    except (ImportError, AttributeError, ValueError, TypeError) as error:
        raise InputError(f"{builder} could not be imported and called without arguments: {error}.") from error
    if not isinstance(network, nn.Module):
        raise InputError(f"{builder} did not return an nn.Module.")
    return own_copy(network)


def build(architecture: Architecture, *, pretrained: bool = False) -> nn.Module:
    """The name may come from a stranger's checkpoint, so it leads to other code only if the user has allowed that."""
    library, name = architecture.backbone, architecture.name
    if library == "custom":
        if name not in [entry.strip() for entry in os.environ.get("GAUSSVIZ_TRUST", "").split(",")]:
            raise InputError(
                f"This model needs the code {name}: if you trust it, add that name to GAUSSVIZ_TRUST, "
                "or pass the module to gaussviz.load."
            )
        return call_builder(name)
    if library == "transformers":
        return huggingface.from_config(architecture.config)
    if not is_known(library, name):
        raise InputError(f"This version of {library} has no model called '{name}'.")
    return (_from_timm if library == "timm" else _from_torchvision)(architecture, pretrained)


def _from_timm(architecture: Architecture, pretrained: bool) -> nn.Module:
    import timm

    name = architecture.name if pretrained else architecture.name.partition(".")[0]
    sized: dict[str, Any] = {"img_size": architecture.image_size} if architecture.image_size else {}
    classes = 0 if architecture.headless else None if pretrained else 1000  # DINOv2 has no head unless it is asked
    return timm.create_model(name, pretrained=pretrained, num_classes=classes, **sized)


def _from_torchvision(architecture: Architecture, pretrained: bool) -> nn.Module:
    from torchvision import models

    options = {"transform_input": True, "init_weights": False} if architecture.transform_input else {}
    network = models.get_model(architecture.name, weights="DEFAULT" if pretrained else None, **options)
    if architecture.transform_input:  # the auxiliary heads serve only in training
        for name in {"AuxLogits", "aux1", "aux2"} & dict(network.named_children()).keys():
            setattr(network, name, None)
        network.aux_logits = False
    return network


def resize_outputs(network: nn.Module, name: str, outputs: int) -> None:
    """Give a linear layer, or a 1×1 convolution, another number of outputs. Its weights are still to be loaded."""
    layer = network.get_submodule(name)
    if isinstance(layer, nn.Linear) and layer.out_features != outputs:
        network.set_submodule(name, nn.Linear(layer.in_features, outputs, layer.bias is not None))
    elif isinstance(layer, nn.Conv2d) and layer.out_channels != outputs:
        network.set_submodule(name, nn.Conv2d(layer.in_channels, outputs, 1, bias=layer.bias is not None))


def trunk(architecture: Architecture, network: nn.Module) -> nn.Module:
    """What gives the penultimate features. `network` is changed in place."""
    if architecture.small_stem:
        network.conv1, network.maxpool = nn.Conv2d(3, 64, 3, padding=1, bias=False), nn.Identity()
    if architecture.tapped:
        names = architecture.last.split(",")
        for name in names:
            resize_outputs(network, name, architecture.outputs)
        return Tapped(network, names, architecture.tapped, architecture.widths[-1])
    if architecture.last:
        network.set_submodule(architecture.last, nn.Identity())
    return network


def backbone(architecture: Architecture, network: nn.Module | None = None) -> nn.Sequential:
    """`network` is changed in place. Without one, it is built by name."""
    layers = OrderedDict(network=trunk(architecture, build(architecture) if network is None else network))
    if architecture.islands:
        layers["islands"] = IslandFeatures(architecture.widths[-1], architecture.dim - 1, architecture.islands)
    elif architecture.lifted:
        layers["lift"] = Lift()
    elif architecture.dim != architecture.widths[-1]:
        layers["project"] = nn.Linear(architecture.widths[-1], architecture.dim)
    return nn.Sequential(layers)
