"""`gaussviz inspect`."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument

from gaussviz.cli.console import Clean, Device, Json, Model, print_json, print_table, progress_bar
from gaussviz.data.files import expand, read_file
from gaussviz.inference import inspection
from gaussviz.inference.predictor import Predictor, headline_radius
from gaussviz.models.catalogue import load
from gaussviz.reporting.formats import floored


def verdict_row(verdict: Mapping[str, Any]) -> dict[str, str]:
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
    predictor = Predictor(load(model, device))
    preparing = partial(inspection.prepare_for, predictor.model.card, clean=clean)
    sources = [(str(path), partial(read_file, path)) for path in expand(files)]
    with progress_bar() as progress:
        verdicts = [result.record for result in inspection.inspect(predictor, progress.track(sources), preparing)]
    if as_json:
        print_json(verdicts)
    else:
        print_table({"File": verdict["file"]} | verdict_row(verdict) for verdict in verdicts)
    raise typer.Exit(1 if any("error" in verdict for verdict in verdicts) else 0)
