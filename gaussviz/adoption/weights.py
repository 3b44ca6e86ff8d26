"""Reading weights as people save them, and putting them into a network. No code in a file is ever run."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import Tensor, nn

from gaussviz.adoption.deployed_formats import refuse_program
from gaussviz.adoption.pickles import CONVERT, unpickled
from gaussviz.errors import InputError, Message, settings
from gaussviz.formats import listed
from gaussviz.listener import Listener
from gaussviz.models.foreign.last_layer import is_linear
from gaussviz.models.foreign.library import first_convolution, make_grey
from gaussviz.models.foreign.trunk import resize_outputs

PICKLES = (".pth", ".pt", ".ckpt", ".bin", ".pth.tar", ".pt.tar")
_AVERAGED = re.compile(r"(?i:(?<![a-z])(ema|swa|averag[a-z]*)(?![a-z]))|(?<=[a-z])(Ema|EMA)|^ema")
_WHOLE = f"if it is a whole model, which is never run, open it in your own code and {CONVERT}"
_TRAINING_ONLY = ("AuxLogits.", "aux1.", "aux2.")  # the auxiliary heads of Inception and GoogLeNet
_NOT_WEIGHTS = ("optim", "criterion", "loss", "scheduler", "callbacks")
_OWN_CODE = "adopt the whole of it as module:function"
_LISTED = 3
_OTHER_NETWORK = 20  # tensors that only the file or only the network has


def _flattened(content: Any, prefix: str = "") -> Iterator[tuple[str, Tensor]]:
    if torch.is_tensor(content):
        yield prefix.removesuffix(".").replace("_orig_mod.", ""), content  # which torch.compile puts in
    elif isinstance(content, Mapping) and prefix.count(".") < 40:
        for key, value in content.items():
            yield from _flattened(value, f"{prefix}{key}.")


def read_tensors(path: Path) -> dict[str, Tensor]:
    """Every tensor in the file. The keys of nested dicts are joined with dots, as in state_dict.model.fc.weight."""
    refuse_program(path)
    try:
        content = unpickled(path) if path.name.lower().endswith(PICKLES) else safetensors.torch.load_file(path)
    except OSError as error:
        raise InputError(f"{path} cannot be opened: it is missing, a folder, or may not be read.") from error
    except SafetensorError as error:
        raise InputError(
            f"{path.name} is damaged, or is not a safetensors file nor named as a PyTorch file "
            f"({', '.join(PICKLES[:-1])}): {CONVERT}."
        ) from error
    if not (tensors := dict(_flattened(content))):
        raise InputError(f"{path.name} holds no weights: {_WHOLE}.")
    return tensors


def _meant(prefixes: list[str], network: nn.Module) -> list[str]:
    """Of several sets of weights, those that the library which wrote the file would load."""
    tops = {prefix.partition(".")[0]: prefix for prefix in prefixes}
    if "state_dict_ema" in tops:  # timm's own training script
        return [tops["state_dict_ema"]]
    if "model_ema" in tops and hasattr(network, "pretrained_cfg"):  # DeiT's and ConvNeXt's, which timm reads too
        return [tops["model_ema"]]
    if {"state_dict", "current_model_state"} <= tops.keys():  # Lightning puts the average in `state_dict`
        return [tops["state_dict"]]
    return [prefix for prefix in prefixes if not _AVERAGED.search(prefix)] or prefixes


def _prefix(tensors: Mapping[str, Tensor], network: nn.Module, path: Path, listener: Listener) -> tuple[str, set[str]]:
    """What stands in front of the network's own names, and the keys of any other sets of its weights."""
    wanted = _counted(network.state_dict())
    votes = Counter(
        key[:start]
        for key in tensors
        for start in (0, *(position + 1 for position, letter in enumerate(key) if letter == "."))
        if key[start:] in wanted
    )
    most = max(votes.values(), default=0)
    best = [prefix for prefix, count in votes.items() if count == most] or [""]
    meant = _meant(best, network)
    if len(meant) > 1 and most >= len(wanted) - 2:
        raise InputError(
            f"{path.name} holds several sets of weights, {listed([prefix.rstrip('.') for prefix in meant], _LISTED)}: "
            "save the one that you mean in a file of its own."
        )
    chosen = min(meant, key=len)
    if len(meant) < len(best):
        used, *others = (prefix.rstrip(".") or "its top level" for prefix in (chosen, *sorted({*best} - {chosen})))
        kind = "averaged (EMA) weights" if _AVERAGED.search(chosen) else "weights"
        listener.note(
            f"The {kind} under {used} in {path.name} were used, and not those under {listed(others, _LISTED)}."
        )
    return chosen, {prefix + key for prefix in best if prefix not in meant for key in wanted}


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


