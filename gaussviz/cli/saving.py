"""What the commands that save a model share."""

from pathlib import Path
from typing import Annotated

from typer import Option

from gaussviz.cli.console import out, print_json, printable
from gaussviz.errors import InputError
from gaussviz.models.card import Card
from gaussviz.models.catalogue import destination
from gaussviz.models.classifier import Classifier

Name = Annotated[str | None, Option("--name", help="Save it under this name in your models folder.")]
Output = Annotated[Path | None, Option("--out", help="Or save it as this file.")]
Size = Annotated[int | None, Option(help="The side of the network's input, in pixels.")]


def chosen_destination(name: str | None, output: Path | None, usual: str, force: bool) -> Path:
    if name and output:
        raise InputError("Give either --name or --out.")
    return destination(output or name or usual, force)


def summary_text(card: Card) -> str:
    results, measure = (
        card.results,
        "Agreement with its own labels" if card.recipe.get("model_labelled") else "Test accuracy",
    )
    rejected = f", of which it rejects {results['test_rejected']:.1%}" * bool(results["test_rejected"])
    return f"{measure} {results['test_accuracy']:.2%} on {results['test_images']:,.0f} images{rejected}."


def print_result(model: Classifier, path: Path, as_json: bool) -> None:
    if as_json:
        print_json({"path": str(path)} | model.card.results)
    else:
        out.print(printable(f"{summary_text(model.card)} Saved as {path}"), soft_wrap=True)
