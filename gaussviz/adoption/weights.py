"""Reading weights as people save them, and putting them into a network. No code in a file is ever run."""

import argparse
import pickle
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path, PosixPath
from typing import Any

import numpy as np
import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import Tensor, nn

from gaussviz.errors import InputError
from gaussviz.formats import listed
from gaussviz.listener import Listener
from gaussviz.models.foreign.last_layer import is_linear
from gaussviz.models.foreign.trunk import resize_outputs

PICKLES = (".pth", ".pt", ".ckpt", ".bin", ".pth.tar", ".pt.tar")
_SAFE_TORCH = "2.10"  # in earlier ones, a crafted file can get past weights_only
_CONVERT = "save its weights alone, with safetensors.torch.save_model(network, 'weights.safetensors')"
_TRAINING_ONLY = ("AuxLogits.", "aux1.", "aux2.")  # the auxiliary heads of Inception and GoogLeNet
_NOT_WEIGHTS = ("optim", "criterion", "loss", "scheduler", "callbacks")
_OWN_CODE = "adopt the whole of it as module:function"
_LISTED = 3


def _harmless() -> list[Any]:
    """Plain data that training scripts save beside the weights: their arguments, and metrics as NumPy numbers."""
    scalar = np.float64().__reduce__()[0]
    kinds = [type(np.dtype(kind)) for kind in (np.float32, np.float64, np.int32, np.int64, np.bool_)]
    named = [(scalar, f"numpy.{core}.multiarray.scalar") for core in ("core", "_core")]
    return [argparse.Namespace, OrderedDict, defaultdict, dict, list, PosixPath, np.dtype, *kinds, *named]


def _unpickled(path: Path) -> Any:
    if torch.__version__ < _SAFE_TORCH:
        raise InputError(f"{path.name} can be opened safely only with torch {_SAFE_TORCH} or later; or {_CONVERT}.")
    with path.open("rb") as file, torch.serialization.safe_globals(_harmless()):
        try:
            return torch.load(file, map_location="cpu", weights_only=True)
        except pickle.UnpicklingError as error:
            raise InputError(
                f"{path.name} is damaged, or holds Python objects such as a whole model, which are never run: "
                f"open it in your own code and {_CONVERT}."
            ) from error
        except Exception as error:  # a broken archive fails in many ways
            raise InputError(
                f"{path.name} is damaged, or is not a state dict but a program such as TorchScript: {_CONVERT}."
            ) from error


def _flattened(content: Any, prefix: str = "") -> Iterator[tuple[str, Tensor]]:
    if torch.is_tensor(content):
        yield prefix.removesuffix(".").replace("_orig_mod.", ""), content  # which torch.compile puts in
    elif isinstance(content, Mapping) and prefix.count(".") < 40:
        for key, value in content.items():
            yield from _flattened(value, f"{prefix}{key}.")


def read_tensors(path: Path) -> dict[str, Tensor]:
    """Every tensor in the file. The keys of nested dicts are joined with dots, as in state_dict.model.fc.weight."""
    try:
        content = _unpickled(path) if path.name.lower().endswith(PICKLES) else safetensors.torch.load_file(path)
    except OSError as error:
        raise InputError(f"{path} cannot be opened: it is missing, a folder, or may not be read.") from error
    except SafetensorError as error:
        raise InputError(
            f"{path.name} is damaged, or is not a safetensors file nor named as a PyTorch file "
            f"({', '.join(PICKLES[:-1])}): {_CONVERT}."
        ) from error
    if not (tensors := dict(_flattened(content))):
        raise InputError(f"{path.name} holds no weights: {_CONVERT}.")
    return tensors


def _prefix(tensors: Mapping[str, Tensor], wanted: set[str], path: Path, listener: Listener) -> str:
    """What stands in front of the network's own names."""
    votes = Counter(
        key[:start]
        for key in tensors
        for start in (0, *(position + 1 for position, letter in enumerate(key) if letter == "."))
        if key[start:] in wanted
    )
    most = max(votes.values(), default=0)
    best = [prefix for prefix, count in votes.items() if count == most] or [""]
    plain = [prefix for prefix in best if "ema" not in prefix.lower()] or best
    if len(plain) > 1 and most >= len(wanted) - 2:
        raise InputError(
            f"{path.name} holds several sets of weights, {listed([prefix.rstrip('.') for prefix in plain], _LISTED)}: "
            "save the one that you mean in a file of its own."
        )
    if len(plain) < len(best):
        listener.note(f"{path.name} also holds averaged weights (EMA), which were not used.")
    return min(plain, key=len)


def _rename_head(tensors: dict[str, Tensor], own: Mapping[str, Tensor]) -> None:
    """Follow a last layer to its other name, as when `fc` was replaced by Sequential(Dropout, Linear)."""
    lacking, spare = ({key.rpartition(".")[0] for key in keys} for keys in (own.keys() - tensors, tensors.keys() - own))
    if len(lacking) == len(spare) == 1:
        new, old = lacking.pop(), spare.pop()
        if new.split(".")[0] == old.split(".")[0]:
            for key in [key for key in tensors if key.rpartition(".")[0] == old]:
                tensors[new + key.removeprefix(old)] = tensors.pop(key)