def _fit_channels(network: nn.Module, tensors: Mapping[str, Tensor]) -> None:
    """Follow the file where the network was given a first convolution for grey images."""
    first = first_convolution(network)
    if first and (weight := tensors.get(f"{first[0]}.weight")) is not None and weight.shape[1:2] == (1,):
        make_grey(network)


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
        key: value for key, value in beside.items() if not _AVERAGED.search(key) and key.partition(".")[2] not in own
    }
    outputs = [len(layer.weight) for layer in network.modules() if isinstance(layer, nn.Linear)][-1:]
    if heads := [
        key for key, value in beside.items() if key.endswith("weight") and value.ndim == 2 and value.shape[1] in outputs
    ]:
        raise InputError(f"{path.name} has a further layer after the network, {heads[0]}: {_OWN_CODE}.")
    if unused := [key for key in beside if key.rpartition(".")[2].strip("_") in ("mean", "std", "temperature")]:
        cause = f"{path.name} also holds {listed(unused, _LISTED)}, which the network has no place for: give "
        listener.note(Message(cause, settings(("mean", "std"), "and"), f" if they differ, or {_OWN_CODE}."))


def load_weights(network: nn.Module, path: Path, listener: Listener, *, named: bool = False) -> None:
    """`named` where the network was built by a library's name, so that only the file tells what its ends became."""
    found, own = _counted(read_tensors(path)), _counted(network.state_dict())
    if len(children := list(network.children())) == 1 and found.keys() <= children[0].state_dict().keys():
        load_weights(children[0], path, listener)  # the prefix is the network's, and not the file's
        return
    prefix, others = _prefix(found, network, path, listener)
    found = {key: value for key, value in found.items() if key not in others}
    tensors = {key.removeprefix(prefix): value for key, value in found.items() if key.startswith(prefix)}
    parts = dict(network.named_children())
    for key in tensors.keys() - own.keys():
        beside_the_weights = "." not in key or key.startswith(_NOT_WEIGHTS)
        if key.split(".")[0] not in parts and (key.startswith(_TRAINING_ONLY) or beside_the_weights):
            del tensors[key]
    if named:
        _replace_head(network, tensors)
        _fit_channels(network, tensors)
    _rename_head(tensors, _counted(network.state_dict()))
    _fit_outputs(network, tensors)
    if problems := _mismatches(tensors, _counted(network.state_dict())):
        if named and len(tensors.keys() ^ _counted(network.state_dict()).keys()) > _OTHER_NETWORK:
            raise InputError(
                f"The weights in {path.name} do not fit this network, and look like another's: check its name, or "
                f"if you changed its layers, {_OWN_CODE}."
            )
        remedy = f"; if you changed its layers, {_OWN_CODE}" if named else ""
        remedy = remedy if own.keys() & tensors.keys() else f"; {_WHOLE}"
        raise InputError(f"The weights in {path.name} do not fit this network: {'; '.join(problems)}{remedy}.")
    _check_left_out(found, prefix, network, path, listener)
    network.load_state_dict(tensors, strict=False)
