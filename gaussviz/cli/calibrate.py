"""`gaussviz calibrate`."""

from typing import Annotated

from typer import Option

from gaussviz.cli.console import Device, Force, Json, ModelArgument, Name, Output, chosen_place, listening, print_result


def calibrate(
    model: ModelArgument,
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
    from gaussviz.store.catalogue import calibrated_destination, load
    from gaussviz.store.user_models import save_model

    place = chosen_place(name, output)
    share, path = calibration.parse_share(reject), calibrated_destination(model, place, force)
    with listening() as listener:
        found = calibration.calibrate(load(model, device), share, data, listener)
    save_model(found.model, path, force=True)
    count = found.model.card.provenance.calibrated["shore_images"]
    print_result(
        [f"The shore was set on {count:,.0f} held-out images.", found.sentence()], found.figures(), path, as_json
    )
