"""The one training loop."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from torch import Generator, Tensor
from torch.optim import Optimizer

from gaussviz.data import augment
from gaussviz.data.split import Labelled, Split, TrainingData
from gaussviz.errors import InputError
from gaussviz.models.classifier import Classifier
from gaussviz.models.heads import Head, SoftmaxHead
from gaussviz.training import distributed
from gaussviz.training.constraints import bake
from gaussviz.training.methods.adversarial import Adversarial
from gaussviz.training.methods.base import Method
from gaussviz.training.methods.certified import Certified
from gaussviz.training.methods.ddu import Ddu
from gaussviz.training.methods.duq import Duq
from gaussviz.training.methods.gauss import Gauss
from gaussviz.training.recipes import Recipe
from gaussviz.training.resume import Progress
from gaussviz.training.start import starting_model
from gaussviz.training.step import SMALLEST_PIECE, Gradient

METHODS: dict[str, type[Method]] = {
    "softmax": Method,
    "at": Adversarial,
    "duq": Duq,
    "ddu": Ddu,
    "gauss": Gauss,
    "certified": Certified,
}
GRADIENT_CLIP = 2.0


@dataclass(frozen=True)
class Epoch:
    number: int  # from 1, the warm start's included
    loss: float
    validation_accuracy: float
    head: Head  # as it is now: the warm start has its own
    features: Tensor  # (N, d), of the validation images
    labels: Tensor  # (N,)


@dataclass(frozen=True)
class Watcher:
    epoch: Callable[[Epoch], None] = lambda _: None
    step: Callable[[float], None] = lambda _: None  # hears how many epochs are done, such as 2.25


def train(
    recipe: Recipe,
    data: TrainingData,
    device: torch.device,
    watcher: Watcher = Watcher(),
    progress_file: Path | None = None,
    model: Classifier | None = None,
) -> Classifier:
    """Follow a recipe, from its own start or from a `model` whose head is set up already.

    With a `progress_file`, an interrupted run resumes and ends with the same weights.
    """
    progress, prepared = Progress(progress_file, recipe), model is not None
    with torch.random.fork_rng(devices=[device] if device.type == "cuda" else []):
        torch.manual_seed(recipe.seed)
        model = (model or starting_model(recipe, data)).to(device).eval()
        data = replace(data, training=data.training.resident(device), validation=data.validation.resident(device))
        stages, first = _stages(recipe, model), 0
        for method in stages:
            epochs = range(first, first := first + method.recipe.epochs)
            if progress.epochs_done <= epochs.stop:
                _run_stage(method, epochs, data, progress, watcher, prepared)
    bake(model.backbone)
    if recipe.half:
        _round_to_half(model)
    stages[-1].finish(data.training, data.validation)
    return model.requires_grad_(False)


@torch.no_grad()
def _round_to_half(model: Classifier) -> None:
    for parameter in model.backbone.parameters():
        parameter.copy_(parameter.half())


def _stages(recipe: Recipe, model: Classifier) -> list[Method]:
    """The softmax warm start, if there is one, and then the recipe's own method on the same backbone."""
    stages = [METHODS[recipe.method](model, recipe)]
    if recipe.warmup_epochs:
        warmup = recipe.model_copy(
            update={"epochs": recipe.warmup_epochs, "learning_rate": recipe.warmup_learning_rate}
        )
        backbone, dim = model.backbone, recipe.architecture.dim
        if recipe.flat_ring and (project := getattr(backbone, "project", None)):
            backbone, dim = backbone[:-1], project.in_features  # softmax learns slowly through two features
        head = SoftmaxHead(dim, len(model.classes)).to(model.device)
        stages.insert(0, Method(model.with_parts(backbone=backbone, head=head), warmup))
    return stages


def _run_stage(
    method: Method, epochs: range, data: TrainingData, progress: Progress, watcher: Watcher, prepared: bool
) -> None:
    model, optimisers = method.model, method.optimisers()
    if progress.epochs_done > epochs.start:
        progress.restore(model, optimisers)
    elif not prepared:
        method.begin(data.training)
    gradient, labels = Gradient(method), data.validation.labels.to(model.device)
    for epoch in range(progress.epochs_done, epochs.stop):
        model.train()
        losses = []
        for done, loss in _steps(method, optimisers, gradient, data.training, epoch, epochs):
            losses.append(loss)
            watcher.step(done)
        model.eval()
        distributed.average_batch_norm(model)
        mean = distributed.all_reduce(torch.stack(losses).mean()).item() / distributed.size()
        features = distributed.features(model, data.validation)
        if not (math.isfinite(mean) and features.isfinite().all()):
            raise InputError(f"Training diverged in epoch {epoch + 1}; try a lower learning rate.")
        accuracy = (model.scores_all(features).argmax(dim=1) == labels).float().mean().item()
        progress.record(model, optimisers)
        watcher.epoch(Epoch(epoch + 1, mean, accuracy, model.head, features, labels))


def _order(training: Split, rng: Generator) -> Tensor:
    """One epoch's images. Those of a class that is n times rarer than the commonest come about √n times."""
    labels = training.labels.cpu()
    counts = labels.bincount()
    rows = torch.arange(len(labels)).repeat_interleave((counts.max() / counts[labels]).sqrt().round().long())
    return rows[torch.randperm(len(rows), generator=rng)].to(training.labels.device)


def _batches(order: Tensor, size: int) -> list[Tensor]:
    """A last batch that would leave some process too few images joins the one before it."""
    least = SMALLEST_PIECE * distributed.size()
    if min(size, len(order)) < least:
        raise InputError(f"A batch needs at least {least} images here.")
    return list(order.tensor_split(list(range(size, len(order) - least + 1, size))))


def _varied(batch: Labelled, index: Tensor, recipe: Recipe, epoch: int, rng: Generator) -> Labelled:
    images = batch.images
    if recipe.flip:  # each image in every other epoch, which teaches faster than a coin toss
        images = augment.mirror(images, (index + epoch) % 2 == 1)
    if recipe.shift or recipe.zoom < 1:
        images = augment.reframe(images, recipe.shift, recipe.zoom, rng)
    return Labelled(augment.jitter(images, recipe.jitter, rng) if recipe.jitter else images, batch.labels)


def _steps(
    method: Method, optimisers: list[Optimizer], gradient: Gradient, training: Split, epoch: int, stage: range
) -> Iterator[tuple[float, Tensor]]:
    """One epoch. Yields how many epochs are done and the loss, which stays on the device: no step waits for it."""
    recipe, model = method.recipe, method.model
    rng = torch.Generator().manual_seed(recipe.seed * 100_003 + epoch)
    batches = _batches(_order(training, rng), recipe.batch_size)
    own_seed = rng.initial_seed() + (distributed.rank() << 24)
    torch.manual_seed(own_seed + 1)  # for dropout
    if distributed.rank():
        rng.manual_seed(own_seed)
    for step, whole in enumerate(batches):
        progress = (epoch - stage.start + (step + 0.5) / len(batches)) / len(stage)
        index = whole[distributed.rank() :: distributed.size()]
        batch = _varied(training.take(index, model.device), index, recipe, epoch, rng)
        loss = gradient(batch, len(whole), progress, rng)
        torch.nn.utils.clip_grad_norm_(model.parameters(), GRADIENT_CLIP)
        for optimiser in optimisers:
            for group in optimiser.param_groups:
                group["lr"] = group.setdefault("peak", group["lr"]) * recipe.rate_share(epoch, progress)
            optimiser.step()
        method.after_step()
        yield epoch + (step + 1) / len(batches), loss
