"""`gaussviz download`."""

from typing import Annotated

from typer import Argument

from gaussviz.cli.console import say
from gaussviz.errors import check_choice
from gaussviz.storage import data_folder


def download(name: Annotated[str, Argument(help="cifar10 or cifar100.")]) -> None:
    """Fetch a data set whose images do not come with gaussviz."""
    from gaussviz.data import sets

    sets.download(check_choice("download", name, [key for key, known in sets.DATA_SETS.items() if known.unpacked]))
    say(f"{sets.DATA_SETS[name].title} is in {data_folder()}.")
