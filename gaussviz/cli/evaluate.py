"""`gaussviz evaluate`."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option

from gaussviz.attacks.geometry import LINF
from gaussviz.attacks.settings import parse_eps
from gaussviz.cli.console import Device, Force, Json, listening, out, print_json, print_table, printable, say
from gaussviz.errors import InputError
from gaussviz.evaluation.claims import claims
from gaussviz.evaluation.options import EvaluateOptions
from gaussviz.evaluation.pipeline import evaluate_in_stages
from gaussviz.evaluation.requirements import Requirement, Verdict
from gaussviz.evaluation.results import Evaluation
from gaussviz.evaluation.stages import STAGES, default_stages
from gaussviz.jobs import tracking
from gaussviz.models.catalogue import load, locate
from gaussviz.models.classifier import Classifier
from gaussviz.reporting import tables
from gaussviz.reporting.report import html_report
from gaussviz.storage import check_free, write_atomically

NOT_MET = 3  # the exit status


def _budgets(texts: list[str]) -> dict[str, list[float]] | None:
    """From words such as "2/255,8/255" and "l2:0.5"."""
    found: dict[str, list[float]] = {}
    for text in ",".join(texts).split(",") if texts else ():
        norm, _, size = text.rpartition(":")
        found.setdefault(norm.strip().lower() or LINF.name, []).append(parse_eps(size))
    return found or None


def _print_stage(stage: str, evaluations: tables.Evaluations) -> None:
    if (table := tables.TABLES[stage](evaluations)).rows:
        print_table(({heading: str(cell) for heading, cell in row.items()} for row in table.rows), table.title)
        lacking = tables.lacking(evaluations, stage)
        note = f"{table.note} Not measured for {', '.join(lacking)}." if lacking else table.note
        out.print(printable(note), end="\n\n", style="dim")


def _measure(name: str, model: Classifier, options: EvaluateOptions, show: bool) -> Evaluation:
    """With `show`, each stage is printed as it ends."""
    with listening() as terminal, tracking.track_job("evaluate", locate(name), terminal) as listener:
        for stage, evaluation in evaluate_in_stages(model, options, listener):
            if show:
                with terminal.paused():
                    _print_stage(stage, {name: evaluation})
    return evaluation


def _plain(evaluations: tables.Evaluations, verdicts: Mapping[str, Sequence[Verdict]]) -> dict[str, Any]:
    return {
        name: evaluation.to_dict() | {"requirements": [verdict._asdict() for verdict in verdicts[name]]}
        for name, evaluation in evaluations.items()
    }


def _gate(verdicts: Mapping[str, Sequence[Verdict]]) -> None:
    for name, listed in verdicts.items():
        for requirement, value, met in listed:
            say(f"{name}: {requirement} is {'met' if met else 'NOT met'}, with {value:.6g}.")
    if not all(verdict.met for listed in verdicts.values() for verdict in listed):
        raise Exit(NOT_MET)


def evaluate(
    names: Annotated[list[str], Argument(metavar="MODEL...", help="Names, or checkpoints' paths.")],
    data: Annotated[Path | None, Option(help="A folder or table of test images. Default: the model's own.")] = None,
    outliers: Annotated[Path | None, Option(help="A folder or table of strange images.")] = None,
    only: Annotated[
        list[str] | None,
        Option(help=f"Stages, with commas between: {', '.join(STAGES)}. Default: {', '.join(default_stages())}."),
    ] = None,
    eps: Annotated[list[str] | None, Option(help="The worst case's budgets, such as 2/255,8/255,l2:0.5.")] = None,
    images: Annotated[
        int | None, Option(min=1, help="How many to attack. Default: 1,000 digits, or fewer photos.")
    ] = None,
    sigma: Annotated[float | None, Option(help="The noise of smoothing. Default: the model's own.")] = None,
    require: Annotated[
        list[str] | None, Option(help="Exit with status 3 unless this holds, such as 'accuracy>=0.9'. Repeat for more.")
    ] = None,
    full: Annotated[bool, Option("--full", help="Every stage and budget, searched thoroughly.")] = False,
    report: Annotated[Path | None, Option(help="Write this HTML file, and a .json file beside it.")] = None,
    recompute: Annotated[bool, Option("--recompute", help="Ignore stored results.")] = False,
    ship: Annotated[bool, Option("--ship", help="Store the results beside the shipped checkpoints.")] = False,
    force: Force = False,
    as_json: Json = False,
    device: Device = None,
) -> None:
    """Measure accuracy, outliers, everyday damage, the worst case and certificates. Each stage is stored as it ends."""
    if report and report.suffix.lower() == ".json":
        raise InputError("The report is an HTML file: name it .html, and the .json is written beside it.")
    for path in (report, report.with_suffix(".json")) if report else ():
        check_free(path, force)
    required, stages = [Requirement.parse(text) for text in require or ()], ",".join(only) if only else None
    options = EvaluateOptions(
        data, stages, outliers, _budgets(eps or []), images, sigma, full, recompute, required, ship
    )
    models, evaluations = {name: load(name, device) for name in names}, {}
    for name, model in models.items():
        say(name)
        evaluations[name] = _measure(name, model, options, show=len(models) == 1 and not as_json)
    verdicts = {name: [each.check(evaluation) for each in required] for name, evaluation in evaluations.items()}
    if as_json:
        print_json(_plain(evaluations, verdicts))
    for stage in STAGES if len(models) > 1 and not as_json else ():
        _print_stage(stage, evaluations)
    if report:
        write_atomically(report, html_report(evaluations, list(claims(evaluations)), verdicts).encode())
        write_atomically(report.with_suffix(".json"), json.dumps(_plain(evaluations, verdicts)).encode())
    _gate(verdicts)
