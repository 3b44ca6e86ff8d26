"""Networks from elsewhere. A new library of them is a `Library` in a file here, and its entry in `LIBRARIES`."""

from pathlib import Path

from torch import nn

from gaussviz.errors import InputError
from gaussviz.models.card import Architecture
from gaussviz.models.foreign.library import Library, Opened
from gaussviz.models.foreign.timm_library import Timm
from gaussviz.models.foreign.torchvision_library import Torchvision
from gaussviz.models.foreign.transformers_library import Transformers
from gaussviz.models.foreign.user_module import UserModule, own_copy

# A bare name goes to the first that knows it.
LIBRARIES: dict[str, Library] = {each.name: each for each in (UserModule(), Timm(), Torchvision(), Transformers())}


def library_of(architecture: Architecture) -> Library:
    if architecture.backbone not in LIBRARIES:
        raise InputError(f"This version of gaussviz has no backbone called '{architecture.backbone:.40}'.")
    return LIBRARIES[architecture.backbone]


def identify(name: str) -> tuple[Library, str]:
    """The library that has a network, and the network's name there."""
    folder, named = Path(name).expanduser(), LIBRARIES.get(name.rpartition("/")[0])
    for library in LIBRARIES.values():
        if library.holds(folder):
            return library, str(folder)
    for library in [named] if named else LIBRARIES.values():
        if found := library.find(name):
            return library, found
    raise InputError(
        f"There is no timm or torchvision model called '{name}', nor a folder with a config.json; "
        "names that exist are timm/resnet18.a1_in1k and google/vit-base-patch16-224."
    )


def open_module(module: nn.Module, builder: str | None) -> Opened:
    """A copy of it. Unless a library can build it again, that falls to `builder`, which by default is its class."""
    network = own_copy(module)
    taken = None if builder else next(filter(None, (library.take(network) for library in LIBRARIES.values())), None)
    return taken or UserModule().built_by(
        builder or f"{type(network).__module__}:{type(network).__qualname__}", network
    )
