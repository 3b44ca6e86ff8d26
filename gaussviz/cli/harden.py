"""`gaussviz harden`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from gaussviz.cli.console import (
    Device,
    Force,
    Json,
    ModelArgument,
    Name,
    Output,
    chosen_destination,
    listening,
    print_result,
)


def harden(
    model: ModelArgument,
    folder: Annotated[
        str | None, Option("--data", help="Images to fit it to. Default: those that the model was made from.")
    ] = None,
    radius: Annotated[float, Option(help="The L2 radius to build it for, at the size of the model's input.")] = 0.5,
    name: Name = None,
    output: Output = None,
    force: Force = False,
    as_json: Json = False,
    device: Device = None,
) -> None:
    """Make a copy of a photo model that is built to be certified. Once interrupted, the same command resumes."""
    from gaussviz.hardening import harden as hardening
    from gaussviz.jobs.tracking import track_job
    from gaussviz.store.catalogue import locate
    from gaussviz.store.checkpoint import read_card

    path = chosen_destination(name, output, f"{Path(model).name.removesuffix('.safetensors')}-hardened", force)
    with listening() as terminal, track_job("harden", path, terminal) as tracker:
        tracker.update(original=(model, read_card(locate(model))[1]))
        made = hardening.harden(model, folder, path, radius=radius, force=force, device=device, listener=tracker)
        tracker.update(message="\n".join(hardening.summary(made)))
    print_result(hardening.summary(made), made.card.results, path, as_json, "inspect")
