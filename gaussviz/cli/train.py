"""`gaussviz train`."""

from typing import Annotated, Any

from typer import Argument, Option

from gaussviz.cli.console import Device, Force, Json, listening
from gaussviz.cli.saving import Name, Output, Size, chosen_destination, print_result, summary_text
from gaussviz.data.folders import name_for
from gaussviz.data.image_sets import save_samples
from gaussviz.data.sets import DATA_SETS, training_data
from gaussviz.data.split import TrainingData
from gaussviz.device import choose_device
from gaussviz.errors import InputError
from gaussviz.inference.features import score_set
from gaussviz.jobs import tracking
from gaussviz.listener import SILENT, Listener
from gaussviz.models.card import Card
from gaussviz.models.catalogue import destination
from gaussviz.models.checkpoint import save
from gaussviz.training import distributed, folder_recipe
from gaussviz.training.methods import folder_methods
from gaussviz.training.recipes import Recipe, recipe
from gaussviz.training.run import progress_file, run


def _caution(card: Card, data: TrainingData, listener: Listener) -> None:
    if card.results["test_accuracy"] <= data.test.labels.bincount().max() / len(data.test) < 1:
        listener.note("It does no better than always guessing one class: try more epochs, or a lower learning rate.")
    elif card.results["test_rejected"] > 0.5:
        listener.note("Most test images are still out at sea: train for more epochs.")


def _chosen(
    name: str | None,
    folder: str | None,
    options: folder_recipe.TrainOptions,
    changes: dict[str, Any],
    listener: Listener,
) -> tuple[Recipe, TrainingData]:
    if name is None:
        assert folder
        return folder_recipe.for_folder(folder, options, listener, **changes)
    named = recipe(name, dim=options.dim, epochs=options.epochs, **changes)
    if folder:
        return folder_recipe.on_folder(named, folder, options.size, listener)
    if named.data not in DATA_SETS:
        raise InputError(f"The recipe {name} needs its images: add --data FOLDER.")
    listener.stage(f"Opening {DATA_SETS[named.data].title}", 0)
    return named, training_data(named.data)


def train(
    recipe_name: Annotated[
        str | None, Argument(metavar="[RECIPE]", help="A shipped model's name, or one such as paper-cifar10-gauss.")
    ] = None,
    folder: Annotated[
        str | None, Option("--data", help="Your own images: a folder with a folder for each class.")
    ] = None,
    method: Annotated[str | None, Option(help=f"For --data: {', '.join(folder_methods())}. Default: gauss.")] = None,
    backbone: Annotated[str | None, Option(help="For --data: compact (the default), lenet, or a timm name.")] = None,
    pretrained: Annotated[bool, Option(help="Start a timm backbone from its published weights.")] = True,
    size: Size = None,
    flip: Annotated[
        bool | None, Option(help="Train on mirrored images too. Right for photos, wrong for letters.")
    ] = None,
    dim: Annotated[int | None, Option(help="d, the number of features.")] = None,
    epochs: Annotated[int | None, Option(help="Not counting the softmax warm start.")] = None,
    learning_rate: Annotated[float | None, Option(help="The peak, of the warm start too.")] = None,
    batch_size: Annotated[int | None, Option(help="Over all processes together.")] = None,
    seed: int | None = None,
    name: Name = None,
    output: Output = None,
    force: Force = False,
    as_json: Json = False,
    device: Device = None,
) -> None:
    """Train from a recipe, or on your own images. Once interrupted, the same command resumes from the last epoch."""
    if recipe_name is None and folder is None:
        raise InputError("Name a recipe, such as mnist-gauss, or give your own images with --data FOLDER.")
    if (recipe_name and (method or backbone)) or (size and not folder):
        raise InputError("A recipe has its own method, backbone and size; those options are for --data.")
    options, chosen_device = (
        folder_recipe.TrainOptions(method or "gauss", backbone, pretrained, size, dim, epochs),
        choose_device(device),
    )
    rates = dict.fromkeys(("learning_rate", "warmup_learning_rate"), learning_rate)
    changes = rates | {"flip": flip, "batch_size": batch_size, "seed": seed}
    usual = name_for(folder, recipe_name or options.method, dim) if folder else f"my-{recipe_name}"
    if recipe_name:
        recipe(recipe_name, dim=dim, epochs=epochs, **changes)  # a mistake here should leave no record
    path = chosen_destination(name, output, usual, force)
    if not distributed.is_main():
        run(*_chosen(recipe_name, folder, options, changes, SILENT), progress_file(path), chosen_device, SILENT)
        return
    with listening() as terminal, tracking.track_job("train", path, terminal) as log:
        chosen, data = _chosen(recipe_name, folder, options, changes, log)
        log.stage("Setting up the network", 0)
        model = run(chosen, data, progress_file(path), chosen_device, log)
        if folder:
            save_samples(data)
        save(model, destination(path, force))  # checked again: training may have taken days
        progress_file(path).unlink(missing_ok=True)
        score_set(model, model.weights_hash(), model.card.data, log)
        _caution(model.card, data, log)
        log.update(message=summary_text(model.card))
    print_result(model, path, as_json)
