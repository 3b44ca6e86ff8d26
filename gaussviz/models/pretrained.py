"""Trained networks by name: which library has one, how it takes its images, and its published weights."""

import itertools
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import nn

from gaussviz.data.class_names import distinct
from gaussviz.data.downloads import download_cause
from gaussviz.data.library_transform import Crop, LibraryTransform, transformers_size
from gaussviz.data.split import Shape
from gaussviz.errors import InputError, first_line
from gaussviz.models import external
from gaussviz.models.card import Architecture

IMAGENET_CLASSES = 1000
SMALLEST_SIDE, LARGEST_SIDE = 16, 1024
_HUB_NAME = re.compile(r"[\w.-]+/[\w.-]+")


@dataclass(frozen=True)
class InputSpec:
    """How a network expects its images."""

    shape: Shape = (3, 224, 224)
    crop: Crop = 0.875
    mean: tuple[float, ...] = (0.485, 0.456, 0.406)
    std: tuple[float, ...] = (0.229, 0.224, 0.225)


def check_side(size: int | None) -> None:
    if size is not None and not SMALLEST_SIDE <= size <= LARGEST_SIDE:
        raise InputError(f"The size must be from {SMALLEST_SIDE} to {LARGEST_SIDE} pixels, not {size}.")


def identify(name: str) -> tuple[str, str]:
    """The library and the model's name there. A bare name is timm's if timm knows it."""
    if (folder := Path(name).expanduser()).is_dir() and (folder / "config.json").is_file():
        return "transformers", str(folder)
    if ":" in name:
        return "custom", name
    prefix, _, bare = name.rpartition("/")
    for library, spelling in itertools.product(("timm", "torchvision"), (bare, bare.lower())):
        if prefix in ("", library) and external.is_known(library, spelling):
            return library, spelling
    if prefix not in ("timm", "torchvision") and _HUB_NAME.fullmatch(name) and not folder.exists():
        return "transformers", name
    raise InputError(
        f"There is no timm or torchvision model called '{name}', nor a transformers folder with a config.json; "
        "names that exist are timm/resnet18.a1_in1k and google/vit-base-patch16-224."
    )


def _timm_settings(name: str) -> dict[str, Any]:
    import timm

    try:
        return vars(timm.get_pretrained_cfg(name))
    except (RuntimeError, TypeError) as error:
        raise InputError(f"timm has no weights called '{name}'.") from error


def input_spec(library: str, name: str) -> InputSpec:
    """Of a timm or torchvision network."""
    if library == "timm":
        return timm_input_spec(_timm_settings(name))
    from torchvision import models

    usual = models.get_model_weights(name)["DEFAULT"].transforms()
    side = usual.crop_size[0]
    return InputSpec((3, side, side), LibraryTransform.from_torchvision(usual), tuple(usual.mean), tuple(usual.std))


def timm_input_spec(settings: dict[str, Any]) -> InputSpec:
    shape = tuple(settings["input_size"])
    return InputSpec(shape, LibraryTransform.from_timm(settings), tuple(settings["mean"]), tuple(settings["std"]))


def transformers_input_spec(processor: Any) -> InputSpec:
    """A processor scales 8-bit values by its own factor, and may then normalise them."""
    scale = 255 * processor.rescale_factor if getattr(processor, "do_rescale", False) else 255
    mean, std = (processor.image_mean, processor.image_std) if getattr(processor, "do_normalize", False) else (0, 1)
    mean, std = (tuple((torch.tensor(part).double().flatten() / scale).tolist()) for part in (mean, std))
    return InputSpec((3, *transformers_size(processor)), LibraryTransform.from_transformers(processor), mean, std)


def named_architecture(library: str, name: str, side: int | None = None, *, headless: bool = False) -> Architecture:
    """Enough to build a timm or torchvision network. Where its features end is filled in once it has run."""
    settings = _timm_settings(name) if library == "timm" else {}
    resized = settings.get("fixed_input_size") and side not in (None, settings["input_size"][1])
    return Architecture(
        backbone=library,
        name=name,
        head="softmax",
        dim=1,
        headless=headless and library == "timm",
        image_size=side if side and resized else 0,
        transform_input=library == "torchvision" and name in external.TRANSFORMING,
    )


@contextmanager
def downloading(name: str) -> Iterator[None]:
    try:
        with torch.random.fork_rng(devices=[]):
            yield
    except InputError:
        raise
    except Exception as error:  # each hub's client has its own kinds
        if Path(name).is_dir():
            raise InputError(f"{name} cannot be opened: {first_line(error)}.") from error
        raise InputError(f"The weights of {name} could not be downloaded, because {download_cause(error)}.") from error


def download_network(architecture: Architecture) -> nn.Module:
    """With its usual weights, which the library fetches once and keeps."""
    with downloading(f"{architecture.backbone}/{architecture.name}"):
        return external.build(architecture, pretrained=True).eval()


def imagenet_classes() -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Each class's first name, and its WordNet id."""
    from timm.data import ImageNetInfo

    info = ImageNetInfo()
    return distinct([text.partition(",")[0] for text in info.label_descriptions()]), tuple(info.label_names())
