"""The one interface to networks that come from elsewhere. Nothing outside this folder knows which library it has."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean
from typing import ClassVar

import torch
from torch import Tensor, nn

from gaussviz.data.downloads import download_cause
from gaussviz.data.prepare.library_transform import Crop
from gaussviz.data.prepare.pixels import Shape
from gaussviz.errors import InputError, first_line
from gaussviz.models.card import Architecture, Traits

SMALLEST_SIDE, LARGEST_SIDE = 16, 1024
_SAFE_TORCH = "2.10"  # in earlier ones, a crafted file can get past weights_only
GREY = {"in_chans": 1}  # in an architecture's `config`: its first convolution takes one channel


@dataclass(frozen=True)
class InputSpec:
    """How a network expects its images."""

    shape: Shape = (3, 224, 224)
    crop: Crop = 0.875
    mean: tuple[float, ...] = (0.485, 0.456, 0.406)
    std: tuple[float, ...] = (0.229, 0.224, 0.225)

    def with_channels(self, channels: int) -> "InputSpec":
        """Numbers for other channels are averaged, as timm's loader averages them."""
        mean, std = (part if len(part) in (1, channels) else (fmean(part),) for part in (self.mean, self.std))
        return replace(self, shape=(channels, *self.shape[1:]), mean=mean, std=std)

    def normalised(self, images: Tensor) -> Tensor:
        mean, std = (torch.tensor(numbers).view(-1, 1, 1) for numbers in (self.mean, self.std))
        return (images - mean) / std


def first_convolution(network: nn.Module) -> tuple[str, nn.Conv2d] | None:
    return next(((name, layer) for name, layer in network.named_modules() if isinstance(layer, nn.Conv2d)), None)


def make_grey(network: nn.Module) -> None:
    """Let its first convolution take one channel. The weights are still to be loaded."""
    if first := first_convolution(network):
        first[1].in_channels, first[1].weight = 1, nn.Parameter(first[1].weight[:, :1].clone())


def pickles_are_safe() -> bool:
    return torch.__version__ >= _SAFE_TORCH


def check_pickles_are_safe(name: str) -> None:
    if not pickles_are_safe():
        raise InputError(
            f"{name} can be opened safely only with torch {_SAFE_TORCH} or later, or as a safetensors file."
        )


def check_side(size: int | None) -> None:
    if size is not None and not SMALLEST_SIDE <= size <= LARGEST_SIDE:
        raise InputError(f"The size must be from {SMALLEST_SIDE} to {LARGEST_SIDE} pixels, not {size}.")


@contextmanager
def downloading(name: str) -> Iterator[None]:
    try:
        with torch.random.fork_rng(devices=[]):
            yield
    except InputError:
        raise
    except Exception as error:  # each hub's client has its own kinds
        no_transfer = isinstance(error, ValueError | LookupError | TypeError | ImportError) and not isinstance(
            error, OSError
        )
        if no_transfer or Path(name).is_dir():
            raise InputError(f"{name} cannot be opened: {first_line(error)}.") from error
        raise InputError(f"The weights of {name} could not be downloaded, because {download_cause(error)}.") from error


@dataclass(frozen=True)
class Opened:
    network: nn.Module  # a copy of our own
    architecture: Architecture  # as far as it is known before the network has run
    input_spec: InputSpec | None  # None where its library does not say
    classes: Sequence[str] | None = None  # the network's own names for its outputs
    published: bool = False  # it has its library's weights, whose thousand outputs are ImageNet's classes
    stated: bool = False  # its `input_spec` was saved with these weights, so no other need be tried
    unusable: str = ""  # why the preprocessing that was saved with it cannot be its `input_spec`
    bgr: bool = False  # it takes its channels in that order; the `input_spec` is in RGB
    weights: Path | None = None  # the file that is still to be loaded into it, unless the user has another


class Library(ABC):
    """A source of networks. `find` and `build` are all that a new one needs."""

    name: ClassVar[str]  # a card's `backbone`, and the prefix of its networks' names
    traits: ClassVar[Traits] = Traits()
    # A name alone gives an architecture, which can then be trained here, or resized to fit a file of weights.
    by_name: ClassVar[bool] = True
    guess_input: ClassVar[bool] = True  # without an `InputSpec`, pixels from 0 to 1 are a fair guess

    @abstractmethod
    def find(self, name: str) -> str | None:
        """Its own spelling of the name that a user gave, or None if it has no such network."""

    @abstractmethod
    def build(self, architecture: Architecture, *, pretrained: bool = False) -> nn.Module:
        """The architecture may come from a stranger's checkpoint, so it must never lead to other code unasked."""

    def holds(self, folder: Path) -> bool:
        """Whether it has saved a network in this folder."""
        return False

    def input_spec(self, name: str) -> InputSpec | None:
        return None

    def architecture(self, name: str, side: int | None = None, *, headless: bool = False) -> Architecture:
        """Enough to build the network. Where its features end is filled in once it has run."""
        return Architecture(backbone=self.name, name=name, head="softmax", dim=1)

    def sized(self, name: str, sides: tuple[int, int]) -> Architecture:
        """Without its last layer, for images of this height and width."""
        return self.architecture(name, sides[0], headless=True)

    def download(self, architecture: Architecture) -> nn.Module:
        """With its usual weights, which the library fetches once and keeps."""
        with downloading(f"{self.name}/{architecture.name}"):
            return self.build(architecture, pretrained=True).eval()

    def open(self, name: str, side: int | None, *, trained: bool) -> Opened:
        """`name` is from `find`, or a folder that it `holds`. Unless it must be `trained`, any weights will do."""
        architecture, input_spec = self.architecture(name, side), self.input_spec(name)
        network = self.download(architecture) if trained else self.build(architecture)
        return Opened(network, architecture, input_spec, published=trained, stated=trained)

    def take(self, network: nn.Module) -> Opened | None:
        """A module that it can build again without the user's code; None for any other."""
        return None

    def _spelt(self, name: str, is_known: Callable[[str], bool]) -> str | None:
        """For `find`: the name may have this library's in front, and capitals."""
        prefix, _, bare = name.rpartition("/")
        return next(filter(is_known, (bare, bare.lower())), None) if prefix in ("", self.name) else None

    def _unknown(self, name: str) -> InputError:
        return InputError(f"This version of {self.name} has no model called '{name}'.")
