"""What the commands that save a model share."""

from pathlib import Path
from typing import Annotated

from typer import Option

from gaussviz.cli.console import out, print_json, printable
from gaussviz.errors import InputError

Name = Annotated[str | None, Option("--name", help="Save it under this name in your models folder.")]
Output = Annotated[Path | None, Option("--out", help="Or save it as this file.")]
Size = Annotated[int | None, Option(help="The side of the network's input, in pixels.")]


def chosen_place(name: str | None, output: Path | None) -> str | Path | None:
    """A name is never a path, whatever it ends in."""
    if name and output:
        raise InputError("Give either --name or --out.")
    return output or (name.removesuffix(".safetensors") if name else None)


def chosen_destination(name: str | None, output: Path | None, usual: str, force: bool) -> Path:
    from gaussviz.models.catalogue import destination

    place = chosen_place(name, output)
    return destination(usual if place is None else place, force)


def print_result(sentences: list[str], results: dict[str, float], path: Path, as_json: bool) -> None:
    if as_json:
        print_json({"path": str(path)} | results)
        return
    for sentence in (*sentences, f"Saved as {path}"):
        out.print(printable(sentence), soft_wrap=True)
