"""`gaussviz adopt`."""

import os
import sys
from pathlib import Path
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
    say,
)
from gaussviz.errors import InputError


def _numbers(text: str | None) -> list[float] | None:
    try:
        return None if text is None else [float(part) for part in text.split(",")]
    except ValueError as error:
        raise InputError(f"'{text}' is not numbers with commas between them, such as 0.5,0.5,0.5.") from error


def adopt(
    network: Annotated[
        str,
        Argument(
            help="A timm, torchvision or transformers name or folder, or module:function for a network of your own."
        ),
    ],
    folder: Annotated[str, Option("--data", help="Its images: a folder, or a table of files and labels.")],
    weights: Annotated[
        Path | None, Option(help="A state dict: .safetensors, .pth, .pt, .ckpt, .bin or .pth.tar.")
    ] = None,
    classes: Annotated[
        list[str] | None, Option("--class", help="Each output's name in turn. Default: the folders, sorted.")
    ] = None,
    size: Size = None,
    resize: Annotated[
        str | None,
        Option(
            help="How an image gets that size: crop, squash or pad. Default: as its library does, or as works best."
        ),
    ] = None,
    mean: Annotated[str | None, Option(help="Subtracted from pixels in [0, 1], such as 0.485,0.456,0.406.")] = None,
    std: Annotated[str | None, Option(help="What they are then divided by.")] = None,
    epochs: Annotated[int, Option(help="Train the last layer on your labels, and keep that if it does better.")] = 0,
    reference: Annotated[
        bool,
        Option(help="Let a frozen DINOv2-S say how strange an image is, for a photo network with your own weights."),
    ] = True,
    group: Group = None,
    name: Name = None,
    output: Output = None,
    force: Force = False,
    as_json: Json = False,
    device: Device = None,
) -> None:
    """Let your own classifier say "I don't know". It keeps all its predictions."""
    from gaussviz.adoption.adopt import adopt as adopt_network
    from gaussviz.data.sources.splitting import name_for
    from gaussviz.inference.card_results import summary
    from gaussviz.jobs.tracking import track_job

    path = chosen_destination(name, output, name_for(folder, "adopted"), force)
    if ":" in network:
        sys.path.append(os.getcwd())  # noqa: PTH109 (as uvicorn does: the user has named this code)
    with listening() as terminal, track_job("adopt", path, terminal) as listener:
        model = adopt_network(
            network,
            folder,
            name=path,
            weights=weights,
            classes=classes or None,
            size=parse_size(size),
            resize=resize,
            mean=_numbers(mean),
            std=_numbers(std),
            epochs=epochs,
            groups=group,
            reference=reference,
            force=force,
            device=device,
            listener=listener,
        )
        listener.update(message="\n".join(summary(model.card)))
    if model.traits.own_code:
        say(f"To open it, put its code on PYTHONPATH and set GAUSSVIZ_TRUST={network}")
    print_result(summary(model.card), model.card.results, path, as_json, "evaluate")