def _replace_head(network: nn.Module, tensors: dict[str, Tensor]) -> None:
    """Follow the file where one linear layer stands for all of a classifier such as MobileNet's or VGG's."""
    for name, head in list(network.named_children())[-1:]:
        layers = [layer for layer in head.children() if next(layer.parameters(), None) is not None]
        theirs = {key: tensors[key] for key in tensors if key.split(".")[0] == name}
        weights = [value for key, value in theirs.items() if key.endswith(".weight")]
        dense = (
            isinstance(head, nn.Sequential) and len(layers) > 1 and all(type(layer) is nn.Linear for layer in layers)
        )
        if dense and len(weights) == 1 and weights[0].shape[1:] == (layers[0].in_features,):
            network.set_submodule(name, nn.Linear(weights[0].shape[1], len(weights[0])))
            tensors |= {f"{name}.{key.rpartition('.')[2]}": tensors.pop(key) for key in theirs}


def _fit_outputs(network: nn.Module, tensors: dict[str, Tensor]) -> None:
    """Give the network as many classes as the file has. A layer whose output goes on to another must fit as it is."""
    layers = {name: layer.weight.shape for name, layer in network.named_modules() if is_linear(layer)}
    for name, shape in layers.items():
        if (weight := tensors.get(f"{name}.weight")) is not None and weight.shape[1:] == shape[1:]:
            resize_outputs(network, name, len(weight))
    for name, layer in [pair for pair in network.named_modules() if isinstance(pair[1], nn.Linear)][-1:]:
        if f"{name}.weight" in tensors and layer.bias is not None:  # the file's last layer may have had none
            tensors.setdefault(f"{name}.bias", torch.zeros_like(layer.bias))


def _mismatches(tensors: Mapping[str, Tensor], own: Mapping[str, Tensor]) -> list[str]:
    shared = {own[key].data_ptr() for key in own if key in tensors}  # safetensors keeps a shared weight once
    missing = [key for key in own if key not in tensors and own[key].data_ptr() not in shared]
    spare = [key for key in tensors if key not in own]
    reshaped = [
        f"{key} is {tuple(tensors[key].shape)} in place of {tuple(value.shape)}"
        for key, value in own.items()
        if key in tensors and tensors[key].shape != value.shape
    ]
    found = {"the file lacks ": missing, "the network has no ": spare, "": reshaped}
    return [start + listed(keys, _LISTED) for start, keys in found.items() if keys]


def _counted(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Without batch normalisation's counters, which old files lack and which change no answer."""
    return {key: value for key, value in tensors.items() if not key.endswith("num_batches_tracked")}


def _check_left_out(
    found: Mapping[str, Tensor], prefix: str, network: nn.Module, path: Path, listener: Listener
) -> None:
    """A wrapper, such as a LightningModule, may have done more than call the network that is inside it."""
    parent, own = prefix[: prefix.rfind(".", 0, -1) + 1], network.state_dict()
    beside = {
        key.removeprefix(parent): value
        for key, value in found.items()
        if key.startswith(parent)
        and not key.startswith(prefix)
        and not key.removeprefix(parent).startswith(_NOT_WEIGHTS)
    }
    beside = {
        key: value for key, value in beside.items() if "ema" not in key.lower() and key.partition(".")[2] not in own
    }
    outputs = [len(layer.weight) for layer in network.modules() if isinstance(layer, nn.Linear)][-1:]
    if heads := [
        key for key, value in beside.items() if key.endswith("weight") and value.ndim == 2 and value.shape[1] in outputs
    ]:
        raise InputError(f"{path.name} has a further layer after the network, {heads[0]}: {_OWN_CODE}.")
    if unused := [key for key in beside if key.rpartition(".")[2].strip("_") in ("mean", "std", "temperature")]:
        listener.note(
            f"{path.name} also holds {listed(unused, _LISTED)}, which the network has no place for: "
            f"give --mean and --std if they differ, or {_OWN_CODE}."
        )


def load_weights(network: nn.Module, path: Path, listener: Listener, *, named: bool = False) -> None:
    """`named` where the network was built by a library's name, so that only the file tells what its head became."""
    found, own = _counted(read_tensors(path)), _counted(network.state_dict())
    if len(children := list(network.children())) == 1 and found.keys() <= children[0].state_dict().keys():
        load_weights(children[0], path, listener)  # the prefix is the network's, and not the file's
        return
    prefix = _prefix(found, set(own), path, listener)
    tensors = {key.removeprefix(prefix): value for key, value in found.items() if key.startswith(prefix)}
    parts = dict(network.named_children())
    for key in tensors.keys() - own.keys():
        beside_the_weights = "." not in key or key.startswith(_NOT_WEIGHTS)
        if key.split(".")[0] not in parts and (key.startswith(_TRAINING_ONLY) or beside_the_weights):
            del tensors[key]
    if named:
        _replace_head(network, tensors)
    _rename_head(tensors, _counted(network.state_dict()))
    _fit_outputs(network, tensors)
    if problems := _mismatches(tensors, _counted(network.state_dict())):
        remedy = f"; if you changed its layers, {_OWN_CODE}" if named else ""
        raise InputError(f"The weights in {path.name} do not fit this network: {'; '.join(problems)}{remedy}.")
    _check_left_out(found, prefix, network, path, listener)
    network.load_state_dict(tensors, strict=False)
