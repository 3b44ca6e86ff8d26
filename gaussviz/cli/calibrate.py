"""`gaussviz calibrate`."""

from typing import Annotated

from typer import Argument, Option

from gaussviz.cli.console import Device, Force, Json, listening
from gaussviz.cli.saving import Name, Output, chosen_place, print_result


def calibrate(
    model: Annotated[str, Argument(help="A name from `gaussviz models`, or a checkpoint's path.")],
    reject: Annotated[str, Option(help="The share of familiar images to leave at sea, such as 2%.")],
    data: Annotated[
        str | None, Option(help="Familiar images, as a folder or a table. Default: the model's validation images.")
    ] = None,
    name: Name = None,
    output: Output = None,
    force: Force = False,
    as_json: Json = False,
    device: Device = None,
) -> None:
    """Move a model's shore. No class changes. Your own model is changed in place, and a shipped one is copied."""
    from gaussviz.inference import calibration
    from gaussviz.models.catalogue import load
    from gaussviz.models.user_files import save_model

    place = chosen_place(name, output)
    share, path = calibration.parse_share(reject), calibration.calibrated_destination(model, place, force)
    with listening() as listener:
        found = calibration.calibrate(load(model, device), share, data, listener)
    save_model(found.model, path, force=True)
    count = found.model.card.recipe["calibrated"]["shore_images"]
    print_result([f"The shore was set on {count:,} held-out images.", found.sentence()], found.figures(), path, as_json)
