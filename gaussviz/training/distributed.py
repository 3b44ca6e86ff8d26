"""Several processes that train one model, as `torchrun` starts them. For a lone process all of this does nothing."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn

from gaussviz.data.images import Split
from gaussviz.models.classifier import Classifier

_FITTED_VALUES = 2**27  # at most so many features are held at once to fit a head


def _is_initialised() -> bool:
    return dist.is_available() and dist.is_initialized()


def rank() -> int:
    return dist.get_rank() if _is_initialised() else 0


def size() -> int:
    return dist.get_world_size() if _is_initialised() else 1


def is_main() -> bool:
    """Whether this is the process that reports and saves. It is known before the process group exists."""
    return not _was_launched() or os.environ["RANK"] == "0"


def _was_launched() -> bool:
    return {"RANK", "LOCAL_RANK", "WORLD_SIZE", "MASTER_ADDR"} <= os.environ.keys()


@contextmanager
def process_group(device: torch.device) -> Iterator[torch.device]:
    """Join the other processes, if there are any. Gives this one's own device."""
    if not _was_launched():
        yield device
        return
    if device.type == "cuda":
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        yield device
    finally:
        dist.destroy_process_group()


def all_reduce(values: Tensor) -> Tensor:
    """The sum over all processes, in place."""
    if _is_initialised():
        dist.all_reduce(values)
    return values


def broadcast(value: Any) -> Any:
    """The leader's value, for everyone."""
    box = [value]
    if _is_initialised():
        dist.broadcast_object_list(box)
    return box[0]


def average_batch_norm(model: nn.Module) -> None:
    """Each process's batch normalisation has seen only its own images: take the mean."""
    for name, buffer in model.named_buffers():
        if name.endswith(("running_mean", "running_var")):
            all_reduce(buffer).div_(size())


def features(model: Classifier, split: Split) -> Tensor:
    """(N, d) for the whole split, on every process. Each embeds its own share."""
    share = slice(rank(), None, size())
    own = model.embed_all(split.part(share))
    whole = own.new_zeros(len(split), own.shape[1])
    whole[share] = own
    return all_reduce(whole)


def fitting_features(model: Classifier, split: Split) -> tuple[Tensor, Tensor]:
    """Features and labels to fit a head to: all of them, unless they would fill memory."""
    architecture = model.card.architecture
    sample = split.at_most(_FITTED_VALUES // max([architecture.dim, *architecture.widths[-1:]]))
    return features(model, sample), sample.labels.to(model.device)
