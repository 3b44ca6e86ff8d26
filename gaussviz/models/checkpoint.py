"""Checkpoint files: safetensors, with the model's card as versioned JSON metadata. Nothing is unpickled."""

import json
from pathlib import Path

import safetensors.torch
import torch
from safetensors import SafetensorError, safe_open

from gaussviz.errors import InputError
from gaussviz.models.card import Card
from gaussviz.models.classifier import Classifier, tensors_hash
from gaussviz.storage import write_atomically

FORMAT_VERSION = 1
SUFFIX = ".safetensors"
_KEY = "gaussviz"


def save(model: Classifier, path: str | Path) -> None:
    tensors = {name: value.detach().float().cpu().contiguous() for name, value in model.state_dict().items()}
    header = {"format_version": FORMAT_VERSION, "weights_sha256": tensors_hash(tensors)}
    metadata = json.dumps(header | model.card.model_dump(mode="json"))
    write_atomically(Path(path), safetensors.torch.save(tensors, {_KEY: metadata}))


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


def read(path: Path) -> Classifier:
    """The model in a checkpoint, on the CPU, in eval mode and with frozen weights."""
    card, weights_hash = read_card(path)
    tensors = safetensors.torch.load(path.read_bytes())
    if tensors_hash(tensors) != weights_hash:
        raise InputError(f"{path.name} is damaged: its weights do not match their checksum.")
    if not all(tensor.isfinite().all() for tensor in tensors.values()):
        raise InputError(f"{path.name} has weights that are not finite numbers.")
    try:
        with torch.device("meta"):  # allocates nothing and leaves the caller's random state alone
            model = Classifier(card)
        model.load_state_dict(tensors, assign=True)
    except RuntimeError as error:
        raise InputError(f"{path.name} is damaged: its weights do not fit the network that it describes.") from error
    return model.eval().requires_grad_(False)
