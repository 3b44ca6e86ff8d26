"""`gaussviz calibrate`."""

from typing import Annotated

from typer import Option

from gaussviz.cli.console import (
    Device,
    Force,
    Group,
    Json,
    ModelArgument,
    Name,
    Output,
    chosen_place,
    listening,
    print_result,
)
from gaussviz.errors import InputError


def calibrate(
    model: ModelArgument,
    reject: Annotated[str | None, Option(help="The share of familiar images to leave at sea, such as 2%.")] = None,
    error: Annotated[
        str | None, Option(help="Or the most errors to promise among accepted images, such as 2%.")
    ] = None,
    data: Annotated[
        str | None, Option(help="Familiar images, as a folder or a table. Default: the model's validation images.")
    ] = None,
    undo: Annotated[bool, Option("--undo", help="Go back to the shore that it had before, with its results.")] = False,
    group: Group = None,
    name: Name = None,
    output: Output = None,
    force: Force = False,
    as_json: Json = False,
    device: Device = None,
) -> None:
    """Move a model's shore. No class changes. Your own model is changed in place, and a shipped one is copied."""
    from gaussviz.data.sources import with_groups
    from gaussviz.inference import calibration
    from gaussviz.inference.outliers_caught import caught_sentence, outliers_caught
    from gaussviz.store.catalogue import calibrated_destination
    from gaussviz.store.user_models import save_model

    if (reject is not None) + (error is not None) + undo != 1 or (undo and data):
        raise InputError("Give one of --reject 2%, --error 2% and --undo.")
    move = calibration.calibrate if error is None else calibration.calibrate_error
    share = (
        0
        if undo
        else calibration.parse_share(reject or error or "", "share to reject" if error is None else "error rate")
    )
    path = calibrated_destination(model, chosen_place(name, output), force)
    with calibration.opened_to_change(model, path, force, device) as opened, listening() as listener:
        if undo:
            moved = calibration.with_earlier_shore(opened)
            sentences, figures = ["It has its earlier shore again."], moved.card.results
        else:
            found = move(opened, share, with_groups(data, group), listener)
            moved, figures = found.model, found.figures()
            count = moved.card.provenance.calibrated["shore_images"]
            done = (
                "It keeps that promise already, so its shore stays; that was tested"
                if found.kept
                else "The shore was set"
            )
            sentences = [f"{done} on {count:,.0f} independent held-out images.", found.sentence()]
        caught = outliers_caught(opened, moved)
        sentences += filter(None, [caught_sentence(caught)])
        figures = figures | {
            f"{each.key}_rejected{when}": share for each in caught for when, share in each.shares().items()
        }
        save_model(moved, path, force=True)
    promised = calibration.promise(moved.card, moved.weights_hash())
    print_result([*sentences, *filter(None, [promised])], figures, path, as_json)
