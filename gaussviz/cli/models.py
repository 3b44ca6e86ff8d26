"""`gaussviz models`, `rename`, `remove` and `download`: what is on this computer."""

from typing import TYPE_CHECKING, Annotated

from typer import Argument

from gaussviz.cli.console import Json, listening, print_json, print_table, say, suggest
from gaussviz.errors import check_choice

if TYPE_CHECKING:
    from gaussviz.models.card import Card
    from gaussviz.store.catalogue import Entry


def _accuracy(card: "Card") -> str:
    if card.model_labelled:
        return "unknown: no labels"
    return f"{card.results['test_accuracy']:.2%}" if "test_accuracy" in card.results else ""


def _row(name: str, entry: "Entry | None", use: str) -> dict[str, str]:
    """A model that is still to be downloaded has no entry."""
    card = entry and entry.card
    known = (card.method, str(len(card.classes)), _accuracy(card)) if card else ("", "", "")
    return (
        {"Model": name}
        | dict(zip(("Method", "Classes", "Test accuracy"), known, strict=True))
        | ({"For": use} if use else {})
    )


def models(as_json: Json = False) -> None:
    """List your own models and the shipped ones."""
    from gaussviz.store.catalogue import RECOMMENDED, catalogue, unfetched

    entries, problems = catalogue()
    if as_json:
        cards = [{"name": name, "path": str(entry.path)} | entry.card.model_dump() for name, entry in entries.items()]
        print_json(cards + [{"name": name, "error": problem} for name, problem in problems.items()])
        return
    own = [name for name, entry in entries.items() if not (entry.is_shipped or entry.is_fetched)]
    first = [name for name in RECOMMENDED if name not in own]
    groups = {"Your models": own, "Start here": first, "More models": [n for n in entries if n not in (*own, *first)]}
    for title, names in groups.items():
        if names:
            print_table(
                (_row(name, entries.get(name), RECOMMENDED[name] if names is first else "") for name in names), title
            )
            print()
    for problem in problems.values():
        say(problem)
    for name, source in unfetched().items():
        say(f"{name} is fetched on first use, from {source}.")
    suggest("inspect", "IMAGE", "--model", (own or first)[0], to="get an image's verdict")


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
