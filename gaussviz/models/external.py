"""Networks from elsewhere: timm's, torchvision's and the user's own. Without its last linear layer, one is a φ."""

import os
import pkgutil
from collections import OrderedDict

import torch
from torch import Tensor, nn

from gaussviz.errors import InputError
from gaussviz.models.card import Architecture
from gaussviz.models.layers import Lift


def is_known(library: str, name: str) -> bool:
    """Both libraries take seconds to import. A name with a colon would make timm read a folder or a hub."""
    if library == "timm":
        import timm

        return ":" not in name and timm.is_model(name)
    from torchvision import models

    return name in models.list_models(models)


def call_builder(builder: str) -> nn.Module:
    """The result of calling `module:function` without arguments."""
    try:
        network = pkgutil.resolve_name(builder)()
    except (ImportError, AttributeError, ValueError, TypeError) as error:
        raise InputError(f"{builder} could not be imported and called without arguments: {error}.") from error
    if not isinstance(network, nn.Module):
        raise InputError(f"{builder} did not return an nn.Module.")
    return network


def untrained(library: str, name: str) -> nn.Module:
    """The name may come from a stranger's checkpoint, so it leads to other code only if the user has allowed that."""
    if library == "custom":
        if name not in [entry.strip() for entry in os.environ.get("GAUSSVIZ_TRUST", "").split(",")]:
            raise InputError(
                f"This model needs the code {name}: if you trust it, add that name to GAUSSVIZ_TRUST, "
                "or pass the module to gaussviz.load."
            )
        return call_builder(name)
    if not is_known(library, name):
        raise InputError(f"This version of {library} has no model called '{name}'.")
    if library == "timm":
        import timm

        return timm.create_model(name.partition(".")[0])
    from torchvision import models

    return models.get_model(name)


@torch.no_grad()
def last_linear(network: nn.Module, probe: Tensor) -> str:
    """The name of the linear layer whose output is the network's, found by running it on `probe`."""
    outputs: dict[str, Tensor] = {}
    hooks = [
        layer.register_forward_hook(lambda _, __, output, name=name: outputs.update({name: output.clone()}))
        for name, layer in network.named_modules()
        if isinstance(layer, nn.Linear) and name
    ]
    try:
        logits = network.eval()(probe)
    except (RuntimeError, AssertionError, ValueError) as error:
        sides, cause = " × ".join(map(str, probe.shape[1:])), str(error).partition("\n")[0].rstrip(".")
        raise InputError(f"The network does not take images of {sides}, so give another size: {cause}.") from error
    finally:
        for hook in hooks:
            hook.remove()
    for name, output in reversed(outputs.items()):
        if torch.is_tensor(logits) and logits.ndim == 2 and torch.equal(output, logits):
            return name
    raise InputError("The network must return the output of a linear layer, with no softmax or anything else after it.")


def backbone(architecture: Architecture, network: nn.Module | None = None) -> nn.Sequential:
    """`network` is changed in place. Without one, it is built by name."""
    network = untrained(architecture.backbone, architecture.name) if network is None else network
    if architecture.small_stem:
        network.conv1, network.maxpool = nn.Conv2d(3, 64, 3, padding=1, bias=False), nn.Identity()
    if architecture.last:
        network.set_submodule(architecture.last, nn.Identity())
    layers = OrderedDict[str, nn.Module](network=network)
    if architecture.lifted:
        layers["lift"] = Lift()
    elif architecture.dim != architecture.widths[-1]:
        layers["project"] = nn.Linear(architecture.widths[-1], architecture.dim)
    return nn.Sequential(layers)
