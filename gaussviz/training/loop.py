"""The one training loop, and the network that it starts from."""

import math
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Generator, Tensor, nn
from torch.optim import Optimizer

from gaussviz.data import augment
from gaussviz.data.images import Labelled, Split, TrainingData
from gaussviz.device import send
from gaussviz.errors import InputError
from gaussviz.listener import QUIET, Epoch, Listener
from gaussviz.models.classifier import Classifier
from gaussviz.models.foreign import library_of
from gaussviz.models.foreign.library import InputSpec
from gaussviz.models.heads import SoftmaxHead
from gaussviz.store.catalogue import load, locate
from gaussviz.store.checkpoint import read_card
from gaussviz.training import distributed
from gaussviz.training.constraints import bake
from gaussviz.training.methods import method_named
from gaussviz.training.methods.base import Method
from gaussviz.training.recipes import Recipe
from gaussviz.training.resume import Progress
from gaussviz.training.step import SMALLEST_PIECE, Gradient

GRADIENT_CLIP = 2.0


def train(
    recipe: Recipe,
    data: TrainingData,
    device: torch.device,
    listener: Listener = QUIET,
    progress_file: Path | None = None,
    model: Classifier | None = None,
) -> Classifier:
    """Follow a recipe, from its own start or from a `model` whose head is set up already.

    With a `progress_file`, an interrupted run resumes and ends with the same weights.
    """
    progress = Progress(progress_file, recipe)
    prepared = model is not None or continues_a_model(recipe)
    with torch.random.fork_rng(devices=[device] if device.type == "cuda" else []):
        torch.manual_seed(recipe.seed)
        model = (model or starting_model(recipe, data)).to(device).eval()
        data = replace(data, training=data.training.resident(device), validation=data.validation.resident(device))
        stages, first = _stages(recipe, model), 0
        for method in stages:
            epochs = range(first, first := first + method.recipe.epochs)
            if progress.epochs_done <= epochs.stop:
                _run_stage(method, epochs, data, progress, listener, prepared)
    bake(model.backbone)
    round_weights(model, recipe)
    stages[-1].finish(data.training, data.validation)
    return model.requires_grad_(False)


@torch.no_grad()
def round_weights(model: Classifier, recipe: Recipe) -> None:
    """Whitening keeps its precision, as its filters cancel nearly all of an image."""
    for name, parameter in model.backbone.named_parameters():
        if recipe.half:
            parameter.copy_(parameter.half())
        if recipe.float8_kernels and parameter.ndim == 4 and name.partition(".")[0] != model.traits.whitening:
            parameter.copy_(parameter.cpu().to(torch.float8_e4m3fn).float())


def _stages(recipe: Recipe, model: Classifier) -> list[Method]:
    """The softmax warm start, if there is one, and then the recipe's own method on the same backbone."""
    stages = [method_named(recipe.method)(model, recipe)]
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
    method: Method, epochs: range, data: TrainingData, progress: Progress, listener: Listener, prepared: bool
) -> None:
    model, optimisers = method.model, method.optimisers()
    if progress.epochs_done > epochs.start:
        progress.restore(model, optimisers)
    elif not prepared:
        method.begin(data.training)
    total = progress.recipe.warmup_epochs + progress.recipe.epochs
    gradient, labels = Gradient(method), data.validation.labels.to(model.device)
    for epoch in range(progress.epochs_done, epochs.stop):
        method.train_mode()
        losses = []
        for done, loss in _steps(method, optimisers, gradient, data.training, epoch, epochs):
            losses.append(loss)
            listener.stage(f"Training for {total} epochs", done / total)
        model.eval()
        distributed.average_batch_norm(model)
        mean = distributed.all_reduce(torch.stack(losses).mean()).item() / distributed.size()
        features = distributed.features(model, data.validation)
        if not (math.isfinite(mean) and features.isfinite().all()):
            raise InputError(f"Training diverged in epoch {epoch + 1}; try a lower learning rate.")
        accuracy = (model.scores_all(features).argmax(dim=1) == labels).float().mean().item()
        progress.record(model, optimisers)
        warm = epoch < progress.recipe.warmup_epochs
        listener.epoch(Epoch(epoch + 1, total, warm, mean, accuracy, model.classes, model.head, features, labels))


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


