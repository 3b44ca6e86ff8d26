"""`gaussviz train` and `gaussviz adopt`."""

import os
import sys
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from gaussviz.analysis.survey import set_survey
from gaussviz.cli.console import Device, Force, Json, listening, out, print_json, printable, say
from gaussviz.data.folders import name_for
from gaussviz.data.sets import DATA_SETS, training_data
from gaussviz.data.shelf import keep_samples
from gaussviz.data.split import TrainingData
from gaussviz.device import choose_device
from gaussviz.errors import InputError
from gaussviz.jobs import journal
from gaussviz.listener import SILENT, Listener
from gaussviz.models.card import Card
from gaussviz.models.catalogue import destination
from gaussviz.models.checkpoint import save
from gaussviz.models.classifier import Classifier
from gaussviz.training import adoption, fitting, team
from gaussviz.training.loop import METHODS, Epoch, Watcher
from gaussviz.training.recipes import Recipe, recipe
from gaussviz.training.run import progress_file, run

Name = Annotated[str | None, Option("--name", help="Save it under this name in your models folder.")]
Output = Annotated[Path | None, Option("--out", help="Or save it as this file.")]
Size = Annotated[int | None, Option(help="The side of the network's input, in pixels.")]


def _destination(name: str | None, output: Path | None, usual: str, force: bool) -> Path:
    if name and output:
        raise InputError("Give either --name or --out.")
    return destination(output or name or usual, force)


def _summary(card: Card) -> str:
    results, measure = (
        card.results,
        "Agreement with its own labels" if card.recipe.get("model_labelled") else "Test accuracy",
    )
    rejected = f", of which it rejects {results['test_rejected']:.1%}" * bool(results["test_rejected"])
    return f"{measure} {results['test_accuracy']:.2%} on {results['test_images']:,.0f} images{rejected}."


def _caution(card: Card, data: TrainingData, listener: Listener) -> None:
    if card.results["test_accuracy"] <= data.test.labels.bincount().max() / len(data.test) < 1:
        listener.note("It does no better than always guessing one class: try more epochs, or a lower learning rate.")
    elif card.results["test_rejected"] > 0.5:
        listener.note("Most test images are still out at sea: train for more epochs.")


def _conclude(model: Classifier, path: Path, as_json: bool) -> None:
    if as_json:
        print_json({"path": str(path)} | model.card.results)
    else:
        out.print(printable(f"{_summary(model.card)} Saved as {path}"), soft_wrap=True)


def _chosen(
    name: str | None, folder: str | None, wishes: fitting.Wishes, changes: dict[str, Any], listener: Listener
) -> tuple[Recipe, TrainingData]:
    if name is None:
        assert folder
        return fitting.for_folder(folder, wishes, listener, **changes)
    named = recipe(name, dim=wishes.dim, epochs=wishes.epochs, **changes)
    if folder:
        return fitting.on_folder(named, folder, wishes.size, listener)
    if named.data not in DATA_SETS:
        raise InputError(f"The recipe {name} needs its images: add --data FOLDER.")
    listener.stage(f"Opening {DATA_SETS[named.data].title}", 0)
    return named, training_data(named.data)


def _watcher(chosen: Recipe, data: TrainingData, log: journal.Journal) -> Watcher:
    total = chosen.warmup_epochs + chosen.epochs

    def epoch(ended: Epoch) -> None:
        log.lap(ended, data.description.classes, warm=ended.number <= chosen.warmup_epochs)
        say(f"Epoch {ended.number}/{total}: loss {ended.loss:.4f}, validation {ended.validation_accuracy:.2%}")

    return Watcher(epoch, lambda done: log.stage(f"Training for {total} epochs", done / total))


def train(
    recipe_name: Annotated[
        str | None, Argument(metavar="[RECIPE]", help="A shipped model's name, or one such as paper-cifar10-gauss.")
    ] = None,
    folder: Annotated[
        str | None, Option("--data", help="Your own images: a folder with a folder for each class.")
    ] = None,
    method: Annotated[str | None, Option(help=f"For --data: {', '.join(METHODS)}. Default: gauss.")] = None,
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
    wishes, chosen_device = (
        fitting.Wishes(method or "gauss", backbone, pretrained, size, dim, epochs),
        choose_device(device),
    )
    rates = dict.fromkeys(("learning_rate", "warmup_learning_rate"), learning_rate)
    changes = rates | {"flip": flip, "batch_size": batch_size, "seed": seed}
    usual = name_for(folder, recipe_name or wishes.method, dim) if folder else f"my-{recipe_name}"
    if recipe_name:
        recipe(recipe_name, dim=dim, epochs=epochs, **changes)  # a mistake here should leave no record
    path = _destination(name, output, usual, force)
    if not team.leads():
        run(*_chosen(recipe_name, folder, wishes, changes, SILENT), progress_file(path), chosen_device, Watcher())
        return
    with listening() as terminal, journal.kept("train", path, terminal) as log:
        chosen, data = _chosen(recipe_name, folder, wishes, changes, log)
        log.stage("Setting up the network", 0)
        model = run(chosen, data, progress_file(path), chosen_device, _watcher(chosen, data, log))
        if folder:
            keep_samples(data)
        save(model, destination(path, force))  # checked again: training may have taken days
        progress_file(path).unlink(missing_ok=True)
        set_survey(model, model.weights_hash(), model.card.data, log)
        _caution(model.card, data, log)
        log.update(message=_summary(model.card))
    _conclude(model, path, as_json)


def _numbers(text: str | None) -> list[float] | None:
    try:
        return None if text is None else [float(part) for part in text.split(",")]
    except ValueError as error:
        raise InputError(f"'{text}' is not numbers with commas between them, such as 0.5,0.5,0.5.") from error


def adopt(
    network: Annotated[str, Argument(help="A timm or torchvision name, or module:function for a network of your own.")],
    folder: Annotated[str, Option("--data", help="Its images, in a folder for each class or all in one.")],
    weights: Annotated[Path | None, Option(help="A state dict, as a safetensors file.")] = None,
    classes: Annotated[
        list[str] | None, Option("--class", help="Each output's name in turn. Default: the folders, sorted.")
    ] = None,
    size: Size = None,
    mean: Annotated[str | None, Option(help="Subtracted from pixels in [0, 1], such as 0.485,0.456,0.406.")] = None,
    std: Annotated[str | None, Option(help="What they are then divided by.")] = None,
    epochs: Annotated[int, Option(help="Fine-tune with the Gauss loss, which does change predictions.")] = 0,
    name: Name = None,
    output: Output = None,
    force: Force = False,
    as_json: Json = False,
    device: Device = None,
) -> None:
    """Give a trained classifier islands. It keeps its predictions, and can now say "I don't know"."""
    path = _destination(name, output, name_for(folder, "adopted"), force)
    if ":" in network:
        sys.path.append(os.getcwd())  # noqa: PTH109 (as uvicorn does: the user has named this code)
    with listening() as listener:
        model = adoption.adopt(
            network,
            folder,
            name=path,
            weights=weights,
            classes=classes or None,
            size=size,
            mean=_numbers(mean),
            std=_numbers(std),
            epochs=epochs,
            force=force,
            device=device,
            listener=listener,
        )
        set_survey(model, model.weights_hash(), model.card.data, listener)
    if ":" in network:
        say(f"To open it, put its code on PYTHONPATH and set GAUSSVIZ_TRUST={network}")
    _conclude(model, path, as_json)
