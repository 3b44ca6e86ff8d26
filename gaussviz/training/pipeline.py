"""Training and saving, from a recipe's name or a user's images."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from gaussviz.adoption import frozen
from gaussviz.adoption.preprocessing import own_resize
from gaussviz.data.images import Split, TrainingData
from gaussviz.data.sets import DATA_SETS, training_data
from gaussviz.data.sources import DataSource, Source, open_source
from gaussviz.data.sources.pixel_cache import forget_decoded
from gaussviz.data.sources.splitting import folder_data, has_one_class, reframed
from gaussviz.errors import DATA, InputError, Setting
from gaussviz.inference.card_results import measure
from gaussviz.inference.features import keep_test_features
from gaussviz.listener import Listener
from gaussviz.models.classifier import Classifier
from gaussviz.models.pretrained import Pretrained
from gaussviz.models.reference import Reference
from gaussviz.store.runs import discard_progress, progress_file
from gaussviz.store.user_models import save_model
from gaussviz.training import distributed, folder_recipe
from gaussviz.training.folder_recipe import TrainOptions
from gaussviz.training.framing import framings, note_shrinking
from gaussviz.training.loop import train
from gaussviz.training.recipes import Recipe, recipe
from gaussviz.training.resume import check_progress


def reference_of(model: Classifier, training: Split) -> Reference:
    sample = training.at_most(Reference.capacity(model.penultimate_dim))
    return Reference.of(distributed.features(model, sample), sample.labels, sample.groups)


def finish(model: Classifier, data: TrainingData, listener: Listener) -> Tensor:
    """Keep what detectors need of the training images, and write the results on the card. Gives the test features."""
    listener.stage("Measuring", 0)
    model.reference = reference_of(model, data.training)
    validation, test = (distributed.features(model, split) for split in (data.validation, data.test))
    measure(model, data, validation, test, listener)
    return test


def run(
    recipe: Recipe, data: TrainingData, progress: Path, device: torch.device, listener: Listener
) -> tuple[Classifier, Tensor]:
    """The model, and its test images' features."""
    with distributed.process_group(device) as own_device:
        model = train(recipe, data, own_device, listener, progress)
        return model, finish(model, data, listener)


_MOST_FEATURES = 4096


@dataclass(frozen=True)
class TrainingRequest:
    """A recipe's name, or data, or both. None keeps the recipe's own value."""

    recipe: str | None
    data: DataSource | None
    options: TrainOptions
    learning_rate: float | None = None
    batch_size: int | None = None
    flip: bool | None = None
    noise: float | None = None
    seed: int | None = None

    def __post_init__(self) -> None:
        if self.recipe is None and self.data is None:
            raise InputError("Name a recipe, such as mnist-gauss, or give your own images with ", DATA, ".")
        if (self.options.size or self.options.resize) and self.data is None:
            raise InputError("A recipe has its own size; that option is for ", DATA, ".")
        if (self.options.dim or 0) > _MOST_FEATURES:
            raise InputError(f"The number of features can be at most {_MOST_FEATURES:,}.")
        self.named(self.recipe or "mnist-gauss")  # any recipe shows whether the numbers are possible

    @property
    def changes(self) -> dict[str, Any]:
        rates = dict.fromkeys(("learning_rate", "warmup_learning_rate"), self.learning_rate)
        return rates | {"flip": self.flip, "batch_size": self.batch_size, "noise": self.noise, "seed": self.seed}

    def named(self, name: str) -> Recipe:
        return recipe(name, dim=self.options.dim, epochs=self.options.epochs, **self.changes)


def _recipe_and_data(
    request: TrainingRequest, source: Source | None, listener: Listener
) -> tuple[Recipe, TrainingData]:
    if request.recipe is None:
        assert source is not None
        return folder_recipe.for_folder(source, request.options, listener, **request.changes)
    named = request.named(request.recipe)
    if source is not None:
        return folder_recipe.on_folder(named, source, request.options, listener)
    if named.data not in DATA_SETS:
        raise InputError(f"The recipe {request.recipe} needs its images: give them with ", DATA, ".")
    listener.stage(f"Opening {DATA_SETS[named.data].title}", 0)
    return named, training_data(named.data)


def _frozen(
    request: TrainingRequest, source: Source, backbone: Pretrained, device: torch.device, listener: Listener
) -> tuple[Classifier, Tensor, TrainingData]:
    listener.stage(f"Opening {backbone.title}, which is downloaded once ({backbone.megabytes} MB)", 0)
    options, alone = request.options, has_one_class(source)
    first, *others = framings(backbone, source, options.sides, options.resize, one_class=alone)
    try:
        frozen.download_backbone(backbone.architecture(first.sides, patches=True))
    except InputError as error:
        remedy = Setting("backbone", "compact")
        raise InputError(f"{str(error).rstrip('.')}; ", remedy, " trains without a download.") from error
    made = [folder_data(source, (3, *first.sides), own_resize(first.resize), listener)]

    def framed() -> Iterator[TrainingData]:
        yield made[0]
        for sides, resize in others:
            made.append(reframed(made[0], source, (3, *sides), own_resize(resize), listener))
            yield made[-1]

    settings: dict[str, Any] = {"flip": bool(request.flip), "noise": request.noise or 0, "seed": request.seed or 0}
    model, test, data = frozen.train_frozen(backbone, framed(), device, listener, **settings)
    for unused in (each for each in made[1:] if each is not data):
        forget_decoded(unused.cache_key)
    note_shrinking(source, model.card.shape[1:], listener)
    return model, test, data


def train_and_save(
    request: TrainingRequest,
    path: Path,
    device: torch.device,
    listener: Listener,
    *,
    force: bool = False,
    restart: bool = False,
) -> Classifier | None:
    """Under torchrun only the first process saves, and the others get None.

    A stopped run goes on from its last epoch, unless it is to `restart`.
    """
    source, pretrained = None if request.data is None else open_source(request.data, listener), None
    if source is not None and request.recipe is None:
        given = {"learning-rate": request.learning_rate, "batch-size": request.batch_size}
        tuned = [name for name, value in given.items() if value is not None]
        pretrained = folder_recipe.frozen_backbone(source, request.options, tuned)
    if source is not None and pretrained:
        if not distributed.is_main():
            return None
        model, test, data = _frozen(request, source, pretrained, device, listener)
    else:
        chosen, data = _recipe_and_data(request, source, listener)
        check_progress(progress_file(path), chosen, restart)
        listener.stage("Setting up the network", 0)
        model, test = run(chosen, data, progress_file(path), device, listener)
        if not distributed.is_main():
            return None
    save_model(model, path, force, data, listener)
    discard_progress(progress_file(path))
    keep_test_features(model, test)
    return model
