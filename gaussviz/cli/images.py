"""`gaussviz inspect` and `gaussviz attack`."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from gaussviz.analysis import inspection
from gaussviz.analysis.journey import Plan, record
from gaussviz.analysis.verdicts import Judge, headline_radius
from gaussviz.analysis.wording import floored
from gaussviz.attacks.outcomes import Outcome
from gaussviz.attacks.settings import METHODS, check_choice, parse_eps
from gaussviz.cli.console import Clean, Device, Force, Json, Model, out, print_json, print_table, progress_bar
from gaussviz.data.files import expand, read_file
from gaussviz.data.prepare import to_png
from gaussviz.models.catalogue import load
from gaussviz.storage import check_free, write_atomically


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


def inspect(
    files: Annotated[list[Path], Argument(help="Images, or folders of them.", readable=False)],
    model: Model = "mnist-certified",
    clean: Clean = True,
    as_json: Json = False,
    device: Device = None,
) -> None:
    """Give each image's class, confidence and certified radius. Exits 1 if any file could not be read."""
    judge = Judge(load(model, device))
    preparing = partial(inspection.prepare_for, judge.model.card, clean=clean)
    sources = [(str(path), partial(read_file, path)) for path in expand(files)]
    with progress_bar() as progress:
        verdicts = [result.record for result in inspection.inspect(judge, progress.track(sources), preparing)]
    if as_json:
        print_json(verdicts)
    else:
        print_table({"File": verdict["file"]} | _verdict_row(verdict) for verdict in verdicts)
    raise typer.Exit(1 if any("error" in verdict for verdict in verdicts) else 0)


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
    check_free(output, force)
    network = load(model, device)
    judge, card = Judge(network), network.card
    image = inspection.prepare_for(card, read_file(file), clean).image[None]
    before = judge(image)
    aim = None if target is None else card.classes.index(check_choice("class", target, card.classes))
    plan = Plan(method, parse_eps(eps), steps, objective, aim)
    journey = record(network, image, before.presumed_labels(), plan, judge)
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
        print_json(summary)
    else:
        print_table({"": moment} | _verdict_row(summary[moment]) for moment in ("before", "after"))
        out.print(f"{summary['outcome'].capitalize()}, by a change of {plan.ball.symbol} size {summary['size']:.3g}.")
