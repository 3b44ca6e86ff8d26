"""`gaussviz models`, `rename`, `remove` and `download`: what is on this computer."""

from typing import TYPE_CHECKING, Annotated

from typer import Argument

from gaussviz.cli.console import Json, listening, print_json, print_table, say
from gaussviz.errors import check_choice

if TYPE_CHECKING:
    from gaussviz.models.card import Card


def _accuracy(card: "Card") -> str:
    if card.model_labelled:
        return "unknown: no labels"
    return f"{card.results['test_accuracy']:.2%}" if "test_accuracy" in card.results else ""


def models(as_json: Json = False) -> None:
    """List the shipped models and your own."""
    from gaussviz.store.catalogue import catalogue, unfetched

    entries, problems = catalogue()
    if as_json:
        cards = [{"name": name, "path": str(entry.path)} | entry.card.model_dump() for name, entry in entries.items()]
        print_json(cards + [{"name": name, "error": problem} for name, problem in problems.items()])
        return
    print_table(
        {
            "Model": name,
            "Method": entry.card.method,
            "d": str(entry.card.architecture.dim),
            "Classes": str(len(entry.card.classes)),
            "Test accuracy": _accuracy(entry.card),
        }
        for name, entry in entries.items()
    )
    for problem in problems.values():
        say(problem)
    for name, source in unfetched().items():
        say(f"{name} is fetched on first use, from {source}.")


Own = Annotated[str, Argument(help="The name of one of your own models.")]


def rename(old: Own, new: Annotated[str, Argument(help="Its new name.")]) -> None:
    """Rename one of your models. It keeps its sample images, results and run records."""
    from gaussviz.store import user_models

    say(f"{old} is now {user_models.rename(old, new).stem}.")


def remove(model: Own) -> None:
    """Delete one of your models, with its run records and the sample images and results that no other one uses."""
    from gaussviz.store import user_models

    user_models.remove(model)
    say(f"{model} was removed.")


def download(name: Annotated[str, Argument(help="cifar10, cifar100 or flowers.")]) -> None:
    """Fetch the images of shipped models, where those may not come with gaussviz."""
    from gaussviz.store import downloadable

    with listening() as listener:
        downloadable.download(check_choice("download", name, downloadable.MEGABYTES), listener)
    say(f"The images of {name} are now on this computer. `gaussviz app` shows them on their models' maps.")
