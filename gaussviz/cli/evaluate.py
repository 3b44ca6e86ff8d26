"""`gaussviz evaluate`."""

import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from gaussviz.cli.console import Device, Force, Json, listening, out, print_json, print_table, say
from gaussviz.errors import InputError
from gaussviz.evaluation import results, stages
from gaussviz.evaluation.results import Evaluation
from gaussviz.inference.features import familiar_images, score_set
from gaussviz.inference.outlier_sets import outlier_sets
from gaussviz.jobs import tracking
from gaussviz.listener import Listener
from gaussviz.maps import overview
from gaussviz.models.catalogue import load, locate
from gaussviz.models.classifier import Classifier
from gaussviz.reporting import tables
from gaussviz.reporting.report import html_report
from gaussviz.storage import check_free, write_atomically


def _derive(model: Classifier, listener: Listener, images: int | None, recompute: bool, ship: bool) -> Evaluation:
    """Everything that the app shows of a model and that is slow to compute."""
    weights_hash = model.weights_hash()
    measured = None if recompute or images else results.stored(weights_hash)
    if measured is None:
        familiar_images(model)
    familiar, *_ = (
        score_set(model, weights_hash, key, listener, renew=recompute, ship=ship)
        for key in (model.card.data, *outlier_sets(model, weights_hash).values())
    )
    if overview.has_use(familiar.features) and (recompute or overview.stored_layout(weights_hash) is None):
        listener.stage("Laying out the overview", 0)
        overview.build_layout(familiar.features, weights_hash, shipped=ship)
    if measured is None:
        measured = stages.evaluate(model, listener, images)
        results.store(measured, shipped=ship)
    return measured


def evaluate(
    names: Annotated[list[str], Argument(metavar="MODEL...", help="Names, or checkpoints' paths.")],
    report: Annotated[Path | None, Option(help="Write this HTML file, and a .json file beside it.")] = None,
    images: Annotated[
        int | None, Option(min=1, help="How many to attack. Default: 1,000 digits, or fewer photos.")
    ] = None,
    recompute: Annotated[bool, Option("--recompute", help="Ignore stored results.")] = False,
    ship: Annotated[bool, Option("--ship", help="Store the results beside the shipped checkpoints.")] = False,
    force: Force = False,
    as_json: Json = False,
    device: Device = None,
) -> None:
    """Measure accuracy, outlier detection, certificates and attacks. Results are stored under the weights' hash."""
    if report and report.suffix.lower() == ".json":
        raise InputError("The report is an HTML file: name it .html, and the .json is written beside it.")
    for path in (report, report.with_suffix(".json")) if report else ():
        check_free(path, force)
    evaluations = {}
    for name, model in {name: load(name, device) for name in names}.items():
        say(name)
        with listening() as terminal, tracking.track_job("evaluate", locate(name), terminal) as listener:
            evaluations[name] = _derive(model, listener, images, recompute, ship)
    plain = {name: measured.model_dump() for name, measured in evaluations.items()}
    if report:
        write_atomically(report, html_report(evaluations).encode())
        write_atomically(report.with_suffix(".json"), json.dumps(plain).encode())
    if as_json:
        print_json(plain)
        return
    for table in tables.all_tables(evaluations):
        print_table(table.rows, table.title)
        out.print(table.note, end="\n\n", style="dim")
