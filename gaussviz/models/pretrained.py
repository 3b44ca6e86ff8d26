"""Trained networks by name, with weights from their library's hub or from a safetensors file."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import nn

from gaussviz.data.split import Shape
from gaussviz.errors import InputError
from gaussviz.models import external

IMAGENET_CLASSES = 1000
_BUILT_OTHERWISE = ("googlenet", "inception_v3")  # a checkpoint would open without their own input transform


@dataclass(frozen=True)
class InputSpec:
    """How a network expects its images."""

    shape: Shape = (3, 224, 224)
    crop: float = 0.875
    mean: tuple[float, ...] = (0.485, 0.456, 0.406)
    std: tuple[float, ...] = (0.229, 0.224, 0.225)


def identify(name: str) -> tuple[str, str]:
    """The library and the model's name there. A bare name is timm's if timm knows it."""
    if ":" in name:
        return "custom", name
    prefix, _, bare = name.rpartition("/")
    for library in ("timm", "torchvision"):
        if prefix in ("", library) and external.is_known(library, bare):
            return library, bare
    raise InputError(
        f"There is no timm or torchvision model called '{name}'; one that exists is timm/resnet18.a1_in1k."
    )


def input_spec(library: str, name: str) -> InputSpec:
    if library == "timm":
        import timm

        try:
            return timm_input_spec(vars(timm.get_pretrained_cfg(name)))
        except (RuntimeError, TypeError) as error:
            raise InputError(f"timm has no weights called '{name}'.") from error
    from torchvision import models

    usual = models.get_model_weights(name)["DEFAULT"].transforms()
    side = usual.crop_size[0]
    return InputSpec((3, side, side), side / usual.resize_size[0], tuple(usual.mean), tuple(usual.std))


def timm_input_spec(settings: dict) -> InputSpec:
    return InputSpec(settings["input_size"], min(settings["crop_pct"], 1), settings["mean"], settings["std"])


def download_network(library: str, name: str) -> nn.Module:
    """With its usual weights, which the library fetches once and keeps."""
    import timm
    from torchvision import models

    if library == "torchvision" and name in _BUILT_OTHERWISE:
        raise InputError(f"torchvision builds {name} otherwise with weights than without, so pass it as a module.")
    try:
        with torch.random.fork_rng(devices=[]):
            if library == "timm":
                return timm.create_model(name, pretrained=True).eval()
            return models.get_model(name, weights="DEFAULT").eval()
    except Exception as error:  # each hub's client has its own kinds
        raise InputError(
            f"The weights of {library}/{name} could not be downloaded ({type(error).__name__}): check the connection."
        ) from error


def load_weights(network: nn.Module, last: str, path: Path) -> None:
    """From a state dict in a safetensors file. The `last` layer is resized to as many classes as the file has."""
    try:
        tensors = safetensors.torch.load_file(path)
    except OSError as error:
        raise InputError(f"{path} cannot be opened: it is missing or may not be read.") from error
    except SafetensorError as error:
        raise InputError(f"{path.name} is damaged or is not a safetensors file (pickles are never opened).") from error
    # DataParallel and torch.compile put these in front of every name.
    for prefix in ("_orig_mod.", "module.", "_orig_mod."):
        if not tensors.keys() & network.state_dict().keys():
            tensors = {name.removeprefix(prefix): tensor for name, tensor in tensors.items()}
    try:
        classes, width = tensors[f"{last}.weight"].shape
        network.set_submodule(last, nn.Linear(width, classes, f"{last}.bias" in tensors))
        network.load_state_dict(tensors)
    except (KeyError, ValueError, RuntimeError) as error:
        raise InputError(
            f"The weights in {path.name} do not fit this network: their names or shapes differ."
        ) from error


def imagenet_classes() -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Each class's first name, with its index where two share one; and its WordNet id."""
    from timm.data import ImageNetInfo

    info = ImageNetInfo()
    names = [description.partition(",")[0] for description in info.label_descriptions()]
    counts = Counter(names)
    return tuple(f"{name} ({k})" if counts[name] > 1 else name for k, name in enumerate(names)), tuple(
        info.label_names()
    )
