"""`gaussviz models`."""

from typing import TYPE_CHECKING

from gaussviz.cli.console import Json, print_json, print_table, say

if TYPE_CHECKING:
    from gaussviz.models.card import Card


def _accuracy(card: "Card") -> str:
    if card.model_labelled:
        return "unknown: no labels"
    return f"{card.results['test_accuracy']:.2%}" if "test_accuracy" in card.results else ""


def models(as_json: Json = False) -> None:
    """List the shipped models and your own."""
    from gaussviz.models.catalogue import catalogue, unfetched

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
