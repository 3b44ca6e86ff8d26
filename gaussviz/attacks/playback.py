"""Choosing what to attack, and what to show of a recorded attack."""

import math

import torch
from torch import Tensor

from gaussviz.attacks.trace import AttackTrace
from gaussviz.errors import InputError


def crowd_indices(labels: Tensor, size: int, target: int | None) -> Tensor:
    """The first `size` images that are not of the target class. The way in which they are drawn plays no part."""
    indices = torch.arange(len(labels)) if target is None else (labels != target).nonzero()[:, 0]
    if len(indices) == 0:
        raise InputError("There are no test images of another class than the target.")
    return indices[:size]


def crowd_pair(most_confused: tuple[int, int], target: int | None) -> tuple[int, int]:
    """The two classes whose islands best show a crowd's attack: one of them is its target, if it has one."""
    return most_confused if target is None or target in most_confused else (most_confused[0], target)


def magnified_changes(frames: Tensor) -> tuple[Tensor, int]:
    """Each of the frames (F, C, H, W) minus the first, times the largest whole number that keeps them within ±1."""
    changes = frames - frames[0]
    factor = math.floor(1 / float(changes.abs().max()) + 1e-3) if changes.any() else 1
    return changes * factor, factor


def leading_classes(trace: AttackTrace, count: int) -> list[int]:
    """The first image's own class and rival, and the `count` classes that are ever most confident of it."""
    return sorted({*trace.pair(), *trace.log_confidences[:, 0].amax(dim=0).topk(count).indices.tolist()})
