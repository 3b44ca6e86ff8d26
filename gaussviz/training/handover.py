"""What a user hands over for adoption: the network, how it takes its images, and what its outputs mean."""

import copy
import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor, nn

from gaussviz.data.decoded import typical_shape
from gaussviz.data.tree import Tree
from gaussviz.errors import InputError
from gaussviz.models import borrowed, pretrained
from gaussviz.training import fitting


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
        return library, name, borrowed.built(name)
    return library, name, borrowed.untrained(library, name) if weights else pretrained.downloaded(library, name)


def _numbers(given: Sequence[float] | None, usual: tuple[float, ...]) -> tuple[float, ...]:
    return usual if given is None else tuple(torch.as_tensor(given).flatten().tolist())


def intake_of(
    library: str,
    name: str,
    network: nn.Module,
    tree: Tree,
    size: int | None,
    mean: Sequence[float] | None,
    std: Sequence[float] | None,
) -> pretrained.Intake:
    """A library's network has its usual intake. A custom one gets pixels from 0 to 1, as large as the images are."""
    fitting.check_side(size)
    if library != "custom":
        intake = pretrained.intake(library, name)
    elif isinstance(settings := getattr(network, "pretrained_cfg", None), dict):
        intake = pretrained.timm_intake(settings)
    else:
        channels, side = typical_shape(tree)
        channels = next((layer.in_channels for layer in network.modules() if isinstance(layer, nn.Conv2d)), channels)
        intake = pretrained.Intake((channels, min(side, 224), min(side, 224)), 1, (0,), (1,))
    if size:
        intake = replace(intake, shape=(intake.shape[0], size, size), crop=1)
    intake = replace(intake, mean=_numbers(mean, intake.mean), std=_numbers(std, intake.std))
    numbers, channels = (*intake.mean, *intake.std), intake.shape[0]
    if channels not in (1, 3):
        raise InputError(f"The network takes {channels} channels, and only grey and RGB images can be read.")
    if (
        not ({len(intake.mean), len(intake.std)} <= {1, channels} and all(map(math.isfinite, numbers)))
        or 0 in intake.std
    ):
        raise InputError(f"The mean and std need one finite number each, or {channels}, and the std cannot be 0.")
    return intake


def classes_of(
    tree: Tree, count: int, given: Sequence[str] | None, *, usual: bool
) -> tuple[tuple[str, ...], Tensor | None]:
    """The outputs' names, and the output that each class folder stands for; None where that cannot be told."""
    if count < 2:
        raise InputError("The network has one output, and islands need one for each class.")
    if given is not None and not len(given) == len(set(given)) == count:
        raise InputError(f"The network has {count} outputs, so it needs {count} different class names.")
    spellings: Sequence[Sequence[str]]
    if given is not None:
        spellings = [given]
    elif count == pretrained.IMAGENET_CLASSES and (usual or len(tree.classes) != count):
        spellings = [*pretrained.imagenet_classes(), [str(k) for k in range(count)]]
    else:
        spellings = [tree.classes if len(tree.classes) == count else [f"class {k}" for k in range(count)]]
    names = tuple(map(str, spellings[0]))
    for spelling in spellings:
        outputs = {str(name): k for k, name in enumerate(spelling)}
        if tree.classes and outputs.keys() >= set(tree.classes):
            return names, torch.tensor([outputs[name] for name in tree.classes])
    if given is not None and tree.classes:
        raise InputError(f"The folder {min(set(tree.classes) - set(names))} is not among the class names.")
    return names, None
