"""What a user hands over for adoption: the network, how it takes its images, and what its outputs mean."""

import copy
import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor, nn

from gaussviz.data.folder_scan import FolderScan
from gaussviz.data.pixel_cache import typical_shape
from gaussviz.errors import InputError
from gaussviz.models import external, pretrained
from gaussviz.training import folder_recipe


def network_of(model: str | nn.Module, builder: str | None, weights: str | Path | None) -> tuple[str, str, nn.Module]:
    """The library, the name that builds the network again, and a copy of our own."""
    if isinstance(model, nn.Module):
        inner = model.module if isinstance(model, nn.DataParallel | nn.parallel.DistributedDataParallel) else model
        return (
            "custom",
            builder or f"{type(inner).__module__}:{type(inner).__qualname__}",
            copy.deepcopy(inner).cpu().float(),
        )
    library, name = pretrained.identify(model)
    if library == "custom":
        return library, name, external.call_builder(name)
    return library, name, external.untrained(library, name) if weights else pretrained.download_network(library, name)


def _numbers(given: Sequence[float] | None, usual: tuple[float, ...]) -> tuple[float, ...]:
    return usual if given is None else tuple(torch.as_tensor(given).flatten().tolist())


def input_spec_of(
    library: str,
    name: str,
    network: nn.Module,
    scan: FolderScan,
    size: int | None,
    mean: Sequence[float] | None,
    std: Sequence[float] | None,
) -> pretrained.InputSpec:
    """A library's network has its usual intake. A custom one gets pixels from 0 to 1, as large as the images are."""
    folder_recipe.check_side(size)
    if library != "custom":
        input_spec = pretrained.input_spec(library, name)
    elif isinstance(settings := getattr(network, "pretrained_cfg", None), dict):
        input_spec = pretrained.timm_input_spec(settings)
    else:
        channels, side = typical_shape(scan)
        channels = next((layer.in_channels for layer in network.modules() if isinstance(layer, nn.Conv2d)), channels)
        input_spec = pretrained.InputSpec((channels, min(side, 224), min(side, 224)), 1, (0,), (1,))
    if size:
        input_spec = replace(input_spec, shape=(input_spec.shape[0], size, size), crop=1)
    input_spec = replace(input_spec, mean=_numbers(mean, input_spec.mean), std=_numbers(std, input_spec.std))
    numbers, channels = (*input_spec.mean, *input_spec.std), input_spec.shape[0]
    if channels not in (1, 3):
        raise InputError(f"The network takes {channels} channels, and only grey and RGB images can be read.")
    if (
        not ({len(input_spec.mean), len(input_spec.std)} <= {1, channels} and all(map(math.isfinite, numbers)))
        or 0 in input_spec.std
    ):
        raise InputError(f"The mean and std need one finite number each, or {channels}, and the std cannot be 0.")
    return input_spec


def classes_of(
    scan: FolderScan, count: int, given: Sequence[str] | None, *, usual: bool
) -> tuple[tuple[str, ...], Tensor | None]:
    """The outputs' names, and the output that each class folder stands for; None where that cannot be told."""
    if count < 2:
        raise InputError("The network has one output, and islands need one for each class.")
    if given is not None and not len(given) == len(set(given)) == count:
        raise InputError(f"The network has {count} outputs, so it needs {count} different class names.")
    spellings: Sequence[Sequence[str]]
    if given is not None:
        spellings = [given]
    elif count == pretrained.IMAGENET_CLASSES and (usual or len(scan.classes) != count):
        spellings = [*pretrained.imagenet_classes(), [str(k) for k in range(count)]]
    else:
        spellings = [scan.classes if len(scan.classes) == count else [f"class {k}" for k in range(count)]]
    names = tuple(map(str, spellings[0]))
    for spelling in spellings:
        outputs = {str(name): k for k, name in enumerate(spelling)}
        if scan.classes and outputs.keys() >= set(scan.classes):
            return names, torch.tensor([outputs[name] for name in scan.classes])
    if given is not None and scan.classes:
        raise InputError(f"The folder {min(set(scan.classes) - set(names))} is not among the class names.")
    return names, None
