"""The shipped denoiser's file. `tools/train_denoiser.py` makes it."""

import json
from functools import cache
from typing import Any

import safetensors.torch
import torch

from gaussviz.filesystem import write_atomically
from gaussviz.models.denoiser import Denoiser
from gaussviz.store import SHIPPED

PATH = SHIPPED / "fitted" / "denoiser.safetensors"


@cache
@torch.inference_mode(False)
def shipped_denoiser(device: torch.device) -> Denoiser:
    """Shared by all callers, so none may change it."""
    with torch.device("meta"):
        denoiser = Denoiser()
    denoiser.load_state_dict(safetensors.torch.load(PATH.read_bytes()), assign=True)
    return denoiser.float().to(device).eval().requires_grad_(False)


def write_denoiser(denoiser: Denoiser, recipe: dict[str, Any]) -> None:
    weights = {name: value.half().contiguous() for name, value in denoiser.state_dict().items()}
    write_atomically(PATH, safetensors.torch.save(weights, {"recipe": json.dumps(recipe)}))
