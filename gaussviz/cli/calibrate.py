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
from gaussviz.formats import counted


def calibrate(
    model: ModelArgument,
    reject: Annotated[str | None, Option(help="The share of familiar images to reject, such as 2%.")] = None,
    error: Annotated[
        str | None, Option(help="Or the most errors to promise among accepted images, such as 2%.")
    ] = None,
    miss: Annotated[
        str | None,
        Option(help="Or the largest share of faulty images that may be accepted as the normal class, such as 5%."),
    ] = None,
    normal: Annotated[str | None, Option(help="For --miss: the class of the good parts.")] = None,
    data: Annotated[
        str | None, Option(help="Held-out images, as a folder or a table. Default: the model's validation images.")
    ] = None,
    undo: Annotated[
        bool, Option("--undo", help="Go back to the threshold that it had before, with its results.")
    ] = False,
    group: Group = None,
    name: Name = None,
    output: Output = None,
    force: Force = False,
    as_json: Json = False,
    device: Device = None,
) -> None:
    """Set the threshold below which a model rejects an image. Yours is changed in place, and a shipped one copied."""
    from gaussviz.data.sources import with_groups
    from gaussviz.inference import calibration, promises
    from gaussviz.inference.outliers_caught import caught_sentence, outliers_caught
    from gaussviz.store.catalogue import calibrated_destination
    from gaussviz.store.user_models import save_model

    chosen = {"share to reject": reject, "error rate": error, "share of misses": miss}
    given = [(text, what) for what, text in chosen.items() if text is not None]
    if len(given) + undo != 1 or (undo and data) or (normal is not None and miss is None):
        raise InputError("Give one of --reject 2%, --error 2%, --normal CLASS --miss 5%, and --undo.")
    share = calibration.parse_share(*given[0]) if given else 0
    path = calibrated_destination(model, chosen_place(name, output), force)
    with calibration.opened_to_change(model, path, force, device) as opened, listening() as listener:
        if undo:
            moved = calibration.with_earlier_shore(opened)
            sentences, figures = ["It has its earlier threshold again."], moved.card.results
        else:
            images = with_groups(data, group)
            if miss is not None:
                found = promises.calibrate_miss(opened, share, normal, images, listener)
            else:
                move = calibration.calibrate if error is None else promises.calibrate_error
                found = move(opened, share, images, listener)
            moved, figures = found.model, found.figures()
            count = moved.card.provenance.calibrated["shore_images"]
            done = (
                "It keeps that promise already, so its threshold stays; that was tested"
                if found.kept
                else "The threshold was set"
            )
            sentences = [f"{done} on {counted(count, 'independent held-out image')}.", found.sentence()]
        caught = outliers_caught(opened, moved)
        sentences += filter(None, [caught_sentence(caught)])
        figures = figures | {
            f"{each.key}_rejected{when}": share for each in caught for when, share in each.shares().items()
        }
        save_model(moved, path, force=True)
    promised = promises.promise(moved.card, moved.weights_hash())
    print_result([*sentences, *filter(None, [promised])], figures, path, as_json, "export")
