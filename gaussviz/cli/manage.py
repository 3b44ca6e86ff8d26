"""`gaussviz rename` and `gaussviz remove`."""

from typing import Annotated

from typer import Argument

from gaussviz.cli.console import say

Own = Annotated[str, Argument(help="The name of one of your own models.")]


def rename(old: Own, new: Annotated[str, Argument(help="Its new name.")]) -> None:
    """Rename one of your models. It keeps its sample images, results and run records."""
    from gaussviz import manage

    say(f"{old} is now {manage.rename(old, new).stem}.")


def remove(model: Own) -> None:
    """Delete one of your models, with its run records and the sample images and results that no other one uses."""
    from gaussviz import manage

    manage.remove(model)
    say(f"{model} was removed.")
