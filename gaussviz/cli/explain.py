"""`gaussviz explain`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from gaussviz.cli.console import (
    USUAL_MODEL,
    Clean,
    Device,
    Force,
    Json,
    Model,
    out,
    print_json,
    print_table,
    printable,
    say,
    suggest,
)


def explain(
    file: Annotated[Path, Argument(help="An image.", readable=False)],
    model: Model = USUAL_MODEL,
    output: Annotated[Path | None, Option("--out", help="Save a PNG of the evidence and the nearest images.")] = None,
    clean: Clean = True,
    force: Force = False,
    as_json: Json = False,
    device: Device = None,
) -> None:
    """Say why an image is accepted or rejected, and name its nearest training images."""
    from gaussviz.data.sources.files import read_file
    from gaussviz.exploration import explain as explaining
    from gaussviz.filesystem import claiming, write_atomically
    from gaussviz.inference.file_verdicts import prepare_for
    from gaussviz.reporting.explanation import explanation_png
    from gaussviz.store.catalogue import load

    with claiming(output, force):
        content, network = read_file(file), load(model, device)
        found = explaining.explain(network, prepare_for(network.card, content, clean).image)
        if output:
            write_atomically(output, explanation_png(found))
    if as_json:
        print_json({"file": str(file)} | found.to_dict())
        return
    for sentence in filter(None, (found.reason, found.note)):
        out.print(printable(sentence), soft_wrap=True)
    print_table(
        {"Nearest training image": near.file, "Label": near.label, "Distance": f"{near.distance:.2f}"}
        for near in found.neighbours
    )
    if output:
        say(f"The picture is in {output}.")
        suggest("attack", file, "--model", model, to="see how easily that answer is changed")
    else:
        suggest("explain", file, "--model", model, "--out", "why.png", to="see where in the image the evidence lies")
