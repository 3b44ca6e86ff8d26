"""An attack, recorded for playback. Every frame is rounded to 8 bits and judged as a saved file would be."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gaussviz.attacks.base import Attack, settles
from gaussviz.attacks.geometry import L2, Ball, round_to_8_bits
from gaussviz.attacks.outcomes import Outcome, outcomes, progress
from gaussviz.attacks.registry import attack, attack_named
from gaussviz.certificates.radii import Prover
from gaussviz.data.images import NO_CLASS
from gaussviz.errors import InputError
from gaussviz.listener import QUIET, Listener
from gaussviz.models.classifier import Classifier


@dataclass(frozen=True)
class AttackConfig:
    method: str
    eps: float  # infinite for no budget
    steps: int | None
    objective: str
    target: int | None = None
    step_size: float | None = None
    seed: int | None = None

    @property
    def attack(self) -> Attack:
        return attack_named(self.method)

    @property
    def is_damage(self) -> bool:
        """Everyday damage has severities for its steps, and no budget."""
        return self.attack.ball is None

    @property
    def ball(self) -> Ball:
        """The norm in which the change is measured."""
        return self.attack.ball or L2

    @property
    def expected_steps(self) -> int:
        """How many frames should follow the start. An attack without adjustable steps shows only its result."""
        return (self.steps or self.attack.steps) if self.attack.adjustable_steps or self.is_damage else 1


class JudgedFrame(NamedTuple):
    """One frame of an `AttackTrace`."""

    first_image: Tensor  # (C, H, W)
    features: Tensor  # (N, d)
    log_confidences: Tensor  # (N, c)


@dataclass(frozen=True)
class AttackTrace:
    """F frames of N images, on the CPU. Frame 0 is the start."""

    labels: Tensor  # (N,)
    first_images: Tensor  # (F, C, H, W): the first image's frames; a crowd's would take too much memory
    features: Tensor  # (F, N, d)
    log_confidences: Tensor  # (F, N, c)
    outlier: Tensor  # (F, N)
    outcomes: Tensor  # (F, N), each an Outcome

    def left_island(self, log_tau: float) -> int | None:
        """The frame in which the first image's own class first stops accepting it."""
        if self.labels[0] == NO_CLASS:
            return None
        return _first_change(self.log_confidences[:, 0, self.labels[0]] < log_tau)

    def fooled(self) -> int | None:
        return _first_change(self.outcomes[:, 0] == Outcome.FOOLED)

    def summary(self) -> Tensor:
        """(N,): each image's Outcome. It is FOOLED if any step fooled it, and otherwise as it ends."""
        return self.outcomes[-1].masked_fill((self.outcomes == Outcome.FOOLED).any(dim=0), Outcome.FOOLED)

    def decisive_frame(self) -> int:
        """The last frame in which the first image is as the `summary` says."""
        return int((self.outcomes[:, 0] == self.summary()[0]).nonzero()[-1])

    def pair(self) -> tuple[int, int]:
        """The two classes that the first image's story is about: where it starts, and its rival at the end."""
        start = int(self.log_confidences[0, 0].argmax() if self.labels[0] == NO_CLASS else self.labels[0])
        return start, next(
            (k for k in self.log_confidences[-1, 0].argsort(descending=True).tolist() if k != start), start
        )


def _first_change(flags: Tensor) -> int | None:
    return int(flags.int().argmax()) if flags.any() and not flags[0] else None


@torch.no_grad()
def judged_frames(
    model: Classifier,
    images: Tensor,
    labels: Tensor,
    config: AttackConfig,
    referee: Prover | None = None,
    listener: Listener = QUIET,
) -> Iterator[JudgedFrame]:
    """Attack 8-bit `images`, and yield the start and then each step as soon as it is known.

    With a `referee`, each frame gets exactly the verdict that its saved file would.
    """
    embed, head = (referee.embed, referee.head) if referee else (model.embed_all, model.head)

    def judged(saved: Tensor) -> JudgedFrame:
        features = embed(saved)
        return JudgedFrame(saved[0].clone(), features.cpu(), head(features).cpu())

    def reached(frame: JudgedFrame) -> Tensor:
        return progress(model, frame.log_confidences, labels.cpu(), config.target)

    yield (shown := judged(images))
    budget = None if config.eps == math.inf else config.eps
    settings: dict[str, Any] = vars(config) | {"eps": budget, "listener": listener}
    for step in attack(model, images, labels, **settings):
        frame = judged(round_to_8_bits(step.images, images, config.attack.ball, budget))
        if settles(config.attack, config.objective, config.step_size):  # rounding can undo a narrow success
            frame = _mixed(frame, shown, reached(frame) < reached(shown))
        yield (shown := frame)


def _mixed(frame: JudgedFrame, earlier: JudgedFrame, waits: Tensor) -> JudgedFrame:
    """`frame`, with the images that `waits` (N,) marks as they were `earlier`."""
    return JudgedFrame(
        earlier.first_image if waits[0] else frame.first_image,
        torch.where(waits[:, None], earlier.features, frame.features),
        torch.where(waits[:, None], earlier.log_confidences, frame.log_confidences),
    )


def trace_of(model: Classifier, labels: Tensor, frames: Sequence[JudgedFrame]) -> AttackTrace:
    """From all of an attack's frames, or from those so far."""
    first_images, features, log_confidences = (torch.stack(parts) for parts in zip(*frames, strict=True))
    results = outcomes(model, log_confidences, labels, clean=log_confidences[0])
    return AttackTrace(labels, first_images, features, log_confidences, model.is_outlier(log_confidences), results)


def trace_attack(
    model: Classifier, images: Tensor, labels: Tensor, config: AttackConfig, referee: Prover | None = None
) -> AttackTrace:
    """The whole of the attack that `judged_frames` makes."""
    return trace_of(model, labels, list(judged_frames(model, images, labels, config, referee)))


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
