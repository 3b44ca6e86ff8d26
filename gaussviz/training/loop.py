"""The one training loop."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch
from torch.optim import Optimizer

from gaussviz.data.sets import Labelled
from gaussviz.data.synthetic import jitter
from gaussviz.errors import InputError
from gaussviz.models.classifier import Classifier
from gaussviz.training.certified import Certified
from gaussviz.training.constraints import bake
from gaussviz.training.methods import Adversarial, Ddu, Duq, Gauss, Method
from gaussviz.training.progress import Progress
from gaussviz.training.recipes import Recipe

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


def train(
    recipe: Recipe,
    training: Labelled,
    validation: Labelled,
    device: torch.device,
    report: Callable[[Epoch], None] = lambda _: None,
    progress_file: Path | None = None,
) -> Classifier:
    """Follow a recipe. With a `progress_file`, an interrupted run resumes and ends with the same weights."""
    training, validation = (Labelled(*(part.to(device) for part in split)) for split in (training, validation))
    progress = Progress(progress_file, recipe)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(recipe.seed)
        stages = _stages(recipe, device)
    first = 0
    for method in stages:
        _run_stage(method, range(first, first + method.recipe.epochs), training, validation, progress, report)
        first += method.recipe.epochs
    method = stages[-1]
    bake(method.model.backbone)
    method.finish(training, validation)
    return method.model.eval().requires_grad_(False)


def _stages(recipe: Recipe, device: torch.device) -> list[Method]:
    """The softmax warm start, if there is one, and then the recipe's own method on the same backbone."""
    model = Classifier(recipe.card()).to(device)
    stages = [METHODS[recipe.method](model, recipe)]
    if recipe.warmup_epochs:
        warmup = recipe.model_copy(
            update={
                "epochs": recipe.warmup_epochs,
                "learning_rate": recipe.warmup_learning_rate,
                "architecture": recipe.architecture.model_copy(update={"head": "softmax"}),
            }
        )
        softmax = Classifier(warmup.card()).to(device)
        softmax.backbone = model.backbone
        stages.insert(0, Method(softmax, warmup))
    return stages


def _run_stage(
    method: Method,
    epochs: range,
    training: Labelled,
    validation: Labelled,
    progress: Progress,
    report: Callable[[Epoch], None],
) -> None:
    if progress.epochs_done > epochs.stop:
        return
    model, optimisers = method.model, method.optimisers()
    if progress.epochs_done > epochs.start:
        progress.restore(model, optimisers)
    else:
        method.begin(training)
    for epoch in range(progress.epochs_done, epochs.stop):
        rng = torch.Generator().manual_seed(method.recipe.seed * 100_003 + epoch)
        loss = _run_epoch(method, optimisers, training, epoch - epochs.start, rng)
        if not math.isfinite(loss):
            raise InputError(f"Training diverged in epoch {epoch + 1}; try a lower learning rate.")
        correct = model.head(model.embed_all(validation.images)).argmax(dim=1) == validation.labels
        progress.record(model, optimisers)
        report(Epoch(epoch + 1, loss, correct.float().mean().item()))


def _one_cycle(progress: float) -> float:
    """The share of the peak learning rate: up over the first tenth, then down to nothing."""
    return min(progress / 0.1, (1 - progress) / 0.9)


def _run_epoch(
    method: Method, optimisers: list[Optimizer], training: Labelled, epoch: int, rng: torch.Generator
) -> float:
    recipe, model = method.recipe, method.model
    batches = torch.randperm(len(training.labels), generator=rng).to(model.device).split(recipe.batch_size)
    total = torch.zeros((), device=model.device)
    for step, index in enumerate(batches):
        progress = (epoch + (step + 0.5) / len(batches)) / recipe.epochs
        images, labels = training.take(index)
        loss = method.loss(
            Labelled(jitter(images, recipe.jitter, rng) if recipe.jitter else images, labels), progress, rng
        )
        model.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), GRADIENT_CLIP)
        for optimiser in optimisers:
            for group in optimiser.param_groups:
                group["lr"] = optimiser.defaults["lr"] * _one_cycle(progress)
            optimiser.step()
        method.after_step()
        total += loss.detach()
    return total.item() / len(batches)
