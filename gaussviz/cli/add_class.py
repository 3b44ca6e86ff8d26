"""`gaussviz add-class`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from gaussviz.cli import console
from gaussviz.cli.console import Device, Force, Json, ModelArgument, Name, Output


def add_class(
    model: ModelArgument,
    data: Annotated[Path, Option(help="A folder or table of one class's images, or of several classes.")],
    label: Annotated[str | None, Option(help="The one class's name, new or known. Default: the folder's.")] = None,
    name: Name = None,
    output: Output = None,
    force: Force = False,
    as_json: Json = False,
    device: Device = None,
) -> None:
    """Save a copy of an adopted or frozen-backbone model with new classes, or more images of its own."""
    from gaussviz.data.sources.splitting import slug
    from gaussviz.exploration import add_class as adding
    from gaussviz.store.catalogue import load, locate

    path = console.chosen_destination(name, output, f"{locate(model).stem}-{slug(label or data.resolve().stem)}", force)
    with console.listening() as listener:
        grown = adding.add_class(load(model, device), data, label, name=path, force=force, listener=listener)
    console.print_result(adding.addition_summary(grown), grown.card.results, path, as_json, "evaluate")
