"""`gaussviz evaluate`."""

import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from gaussviz.cli.console import Device, Force, Group, Json, print_json, say
from gaussviz.errors import InputError
from gaussviz.filesystem import check_free, claiming, write_atomically


def evaluate(
    names: Annotated[list[str], Argument(metavar="MODEL...", help="Names, or checkpoints' paths.")],
    data: Annotated[Path | None, Option(help="A folder or table of test images. Default: the model's own.")] = None,
    outliers: Annotated[Path | None, Option(help="A folder or table of strange images.")] = None,
    only: Annotated[
        list[str] | None,
        Option(help="Stages, with commas between, such as accuracy,outliers,worst-case. A wrong name lists them all."),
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
    table: Annotated[Path | None, Option("--csv", help="Write every test image's verdict to this file.")] = None,
    recompute: Annotated[bool, Option("--recompute", help="Ignore stored results.")] = False,
    group: Group = None,
    force: Force = False,
    as_json: Json = False,
    device: Device = None,
) -> None:
    """Measure accuracy, outliers, everyday damage, the worst case and certificates. Each stage is stored as it ends."""
    from gaussviz.cli.evaluations import as_plain_data, gate, measure, parse_budgets, print_stage, suggest_after
    from gaussviz.data.sources import with_groups
    from gaussviz.evaluation.comparison import verdict_records
    from gaussviz.evaluation.gate import Requirement
    from gaussviz.evaluation.pipeline import EvaluateOptions
    from gaussviz.evaluation.stages import STAGES
    from gaussviz.inference.file_verdicts import to_csv
    from gaussviz.reporting.report import html_report
    from gaussviz.store.catalogue import load

    if report and report.suffix.lower() == ".json":
        raise InputError("The report is an HTML file: name it .html, and the .json is written beside it.")
    for path in (table, report, report and report.with_suffix(".json")):
        check_free(path, force)
    required, stages = [Requirement.parse(text) for text in require or ()], ",".join(only) if only else None
    options = EvaluateOptions(
        with_groups(data, group), stages, outliers, parse_budgets(eps or []), images, sigma, full, recompute, required
    )
    models, evaluations = {name: load(name, device) for name in names}, {}
    for name, model in models.items():
        say(name)
        evaluations[name] = measure(name, model, options, show=len(models) == 1 and not as_json)
    verdicts = {name: [each.check(evaluation) for each in required] for name, evaluation in evaluations.items()}
    if as_json:
        print_json(as_plain_data(evaluations, verdicts))
    for stage in STAGES if len(models) > 1 and not as_json else ():
        print_stage(stage, evaluations)
    if report:
        data_sets = [evaluation.data for evaluation in evaluations.values()]
        page = html_report(evaluations, data_sets, verdicts, models=models)
        with claiming(report, force), claiming(report.with_suffix(".json"), force):
            write_atomically(report, page.encode())
            write_atomically(report.with_suffix(".json"), json.dumps(as_plain_data(evaluations, verdicts)).encode())
    if table:
        records = [
            {"model": name} | each for name, model in models.items() for each in verdict_records(model, options.data)
        ]
        with claiming(table, force):
            write_atomically(table, to_csv(records, list(records[0])))
    if not (as_json or required):
        suggest_after(names[0], models[names[0]], report)
    gate(verdicts)
