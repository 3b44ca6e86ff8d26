"""What a user hands over for adoption: the network, how it takes its images, and what its outputs mean."""

import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from gaussviz.adoption.weights import load_weights
from gaussviz.data.files import readable_name
from gaussviz.data.pixel_cache import tensor_shape, typical_shape
from gaussviz.data.sources import Source
from gaussviz.errors import InputError
from gaussviz.listener import Listener
from gaussviz.models import external, huggingface, pretrained
from gaussviz.models.card import Architecture
from gaussviz.models.pretrained import InputSpec

_LARGEST_GUESS = 224  # of a custom network's input


@dataclass(frozen=True)
class Opened:
    network: nn.Module  # a copy of our own
    architecture: Architecture  # as far as it is known before the network has run
    input_spec: InputSpec | None  # None where only the images can tell
    classes: Sequence[str] | None = None  # the network's own names for its outputs
    published: bool = False  # it has its library's weights


def _custom(network: nn.Module, builder: str) -> Opened:
    architecture = Architecture(backbone="custom", name=builder, head="softmax", dim=1)
    settings = getattr(network, "pretrained_cfg", None)
    return Opened(network, architecture, pretrained.timm_input_spec(settings) if settings else None)


def _of_transformers(network: Any, processor: Any, name: str) -> Opened:
    """A folder's path stays out of the checkpoint, which may be shared."""
    shown = Path(name).name if Path(name).is_dir() else name
    config = huggingface.config_of(network)
    architecture = Architecture(backbone="transformers", name=shown, config=config, head="softmax", dim=1)
    return Opened(
        network, architecture, pretrained.transformers_input_spec(processor), huggingface.class_names(network)
    )


def _given(model: nn.Module, builder: str | None) -> Opened:
    while isinstance(model, nn.DataParallel | nn.parallel.DistributedDataParallel) or hasattr(model, "_orig_mod"):
        model = next(model.children())
    if isinstance(model, torch.jit.ScriptModule):
        raise InputError("A TorchScript module hides its layers: pass the nn.Module that it was made from.")
    network = copy.deepcopy(model).cpu().float()
    if huggingface.is_classifier(network) and builder is None:
        with pretrained.downloading(name := getattr(network, "name_or_path", "")):
            return _of_transformers(network, huggingface.open_processor(name), name)
    return _custom(network, builder or f"{type(model).__module__}:{type(model).__qualname__}")


def _named(model: str, size: int | None, download: bool) -> Opened:
    library, name = pretrained.identify(model)
    if library == "custom":
        return _custom(external.call_builder(name), name)
    if library == "transformers":
        with pretrained.downloading(name):
            return _of_transformers(huggingface.open_network(name), huggingface.open_processor(name), name)
    architecture, input_spec = pretrained.named_architecture(library, name, size), pretrained.input_spec(library, name)
    network = pretrained.download_network(architecture) if download else external.build(architecture)
    return Opened(network, architecture, input_spec, published=download)


def open_network(
    model: str | Path | nn.Module, builder: str | None, weights: str | Path | None, size: int | None, listener: Listener
) -> Opened:
    pretrained.check_side(size)
    if not isinstance(model, str | Path | nn.Module):
        raise InputError(f"The network must be a name or an nn.Module, not {type(model).__name__}.")
    if not isinstance(model, nn.Module) and Path(model).suffix and Path(model).expanduser().is_file():
        raise InputError(f"{Path(model).name} is a file: name its network, such as resnet18, and give it as --weights.")
    opened = _given(model, builder) if isinstance(model, nn.Module) else _named(str(model), size, not weights)
    if weights:
        load_weights(opened.network, Path(weights).expanduser(), listener)
    return opened


def _numbers(given: Sequence[float] | None, usual: tuple[float, ...]) -> tuple[float, ...]:
    return usual if given is None else tuple(torch.as_tensor(given).flatten().tolist())


def _guessed(network: nn.Module, source: Source) -> InputSpec:
    """Pixels from 0 to 1, as large as the images are."""
    channels, side = typical_shape(source)
    _, height, width = tensor_shape(source) or (channels, min(side, _LARGEST_GUESS), min(side, _LARGEST_GUESS))
    channels = next((layer.in_channels for layer in network.modules() if isinstance(layer, nn.Conv2d)), channels)
    return InputSpec((channels, height, width), 1, (0,), (1,))


def input_spec_of(
    opened: Opened, source: Source, size: int | None, mean: Sequence[float] | None, std: Sequence[float] | None
) -> InputSpec:
    """The library's, with whatever the user says in its place. At another size nothing is cropped but to a square."""
    input_spec = opened.input_spec or _guessed(opened.network, source)
    if size and input_spec.shape[1:] != (size, size):
        input_spec = replace(input_spec, shape=(input_spec.shape[0], size, size), crop=1)
    input_spec = replace(input_spec, mean=_numbers(mean, input_spec.mean), std=_numbers(std, input_spec.std))
    numbers, channels = (*input_spec.mean, *input_spec.std), input_spec.shape[0]
    if channels not in (1, 3):
        raise InputError(f"The network takes {channels} channels, and only grey and RGB images can be read.")
    if max(input_spec.shape) > pretrained.LARGEST_SIDE:
        pretrained.check_side(max(input_spec.shape))
    counted = {len(input_spec.mean), len(input_spec.std)} <= {1, channels}
    if not (counted and all(map(math.isfinite, numbers))) or 0 in input_spec.std:
        raise InputError(f"The mean and std need one finite number each, or {channels}, and the std cannot be 0.")
    return input_spec


def _spellings(opened: Opened, found: Sequence[str], count: int) -> list[Sequence[str]]:
    """Lists of names for the outputs that the data may go by. The first is the one to show."""
    numbers = [str(k) for k in range(count)]
    if opened.classes is not None and len(opened.classes) == count:
        short = pretrained.distinct([name.partition(",")[0] for name in opened.classes])
        more = pretrained.imagenet_classes() if count == pretrained.IMAGENET_CLASSES and short[0] == "tench" else ()
        return [short, opened.classes, *more, numbers]
    if count == pretrained.IMAGENET_CLASSES and (opened.published or len(found) != count):
        return [*pretrained.imagenet_classes(), numbers]
    if len(found) == count:
        return [found]
    return [numbers if found and set(found) <= set(numbers) else [f"class {k}" for k in range(count)]]


def classes_of(
    opened: Opened, found: Sequence[str], count: int, given: Sequence[str] | None
) -> tuple[tuple[str, ...], Tensor | None]:
    """The outputs' names, and the output that each of the data's classes stands for; None where that cannot be told."""
    if given is not None and not len(given) == len(set(given)) == count:
        raise InputError(f"The network has {count} classes, so it needs {count} different class names.")
    spellings = _spellings(opened, found, count) if given is None else [given]
    names = tuple(readable_name(str(name)) for name in spellings[0])
    for spelling in spellings:
        outputs = {readable_name(str(name)): k for k, name in enumerate(spelling)}
        if found and outputs.keys() >= set(found):
            return names, torch.tensor([outputs[name] for name in found])
    if given is not None and found:
        if list(found) == [str(k) for k in range(len(found))] and len(found) <= count:  # the outputs' numbers
            return names, torch.arange(len(found))
        raise InputError(f"The folder {min(set(found) - set(names))} is not among the class names.")
    return names, None
