"""Checkpoint files: safetensors, with the model's card as versioned JSON metadata. Nothing is unpickled."""

import json
import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from gaussviz.errors import InputError
from gaussviz.filesystem import write_atomically
from gaussviz.models import voting
from gaussviz.models.backbones import is_smoothed, traits_of
from gaussviz.models.card import Card
from gaussviz.models.classifier import Classifier
from gaussviz.models.foreign import library_of
from gaussviz.models.foreign.user_module import own_copy
from gaussviz.models.hashing import tensors_hash
from gaussviz.models.reference import Reference
from gaussviz.models.seen import PREFIX, Seen
from gaussviz.models.smoothed import build_classifier
from gaussviz.store import derived

_SHAPED = (torch.empty, torch.zeros, torch.ones, torch.full, torch.rand, torch.randn)
_RANGES = (torch.arange, torch.linspace)
_SPARE_VALUES, _SPARE_TENSORS = 2**24, 1000  # for what a checkpoint leaves out, such as a library's own last layer


def _values(func: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> float:
    """How many the call would make, or about so many for a range."""
    if func in _RANGES:
        return max(abs(float(number)) for number in (kwargs.get("steps", kwargs.get("end", 0)), *args))
    shape = kwargs.get("size", args[0] if args and isinstance(args[0], tuple | list) else args)
    return abs(math.prod(shape))


class _MemoryLimit(TorchFunctionMode):
    """A card may be a stranger's. In here, a RuntimeError comes before far more is allocated than `weights` has."""

    def __init__(self, weights: Mapping[str, Tensor]) -> None:
        super().__init__()
        self._tensors = 4 * len(weights) + _SPARE_TENSORS
        self._values: float = 2 * sum(tensor.numel() for tensor in weights.values()) + _SPARE_VALUES

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if func in _SHAPED or func in _RANGES:
            self._tensors, self._values = self._tensors - 1, self._values - _values(func, args, kwargs)
            if min(self._tensors, self._values) < 0:
                raise RuntimeError("The network is larger than its weights.")
        return func(*args, **kwargs)


FORMAT_VERSION = 5
_LARGEST_INPUT = 3 * 1024 * 1024  # values of one image
SUFFIX = ".safetensors"
_KEY = "gaussviz"
_BY_THE_VOTE = ("validation_rejected", "test_rejected", "certified")
REFERENCE = "reference.safetensors"  # beside a shipped checkpoint whose format has no place for training features


def _full(tensor: Tensor) -> Tensor:
    return tensor.float() if tensor.is_floating_point() else tensor


def _packed(tensor: Tensor) -> Tensor:
    """In the narrowest type that loses nothing."""
    for dtype in (torch.float8_e4m3fn, torch.float16) if tensor.is_floating_point() else ():
        if torch.equal(tensor.to(dtype).float(), tensor):
            return tensor.to(dtype)
    return tensor.clone()


def save(model: Classifier, path: str | Path) -> None:
    write(model.card, model.state_dict(), model.reference, Path(path), model.seen)


def write(
    card: Card, weights: dict[str, Tensor], reference: Reference | None, path: Path, seen: Seen | None = None
) -> None:
    tensors = {name: _full(value.detach().cpu()).contiguous() for name, value in weights.items()}
    header = {"format_version": FORMAT_VERSION, "weights_sha256": tensors_hash(tensors)}
    metadata = json.dumps(header | card.model_dump(mode="json"))
    packed = {name: _packed(tensor) for name, tensor in tensors.items()} | (reference.tensors() if reference else {})
    write_atomically(path, safetensors.torch.save(packed | (seen.tensors() if seen else {}), {_KEY: metadata}))


def _upgraded(card: Card) -> Card:
    """Format 2 stored agreement with a network's own labels under the name of accuracy.

    The shares that a hardened model rejected or certified under an earlier vote are withdrawn.
    """
    results = card.results
    if card.model_labelled:
        results = {name.replace("accuracy", "agreement"): value for name, value in results.items()}
    if is_smoothed(card) and card.recipe.get("vote") != voting.VERSION:
        results = {name: value for name, value in results.items() if name not in _BY_THE_VOTE}
    return card.model_copy(update={"results": results})


def read_card(path: Path) -> tuple[Card, str]:
    """A checkpoint's card and the hash that it states for its weights, without reading the weights."""
    try:
        with safe_open(path, "pt") as file:
            metadata = (file.metadata() or {}).get(_KEY)
    except OSError as error:
        raise InputError(f"{path.name} cannot be opened: it is missing or may not be read.") from error
    except SafetensorError as error:
        raise InputError(f"{path.name} is damaged or is not a safetensors file (pickles are never opened).") from error
    if metadata is None:
        raise InputError(f"{path.name} holds weights from another program, without the card that gaussviz needs.")
    try:
        fields = json.loads(metadata)
        version = fields.pop("format_version")
        weights_hash = str(fields.pop("weights_sha256")) if version <= FORMAT_VERSION else ""
        card = Card.model_validate(fields) if version <= FORMAT_VERSION else None
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise InputError(f"{path.name} is damaged: its card cannot be read.") from error
    if card is None:
        raise InputError(f"{path.name} has format version {version}, so it needs a newer gaussviz.")
    if math.prod(card.shape) > _LARGEST_INPUT:
        sides = " × ".join(map(str, card.shape))
        raise InputError(f"{path.name} asks for images of {sides}, and the largest allowed are 3 × 1024 × 1024.")
    if card.shape[0] not in (1, 3):
        raise InputError(f"{path.name} is damaged: it asks for images of {card.shape[0]} channels, and not 1 or 3.")
    return _upgraded(card), weights_hash


def read_tensors(path: Path) -> tuple[Card, dict[str, Tensor], Reference | None]:
    card, weights_hash = read_card(path)
    stored = safetensors.torch.load(path.read_bytes())
    Seen.pop_from(stored)
    reference, tensors = Reference.pop_from(stored), {name: _full(tensor) for name, tensor in stored.items()}
    if tensors_hash(tensors) != weights_hash:
        raise InputError(f"{path.name} is damaged: its weights do not match their checksum.")
    if not all(tensor.isfinite().all() for tensor in tensors.values()):
        raise InputError(f"{path.name} has weights that are not finite numbers.")
    if reference is None and (beside := derived.read(weights_hash, REFERENCE)):
        reference = Reference.pop_from(safetensors.torch.load(beside))
    return card, tensors, reference


def read_seen(path: Path) -> Seen | None:
    """As copies: a tensor of the file's own would keep it mapped, and Windows could then not replace or delete it."""
    with safe_open(path, "pt") as file:
        names = [name for name in file.keys() if name.startswith(PREFIX)]  # noqa: SIM118
        return Seen.pop_from({name: file.get_tensor(name).clone() for name in names})


def stated(path: Path) -> str:
    """A file's card as its text, which a later release may have written. Empty if it has none."""
    with suppress(OSError, SafetensorError), safe_open(path, "pt") as file:
        return (file.metadata() or {}).get(_KEY, "")
    return ""


def _is_whole(model: nn.Module) -> bool:
    held = (value for layer in model.modules() for value in (*vars(layer).values(), *layer.buffers(recurse=False)))
    return not any(torch.is_tensor(value) and value.is_meta for value in held)


def _built(card: Card, tensors: dict[str, Tensor], module: nn.Module | None) -> Classifier:
    """The card is first compared with the tensors on the meta device, which allocates nothing."""
    model = None
    if module is None:
        with (
            suppress(RuntimeError),
            torch.device("meta"),
            _MemoryLimit(tensors),
        ):  # a library's constructor may read values
            model = build_classifier(card)
    if model is not None:
        model.load_state_dict(tensors, assign=True)
    if model is None or not _is_whole(model):  # a foreign network may hold tensors that its state leaves out
        with _MemoryLimit(tensors):
            model = build_classifier(card, module)
        model.load_state_dict(tensors, assign=True)
    return model


@torch.no_grad()
def _check_shape(model: Classifier, path: Path) -> None:
    """A convolution's weights fit any size of image, so only running it shows a size that it cannot take."""
    try:
        model(torch.zeros(1, *model.card.shape))
    except (RuntimeError, AssertionError, ValueError, IndexError) as error:
        sides = " × ".join(map(str, model.card.shape))
        raise InputError(f"{path.name} is damaged: its network does not take the {sides} that it asks for.") from error


@torch.inference_mode(False)
def read(path: Path, module: nn.Module | None = None) -> Classifier:
    """The model in a checkpoint, on the CPU, in eval mode and with frozen weights."""
    card, tensors, reference = read_tensors(path)
    try:
        with torch.random.fork_rng(devices=[]):
            if module is not None:
                module = own_copy(module)
            elif traits_of(card.architecture).own_code:
                module = library_of(card.architecture).build(card.architecture)
            model = _built(card, tensors, module)
    except InputError:
        raise
    except (RuntimeError, AttributeError, LookupError, TypeError, ValueError, ArithmeticError, AssertionError) as error:
        if traits_of(card.architecture).own_code:
            raise InputError(f"The weights in {path.name} do not fit this module.") from error
        raise InputError(f"{path.name} is damaged: its weights do not fit the network that it describes.") from error
    if reference and not reference.fits(model.penultimate_dim):
        raise InputError(f"{path.name} is damaged: its training features do not fit its network.")
    model.reference, model.seen = reference, read_seen(path)
    _check_shape(model.eval(), path)
    return model.requires_grad_(False)
