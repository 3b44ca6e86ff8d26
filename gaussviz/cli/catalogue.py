"""`gaussviz models`, `gaussviz download` and `gaussviz evaluate`."""

import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from gaussviz.analysis import evaluation, overview, results, tables
from gaussviz.analysis.report import html_report
from gaussviz.analysis.results import Evaluation
from gaussviz.analysis.strangers import strange_sets
from gaussviz.analysis.survey import familiar_images, set_survey
from gaussviz.attacks.settings import check_choice
from gaussviz.cli.console import Device, Force, Json, listening, out, print_json, print_table, say
from gaussviz.data import sets
from gaussviz.errors import InputError
from gaussviz.jobs import journal
from gaussviz.listener import Listener
from gaussviz.models.catalogue import catalogue, load, locate, unfetched
from gaussviz.models.classifier import Classifier
from gaussviz.storage import check_free, data_folder, write_atomically


def models(as_json: Json = False) -> None:
    """List the shipped models and your own."""
    entries, problems = catalogue()
    if as_json:
        cards = [{"name": name, "path": str(entry.path)} | entry.card.model_dump() for name, entry in entries.items()]
        print_json(cards + [{"name": name, "error": problem} for name, problem in problems.items()])
        return
    print_table(
        {
            "Model": name,
            "Method": entry.card.method,
            "d": str(entry.card.architecture.dim),
            "Classes": str(len(entry.card.classes)),
            "Test accuracy": f"{accuracy:.2%}" if (accuracy := entry.card.results.get("test_accuracy")) else "",
        }
        for name, entry in entries.items()
    )
    for problem in problems.values():
        say(problem)
    for name, source in unfetched().items():
        say(f"{name} is fetched on first use, from {source}.")


def download(name: Annotated[str, Argument(help="cifar10 or cifar100.")]) -> None:
    """Fetch a data set whose images do not come with gaussviz."""
    sets.download(check_choice("download", name, [key for key, known in sets.DATA_SETS.items() if known.unpacked]))
    say(f"{sets.DATA_SETS[name].title} is in {data_folder()}.")


def _derive(model: Classifier, listener: Listener, images: int | None, recompute: bool, ship: bool) -> Evaluation:
    """Everything that the app shows of a model and that is slow to compute."""
    weights_hash = model.weights_hash()
    measured = None if recompute or images else results.stored(weights_hash)
    if measured is None:
        familiar_images(model)
    familiar, *_ = (
        set_survey(model, weights_hash, key, listener, renew=recompute, ship=ship)
        for key in (model.card.data, *strange_sets(model, weights_hash).values())
    )
    if overview.has_use(familiar.features) and (recompute or overview.stored_layout(weights_hash) is None):
        listener.stage("Laying out the overview", 0)
        overview.build_layout(familiar.features, weights_hash, shipped=ship)
    if measured is None:
        measured = evaluation.evaluate(model, listener, images)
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
        with listening() as terminal, journal.kept("evaluate", locate(name), terminal) as listener:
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
