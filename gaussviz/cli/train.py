"""`gaussviz train`."""

from typing import Annotated

from typer import Argument, Option

from gaussviz.cli.console import (
    Device,
    Force,
    Group,
    Json,
    Name,
    Output,
    Size,
    chosen_destination,
    listening,
    parse_size,
    print_result,
)
from gaussviz.errors import InputError
from gaussviz.listener import SILENT

_FAULTS_FOR_A_PROMISE = 14  # of 20%, with 95% confidence


def train(
    recipe_name: Annotated[
        str | None, Argument(metavar="[RECIPE]", help="A shipped model's name, or one such as paper-cifar10-gauss.")
    ] = None,
    folder: Annotated[
        str | None,
        Option(
            "--data",
            help="Your own images: a folder for each class, a table of files and labels, or one folder of good parts.",
        ),
    ] = None,
    method: Annotated[
        str | None,
        Option(help="For --data: gauss (the default), softmax, certified or another; a wrong name lists them all."),
    ] = None,
    backbone: Annotated[
        str | None, Option(help="For --data: frozen (the default for photos), compact, lenet, or a timm name.")
    ] = None,
    pretrained: Annotated[bool, Option(help="Start a timm backbone from its published weights.")] = True,
    size: Size = None,
    resize: Annotated[
        str | None, Option(help="How an image gets that size: crop, squash or pad. Default: as works best.")
    ] = None,
    flip: Annotated[
        bool | None, Option(help="Train on mirrored images too. Right for photos, wrong for letters.")
    ] = None,
    noise: Annotated[
        float | None, Option(help="Add Gaussian noise of this σ to the training images, for a larger smoothing radius.")
    ] = None,
    dim: Annotated[int | None, Option(help="d, the number of features.")] = None,
    epochs: Annotated[int | None, Option(help="Not counting the softmax warm start.")] = None,
    learning_rate: Annotated[float | None, Option(help="The peak, of the warm start too.")] = None,
    batch_size: Annotated[int | None, Option(help="Over all processes together.")] = None,
    group: Group = None,
    seed: int | None = None,
    name: Name = None,
    output: Output = None,
    force: Force = False,
    restart: Annotated[bool, Option("--restart", help="Discard a stopped run's progress, and start again.")] = False,
    as_json: Json = False,
    device: Device = None,
) -> None:
    """Train from a recipe, or on your own images. Once interrupted, the same command resumes from the last epoch."""
    from gaussviz.data.sources import with_groups
    from gaussviz.data.sources.splitting import name_for
    from gaussviz.device import choose_device
    from gaussviz.inference.card_results import summary
    from gaussviz.jobs.tracking import track_job
    from gaussviz.training import distributed
    from gaussviz.training.folder_recipe import TrainOptions
    from gaussviz.training.pipeline import TrainingRequest, train_and_save

    if recipe_name and (method or backbone):
        raise InputError("A recipe has its own method and backbone; those options are for --data.")
    options = TrainOptions(method or "gauss", backbone, pretrained, parse_size(size), dim, epochs, resize)
    request = TrainingRequest(
        recipe_name, with_groups(folder, group), options, learning_rate, batch_size, flip, noise, seed
    )
    usual = name_for(folder, recipe_name or options.method, dim) if folder else f"my-{recipe_name}"
    path, chosen = chosen_destination(name, output, usual, force), choose_device(device)
    if not distributed.is_main():
        train_and_save(request, path, chosen, SILENT, restart=restart)
        return
    with listening() as terminal, track_job("train", path, terminal) as tracker:
        model = train_and_save(request, path, chosen, tracker, force=force, restart=restart)
        assert model is not None
        tracker.update(message="\n".join(summary(model.card)))
    then = ["evaluate"]
    if model.card.results.get("faults_images", 0) >= _FAULTS_FOR_A_PROMISE:
        then = ["calibrate", "--normal", model.classes[0], "--miss", "20%"]
    print_result(summary(model.card), model.card.results, path, as_json, *then)
