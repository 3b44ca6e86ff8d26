"""Checkpoint files: safetensors, with the model's card as versioned JSON metadata. Nothing is unpickled."""

import copy
import json
from pathlib import Path

import safetensors.torch
import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor, nn

from gaussviz.errors import InputError
from gaussviz.models.backbones import BACKBONES
from gaussviz.models.card import Card
from gaussviz.models.classifier import Classifier
from gaussviz.models.hashing import tensors_hash
from gaussviz.storage import write_atomically

FORMAT_VERSION = 2
SUFFIX = ".safetensors"
_KEY = "gaussviz"


def _full(tensor: Tensor) -> Tensor:
    return tensor.float() if tensor.is_floating_point() else tensor


def _packed(tensor: Tensor) -> Tensor:
    """In half the space, where that loses nothing."""
    return (
        tensor.half() if tensor.is_floating_point() and torch.equal(tensor.half().float(), tensor) else tensor.clone()
    )


def save(model: Classifier, path: str | Path) -> None:
    tensors = {name: _full(value.detach().cpu()).contiguous() for name, value in model.state_dict().items()}
    header = {"format_version": FORMAT_VERSION, "weights_sha256": tensors_hash(tensors)}
    metadata = json.dumps(header | model.card.model_dump(mode="json"))
    packed = {name: _packed(tensor) for name, tensor in tensors.items()}
    write_atomically(Path(path), safetensors.torch.save(packed, {_KEY: metadata}))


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
        if version <= FORMAT_VERSION:
            weights_hash = str(fields.pop("weights_sha256"))
            return Card.model_validate(fields), weights_hash
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{path.name} is damaged: its card cannot be read.") from error
    raise InputError(f"{path.name} has format version {version}, so it needs a newer gaussviz.")


def read(path: Path, module: nn.Module | None = None) -> Classifier:
    """The model in a checkpoint, on the CPU, in eval mode and with frozen weights."""
    card, weights_hash = read_card(path)
    tensors = {name: _full(tensor) for name, tensor in safetensors.torch.load(path.read_bytes()).items()}
    if tensors_hash(tensors) != weights_hash:
        raise InputError(f"{path.name} is damaged: its weights do not match their checksum.")
    if not all(tensor.isfinite().all() for tensor in tensors.values()):
        raise InputError(f"{path.name} has weights that are not finite numbers.")
    try:
        # The meta device allocates nothing, but a borrowed network may hold tensors that its state leaves out.
        with (
            torch.random.fork_rng(devices=[]),
            torch.device("meta" if card.architecture.backbone in BACKBONES else "cpu"),
        ):
            model = Classifier(card, copy.deepcopy(module))
        model.load_state_dict(tensors, assign=True)
    except (RuntimeError, AttributeError, IndexError) as error:
        if card.architecture.backbone == "custom":
            raise InputError(f"The weights in {path.name} do not fit this module.") from error
        raise InputError(f"{path.name} is damaged: its weights do not fit the network that it describes.") from error
    return model.eval().requires_grad_(False)
