"""`gaussviz mistakes`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from gaussviz.cli.console import (
    Device,
    Force,
    Group,
    Json,
    ModelArgument,
    listening,
    print_json,
    print_table,
    say,
    suggest,
)
from gaussviz.errors import InputError
from gaussviz.filesystem import claiming, write_atomically
from gaussviz.formats import confidence_text, counted

if TYPE_CHECKING:
    from gaussviz.data.images import ImageSet
    from gaussviz.evaluation.mistakes import Mistake

_SHOWN, _NEIGHBOURS_SHOWN = 30, 3


def _record(images: "ImageSet", mistake: "Mistake") -> dict[str, Any]:
    return {
        "file": images.file(mistake.index),
        "label": images.classes[mistake.label],
        "prediction": images.classes[mistake.prediction],
        "suggestion": images.classes[mistake.suggestion],
        "confidence": mistake.confidence,
        "outlier": mistake.outlier,
        "suspicion": mistake.suspicion,
        "neighbours": [{"file": images.file(index), "label": images.truth(index)} for index in mistake.neighbours],
    }


def _row(record: dict[str, Any]) -> dict[str, str]:
    nearest = record["neighbours"][:_NEIGHBOURS_SHOWN]
    return {
        "File": record["file"],
        "Label": record["label"],
        "Prediction": f"{record['prediction']} (rejected)" if record["outlier"] else record["prediction"],
        "Suggestion": record["suggestion"],
        "Confidence": confidence_text(record["confidence"]),
        "Suspicion": f"{record['suspicion']:.2f}",
        "Nearest neighbours": ", ".join(f"{each['file']} ({each['label']})" for each in nearest),
    }


def mistakes(
    name: ModelArgument,
    data: Annotated[
        Path | None, Option(help="A folder or table, with all its splits. Default: the model's test images.")
    ] = None,
    top: Annotated[int | None, Option(min=1, help=f"How many to list. Default: {_SHOWN}, or all with --json.")] = None,
    corrected: Annotated[
        Path | None, Option(help="Write a table for --data in which the likely wrong labels are replaced.")
    ] = None,
    group: Group = None,
    force: Force = False,
    as_json: Json = False,
    device: Device = None,
) -> None:
    """List the images that a model gets wrong, with likely label errors first."""
    from gaussviz.data.sources import with_groups
    from gaussviz.evaluation.mistakes import corrected_table, held_out_rows, likely_wrong, mistakes_in
    from gaussviz.inference.label_errors import LIKELY_WRONG
    from gaussviz.store.catalogue import load

    model = load(name, device)
    if corrected and not data:
        raise InputError("A corrected table lists a folder's files, so name that with --data.")
    with claiming(corrected, force), listening() as listener:
        images, found = mistakes_in(model, given := with_groups(data, group), listener)
        if corrected:
            likely = likely_wrong(found, images, held_out_rows(model, given, images))
            write_atomically(corrected, corrected_table(given, images, likely))
            listener.note(
                f"{corrected} has {len(likely):,} labels replaced: those of training images with a suspicion of "
                f"{LIKELY_WRONG} or more, and no larger a share of a rare class than of the others. "
                "Look at the rows that have an old_label before you train on it."
            )
    records = [_record(images, mistake) for mistake in found[: top or (None if as_json else _SHOWN)]]
    if as_json:
        print_json(records)
        return
    print_table(map(_row, records))
    more = f" These are the first {len(records):,}; --top lists more." if len(records) < len(found) else ""
    count, groups = len(images.images), len(images.images.groups.unique())
    grouping = f", which form {counted(groups, 'independent group')}" if groups < count else ""
    say(
        f"Of {counted(count)}{grouping}, the model or the nearest neighbours contradict the label of {len(found):,}. "
        f"Suspicion runs from 0 to 1, and says how strongly.{more}"
    )
    if corrected:
        suggest("train", "--data", corrected, to="train on the corrected labels")
    elif data and found:
        suggest("mistakes", name, "--data", data, "--corrected", "labels.csv", to="replace the likely wrong labels")
    elif not data:
        suggest("mistakes", name, "--data", "FOLDER", to="check the training labels too")
