"""The shipped adapter: a low-rank change to DINOv2-S, with which it reads small, denoised noisy copies of a photo.

`tools/train_adapter.py` makes its file.
"""

import json
from typing import Any

import safetensors
import safetensors.torch
from torch import Tensor

from gaussviz.filesystem import write_atomically
from gaussviz.models.hashing import tensors_hash
from gaussviz.store import SHIPPED

PATH = SHIPPED / "fitted" / "adapter.safetensors"


def _layers(factors: dict[str, Tensor]) -> list[str]:
    return [name.removesuffix(".up") for name in factors if name.endswith(".up")]


def _identity(weights: dict[str, Tensor], layers: list[str]) -> str:
    return tensors_hash({name: weights[name].cpu().half() for name in layers if name in weights})


def adapted(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    """Those of a network's `weights` that the adapter changes: none, unless they are the ones that it was trained on.

    In float64 the sums are exact, so every machine gets the same bits.
    """
    with safetensors.safe_open(PATH, "pt") as file:
        trained_on, factors = file.metadata()["network_sha256"], {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    if _identity(weights, layers := _layers(factors)) != trained_on:
        return {}

    def changed(name: str) -> Tensor:
        change = factors[f"{name}.up"].double() @ factors[f"{name}.down"].double()
        return (weights[name].cpu().half().double() + change).float().half().float()

    return {name: changed(name) for name in layers}


def write_adapter(factors: dict[str, Tensor], weights: dict[str, Tensor], recipe: dict[str, Any]) -> None:
    """`factors` has NAME.up and NAME.down for each of the `weights` that changes."""
    metadata = {"recipe": json.dumps(recipe), "network_sha256": _identity(weights, _layers(factors))}
    halved = {name: value.detach().half().contiguous() for name, value in factors.items()}
    write_atomically(PATH, safetensors.torch.save(halved, metadata))