def _augmented(batch: Labelled, index: Tensor, recipe: Recipe, epoch: int, rng: Generator) -> Labelled:
    images = batch.images
    if recipe.flip:  # each image in every other epoch, which teaches faster than a coin toss
        images = augment.mirror(images, (index + epoch) % 2 == 1)
    if recipe.shift or recipe.zoom < 1:
        images = augment.reframe(images, recipe.shift, recipe.zoom, rng)
    if recipe.jitter:
        images = augment.jitter(images, recipe.jitter, rng)
    if recipe.noise:
        images = images + recipe.noise * send(torch.randn(images.shape, generator=rng), images.device)
    return Labelled(images, batch.labels)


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
        batch = _augmented(training.take(index, model.device), index, recipe, epoch, rng)
        loss = gradient(batch, len(whole), progress, rng)
        torch.nn.utils.clip_grad_norm_(model.parameters(), GRADIENT_CLIP)
        for optimiser in optimisers:
            for group in optimiser.param_groups:
                group["lr"] = group.setdefault("peak", group["lr"]) * recipe.rate_share(epoch, progress)
            optimiser.step()
        method.after_step()
        yield epoch + (step + 1) / len(batches), loss


_MEASURED_VALUES = 2**24  # of pixels, for the input's statistics


def continues_a_model(recipe: Recipe) -> bool:
    """Whether the recipe starts from a model of its very own architecture, whose head then needs no setting up."""
    return recipe.start is not None and read_card(locate(recipe.start))[0].architecture == recipe.architecture


@torch.no_grad()
def starting_model(recipe: Recipe, data: TrainingData) -> Classifier:
    """On the CPU. Draws on the global random state."""
    architecture = recipe.architecture
    network = library_of(architecture).download(architecture) if recipe.pretrained else None
    model = Classifier(recipe.card(data.description), network)
    if recipe.start:
        own, earlier = model.state_dict(), load(recipe.start, "cpu").state_dict()
        fitting = {name: value for name, value in earlier.items() if name in own and own[name].shape == value.shape}
        model.load_state_dict(fitting, strict=False)
    elif recipe.pretrained:
        input_spec = library_of(architecture).input_spec(architecture.name) or InputSpec()
        model.normalise.set(input_spec.mean, input_spec.std)
    elif model.traits.standardised:
        _fit_to_pixels(model, data.training, recipe.whitening_floor)
    for name in filter(None, (*recipe.frozen, model.traits.whitening)):
        model.backbone.get_submodule(name).requires_grad_(False)
    return model


def _fit_to_pixels(model: Classifier, training: Split, floor: float) -> None:
    images = training.at_most(max(1, _MEASURED_VALUES // training.pixels[0].numel())).take().images
    model.normalise.set(images.mean(dim=(0, 2, 3)), images.std(dim=(0, 2, 3)).clamp(min=0.01))
    if not model.traits.whitening:
        return
    whiten, *others = (layer for layer in model.backbone.modules() if isinstance(layer, nn.Conv2d))
    patches = F.unfold(model.normalise(images), whiten.kernel_size).transpose(0, 1).flatten(1)
    variances, axes = torch.linalg.eigh(patches @ patches.T / patches.shape[1])
    filters = (axes / (variances.clamp(min=0) + floor).sqrt()).T
    whiten.weight.copy_(torch.cat([filters, -filters]).view_as(whiten.weight))  # both signs, so GELU loses nothing
    for layer in others:  # each starts by passing its input on, as far as it has the channels
        nn.init.dirac_(layer.weight[: layer.in_channels])
