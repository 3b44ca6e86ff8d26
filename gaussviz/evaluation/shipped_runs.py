"""The training runs whose results ship. Further seeds, and models that only fill a table's row, ship no weights.

Such a run is a card in checkpoints/runs. Its results lie in checkpoints/derived, like any other's.
"""

import json
import sys
from collections import defaultdict
from pathlib import Path

from gaussviz.evaluation.results import Evaluation
from gaussviz.evaluation.stored import stored_evaluation
from gaussviz.models import checkpoint
from gaussviz.models.card import Card
from gaussviz.storage import SHIPPED, write_atomically

RUNS = SHIPPED / "runs"


def ship_run(path: Path) -> None:
    """For a checkpoint called RECIPE or RECIPE-seedN, which `gaussviz evaluate --ship` has measured."""
    card, weights_hash = checkpoint.read_card(path)
    fields = {"weights_sha256": weights_hash, "card": card.model_dump(mode="json")}
    write_atomically(RUNS / f"{path.stem}.json", json.dumps(fields, indent=1).encode() + b"\n")


def _read_run(path: Path) -> tuple[Card, str]:
    fields = json.loads(path.read_bytes())
    return Card.model_validate(fields["card"]), fields["weights_sha256"]


def shipped_cards() -> dict[str, list[tuple[Card, str]]]:
    """By recipe, each run's card and the hash of its weights, in the order of their seeds."""
    found = defaultdict(list)
    for path in SHIPPED.glob(f"*{checkpoint.SUFFIX}"):
        found[path.stem].append(checkpoint.read_card(path))
    for path in RUNS.glob("*.json"):
        found[path.stem.partition("-seed")[0]].append(_read_run(path))
    return {name: sorted(found[name], key=lambda run: run[0].seed) for name in sorted(found)}


def shipped_runs(data: str) -> dict[str, list[Evaluation]]:
    """By recipe, the evaluation of each seed on one data set. A user's model of the same name is never among them."""
    found = {
        name: [evaluation for run in runs if (evaluation := stored_evaluation(*run))]
        for name, runs in shipped_cards().items()
        if runs[0][0].data == data
    }
    return {name: evaluations for name, evaluations in found.items() if evaluations}


if __name__ == "__main__":
    for argument in sys.argv[1:]:
        ship_run(Path(argument))
