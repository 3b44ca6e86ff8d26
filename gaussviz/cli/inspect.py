"""`gaussviz inspect`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from gaussviz.cli.console import USUAL_MODEL, Clean, Device, Json


def inspect(
    files: Annotated[list[Path], Argument(help="Images, or folders of them.", readable=False)],
    model: Annotated[
        str | None,
        Option(help=f"A model's name or path. Default: the one that a saved PNG names, or else {USUAL_MODEL}."),
    ] = None,
    proof: Annotated[
        str | None, Option(help="Such as smoothing, or lipschitz, which is the quickest. Default: best.")
    ] = None,
    norm: Annotated[str, Option(help="Of the radius: l2 or linf.")] = "l2",
    sigma: Annotated[float | None, Option(help="For smoothing: the noise. Default: one that suits the model.")] = None,
    samples: Annotated[
        int | None, Option(help="For smoothing: noisy copies. Default: 1000, or 100 to 400 of a photo.")
    ] = None,
    clean: Clean = True,
    as_json: Json = False,
    device: Device = None,
) -> None:
    """Give each image's class, confidence and certified radius. Exits 1 if any file could not be read."""
    from gaussviz.cli.verdicts import AskedProof, inspect_files

    asked = AskedProof(proof, norm, {"sigma": sigma, "samples": samples})
    raise typer.Exit(0 if inspect_files(files, model, asked, clean, as_json, device) else 1)
