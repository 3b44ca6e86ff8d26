"""Evaluations as releases 0.1 and 0.2 stored them: one file, keyed on the weights alone.

Its worst cases and certificates came from a weaker search and a weaker proof, and are not used.
"""

import json
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from gaussviz.data.builtin import title
from gaussviz.data.sets import DATA_SETS
from gaussviz.evaluation.stages.accuracy import class_matrices
from gaussviz.models.card import Card
from gaussviz.paper.protocol import PAPER_ATTACKS
from gaussviz.store import derived
from gaussviz.store.results import Basis, Entry

Fields = dict[str, Any]


def _share(count: int, total: int) -> Fields:
    return {"count": count, "total": total}


def _accuracy(old: Fields, labelled: bool) -> Fields:
    matrices = class_matrices(old["confusions"], old["centroid_distances"]).model_dump()
    by_labels = {"correct": _share(old["correct"], old["count"]), "matrices": matrices}
    by_labels["calibration_error"] = old["calibration_error"]
    return (
        {name: _share(old[name], old["count"]) for name in ("rejected", "confident")}
        | {name: old[name] for name in ("mean_confidence", "nearest_centroid_agrees")}
        | (by_labels if labelled else dict.fromkeys(by_labels))
    )


def _outliers(old: Fields) -> Fields:
    shares = {name: _share(old[name], old["count"]) for name in ("rejected", "confident", "certified")}
    return {name: old[name] for name in ("title", "auroc", "aupr", "fpr95", "mean_confidence")} | shares


def _attack(old: Fields, name: str, norm: str | None) -> Fields:
    kept = {field: old[field] for field in ("eps", "mean_confidence", "confident")}
    return kept | {"title": name, "norm": norm, "outcomes": ["hrfw".index(letter) for letter in old["ends"]]}


def _pieces(old: Fields, card: Card) -> Iterator[tuple[str, str, int, Fields]]:
    """Each with its stage, its part and its size."""
    total, count = old["clean"]["count"], len(old["protocol"]["fgsm"]["ends"])
    yield "accuracy", "", total, _accuracy(old["clean"], not card.model_labelled)
    usual = DATA_SETS[card.data].outliers.values() if card.data in DATA_SETS else ()
    keys = {title(key): key for key in (*usual, "noise")} | {"Sample photos": "photos"}
    for result in old["strangers"].values():
        if result["title"] in keys:
            yield "outliers", keys[result["title"]], total, _outliers(result)
    protocol = {name: _attack(old["protocol"][name], each.title, each.norm) for name, each in PAPER_ATTACKS.items()}
    attacked = _outliers(old["strangers"]["disguised"])
    yield "paper", "", count, {"protocol": protocol, "attacked_outliers": attacked, "gallery": old["gallery"]}


@lru_cache(32)
def _migrated(content: bytes, card_json: str) -> list[tuple[str, Entry]]:
    card = Card.model_validate_json(card_json)
    try:
        old = json.loads(content)
        if (old["data"], tuple(old["classes"])) != (card.data, card.classes):
            return []  # the same weights, under other class names or with other images
        basis = Basis.of(card, card.data)
        return [
            (stage, Entry(basis=basis, version=1, part=part, size=size, thorough=True, result=result))
            for stage, part, size, result in _pieces(old, card)
        ]
    except (ValueError, KeyError, TypeError):
        return []


def migrated_entries(card: Card, weights_hash: str, stage: str) -> list[Entry]:
    """The old file is only read, so it goes on serving the release that wrote it."""
    content = derived.read(weights_hash, "evaluation.json")
    found = _migrated(content, card.model_dump_json()) if content else []
    return [entry for own, entry in found if own == stage]
