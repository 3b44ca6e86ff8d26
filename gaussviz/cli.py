"""The `gaussviz` command."""

import json
import os
import subprocess
import sys
from collections.abc import Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Table
from typer import Argument, Option

from gaussviz.analysis import evaluation, inspection, overview, results, tables
from gaussviz.analysis.journey import Plan, record
from gaussviz.analysis.report import html_report
from gaussviz.analysis.survey import familiar_images
from gaussviz.analysis.verdicts import Judge, headline_radius
from gaussviz.analysis.wording import floored
from gaussviz.attacks.outcomes import Outcome
from gaussviz.attacks.settings import METHODS, check_choice, parse_eps
from gaussviz.data.prepare import prepare, to_png
from gaussviz.device import choose_device
from gaussviz.errors import InputError
from gaussviz.models.catalogue import catalogue, load
from gaussviz.models.checkpoint import SUFFIX
from gaussviz.storage import ROOT, models_folder, write_atomically
from gaussviz.training.loop import Epoch
from gaussviz.training.recipes import recipe
from gaussviz.training.run import run

cli = typer.Typer(
    help="See when an image classifier can be trusted.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
# Markup is off: file and class names are text.
out, err = (Console(stderr=stderr, markup=False, emoji=False, highlight=False) for stderr in (False, True))

Model = Annotated[str, Option(help="A name from `gaussviz models`, or a checkpoint's path.")]
Json = Annotated[bool, Option("--json", help="Print JSON for a program to read.")]
Clean = Annotated[bool, Option(help="Prepare images as the model expects them, or only resize them.")]
Device = Annotated[str | None, Option(help="cpu, cuda or mps. Default: GAUSSVIZ_DEVICE, else the best there is.")]
Force = Annotated[bool, Option("--force", help="Replace the output if it exists.")]


def _progress() -> Progress:
    columns = (TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn(), TimeElapsedColumn())
    return Progress(*columns, console=err, transient=True, disable=not err.is_terminal)


def _print_table(rows: Iterable[Mapping[str, str]], title: str | None = None) -> None:
    table = Table(title=title, title_justify="left", box=None, header_style="bold")
    for row in rows:
        for heading in () if table.columns else row:
            table.add_column(heading, overflow="fold")
        table.add_row(*("".join(letter if letter.isprintable() else "?" for letter in cell) for cell in row.values()))
    if not out.is_terminal:
        out.width = 1000  # a file or a pipe gets one line a row
    out.print(table)


def _print_json(value: Any) -> None:
    print(json.dumps(value, indent=2))


def _check_free(path: Path | None, force: bool) -> None:
    if path and path.is_dir():
        raise InputError(f"{path} is a folder; name a file.")
    if path and path.exists() and not force:
        raise InputError(f"{path} exists already; choose another name, or pass --force to replace it.")


@cli.command()
def app(
    port: Annotated[int | None, Option(min=1, max=65535, help="Default: 8501, or the next free one.")] = None,
    serve_as: Annotated[
        list[str] | None, Option(help="Let other computers in, under this host name or address. May be repeated.")
    ] = None,
    browser: Annotated[bool, Option(help="Open the app in a browser.")] = True,
    device: Device = None,
) -> None:
    """Open the app. Only this computer can reach it, unless you pass --serve-as."""
    command = [sys.executable, "-m", "streamlit", "run", str(ROOT / "app" / "main.py")]
    command += [f"--server.port={port}"] * bool(port) + ["--server.headless=true"] * (not browser)
    if serve_as:
        command += ["--server.address=0.0.0.0", f"--browser.serverAddress={serve_as[0]}"]
        command += [f"--server.allowedHosts={host}" for host in (*serve_as, "localhost", "127.0.0.1")]
    os.environ["GAUSSVIZ_DEVICE"] = str(choose_device(device))
    if os.name == "posix":  # become the server, so that stopping this process stops it
        os.execv(command[0], command)
    raise typer.Exit(subprocess.call(command))


@cli.command()
def models(as_json: Json = False) -> None:
    """List the shipped models and your own."""
    entries, problems = catalogue()
    if as_json:
        cards = [{"name": name, "path": str(entry.path)} | entry.card.model_dump() for name, entry in entries.items()]
        _print_json(cards + [{"name": name, "error": problem} for name, problem in problems.items()])
        return
    _print_table(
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
        err.print(problem, soft_wrap=True)


def _verdict_row(verdict: Mapping[str, Any]) -> dict[str, str]:
    if "error" in verdict:
        return {"Answer": verdict["error"], "Confidence": "", "Certified L2 radius": ""}
    radius = headline_radius(verdict)
    return {
        "Answer": f"outlier (nearest: {verdict['label']})" if verdict["outlier"] else verdict["label"],
        "Confidence": f"{verdict['confidence']:.3g}",
        "Certified L2 radius": "no proof"
        if radius is None
        else floored(radius) + " as an outlier" * verdict["outlier"],
    }


@cli.command()
def inspect(
    files: Annotated[list[Path], Argument(help="Images, or folders of them.", readable=False)],
    model: Model = "mnist-certified",
    clean: Clean = True,
    as_json: Json = False,
    device: Device = None,
) -> None:
    """Give each image's class, confidence and certified radius. Exits 1 if any file could not be read."""
    judge = Judge(load(model, device))
    sources = [(str(path), partial(inspection.read_file, path)) for path in inspection.expand(files)]
    with _progress() as progress:
        verdicts = [result.record for result in inspection.inspect(judge, progress.track(sources), clean=clean)]
    if as_json:
        _print_json(verdicts)
    else:
        _print_table({"File": verdict["file"]} | _verdict_row(verdict) for verdict in verdicts)
    raise typer.Exit(1 if any("error" in verdict for verdict in verdicts) else 0)


@cli.command()
def attack(
    file: Annotated[Path, Argument(help="An image. The model's first answer is taken as its class.", readable=False)],
    model: Model = "mnist-gauss",
    method: Annotated[str, Option(help=", ".join(METHODS))] = "pgd-linf",
    eps: Annotated[str, Option(help="The budget, with pixels from 0 to 1: 0.1, or 8/255. L2 for cw.")] = "0.1",
    steps: Annotated[int | None, Option(help="Default: 40, or 100 for cw.")] = None,
    objective: Annotated[str, Option(help="pull (onto another island) or push (off its own).")] = "pull",
    target: Annotated[str | None, Option(help="The class to pull toward. Default: the nearest wrong one.")] = None,
    output: Annotated[Path | None, Option("--out", help="Save the attacked image as this PNG.")] = None,
    force: Force = False,
    clean: Clean = True,
    as_json: Json = False,
    device: Device = None,
) -> None:
    """Attack one image, and say whether it ends held, rejected or fooled."""
    _check_free(output, force)
    network = load(model, device)
    judge, card = Judge(network), network.card
    image = prepare(inspection.read_file(file), card.shape, card.preparation, clean=clean).image[None]
    before = judge(image)
    aim = None if target is None else card.classes.index(check_choice("class", target, card.classes))
    plan = Plan(method, parse_eps(eps), steps, objective, aim)
    journey = record(network, image, before.presumed_labels(), plan, judge.model)
    attacked = journey.first_images[-1:]
    summary: dict[str, Any] = {
        "file": str(file),
        "outcome": Outcome(int(journey.outcomes[-1, 0])).name.lower(),
        "before": before.record(),
        "after": judge(attacked).record(),
        "left_island_at": journey.left_island(network.head.log_tau),
        "fooled_at": journey.fooled(),
        "size": float(plan.ball.size(attacked - image)),
    }
    if output:
        write_atomically(output, to_png(attacked[0]))
    if as_json:
        _print_json(summary)
    else:
        _print_table({"": moment} | _verdict_row(summary[moment]) for moment in ("before", "after"))
        out.print(f"{summary['outcome'].capitalize()}, by a change of {plan.ball.symbol} size {summary['size']:.3g}.")


@cli.command()
def train(
    name: Annotated[str, Argument(help="A recipe. Every shipped model has one of the same name.")],
    output: Annotated[Path | None, Option("--out", help="Default: my-NAME in your models folder.")] = None,
    dim: Annotated[int | None, Option(help="d, the number of features.")] = None,
    epochs: Annotated[int | None, Option(help="Not counting the softmax warm start.")] = None,
    seed: int | None = None,
    force: Force = False,
    as_json: Json = False,
    device: Device = None,
) -> None:
    """Train a model from a recipe. If it is interrupted, the same command resumes from the last epoch."""
    chosen = recipe(name, dim=dim, epochs=epochs, seed=seed)
    path = output or models_folder() / f"my-{name}{SUFFIX}"
    _check_free(path, force)
    total = chosen.warmup_epochs + chosen.epochs
    with _progress() as progress:
        task = progress.add_task(name, total=total)

        def report(epoch: Epoch) -> None:
            progress.update(task, completed=epoch.number)
            err.print(
                f"Epoch {epoch.number}/{total}: loss {epoch.loss:.4f}, validation {epoch.validation_accuracy:.2%}"
            )

        measured = run(chosen, path, choose_device(device), report).card.results
    if as_json:
        _print_json({"path": str(path)} | measured)
    else:
        out.print(f"Test accuracy {measured['test_accuracy']:.2%}. Saved as {path}", soft_wrap=True)


@cli.command()
def evaluate(
    names: Annotated[list[str], Argument(metavar="MODEL...", help="Names, or checkpoints' paths.")],
    report: Annotated[Path | None, Option(help="Write this HTML file, and a .json file beside it.")] = None,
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
        _check_free(path, force)
    evaluations = {}
    for name, model in {name: load(name, device) for name in names}.items():
        weights_hash = model.weights_hash()
        if model.card.architecture.dim > 2 and (recompute or overview.stored_layout(weights_hash) is None):
            err.print(f"{name}: laying out the overview")
            overview.build_layout(model.embed_all(familiar_images(model).images), weights_hash, shipped=ship)
        measured = None if recompute else results.stored(weights_hash)
        if measured is None:
            measured = evaluation.evaluate(model, partial(_announce, name))
            results.store(measured, shipped=ship)
        evaluations[name] = measured
    plain = {name: measured.model_dump() for name, measured in evaluations.items()}
    if report:
        write_atomically(report, html_report(evaluations).encode())
        write_atomically(report.with_suffix(".json"), json.dumps(plain).encode())
    if as_json:
        _print_json(plain)
        return
    for table in tables.all_tables(evaluations):
        _print_table(table.rows, table.title)
        out.print(table.note, end="\n\n", style="dim")


def _announce(name: str, stage: str, done: float) -> None:
    err.print(f"{name}: {done:4.0%} {stage}", soft_wrap=True)


def main() -> None:
    try:
        cli()
    except InputError as error:
        err.print(str(error), soft_wrap=True)
        sys.exit(1)
    except OSError as error:
        err.print(f"{error.filename}: {error.strerror}.", soft_wrap=True)
        sys.exit(1)
