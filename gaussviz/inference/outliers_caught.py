"""What a move of the threshold does to “I don't know”: the outliers that are rejected before it and after."""

from typing import NamedTuple

from gaussviz.data import builtin
from gaussviz.formats import percent
from gaussviz.inference.calibration import rescored
from gaussviz.inference.card_results import outlier_results
from gaussviz.inference.features import STAND_IN, can_score_set, images_of, score_set, usual_outlier_sets
from gaussviz.listener import QUIET
from gaussviz.models.classifier import Classifier

_ON_THE_CARD = {"noise": "noise images", STAND_IN: "unrelated photos"}


class Caught(NamedTuple):
    key: str
    title: str
    before: int
    after: int
    images: int

    def shares(self) -> dict[str, float]:
        return {"_before": self.before / self.images, "": self.after / self.images}


def outliers_caught(before: Classifier, after: Classifier) -> list[Caught]:
    """Of the model's usual outlier sets that are here, and of the noise and the photos that its card counts."""
    found, weights_hash = [], before.weights_hash()
    for key in () if before.traits.smoothed else usual_outlier_sets(before.card).values():
        if key not in _ON_THE_CARD and can_score_set(before, weights_hash, key):
            scored = score_set(before, weights_hash, key)
            counts = (
                int(each.outlier.sum()) for each in (scored, rescored(after, scored, images_of(before, key), QUIET))
            )
            title = (
                "faulty test images"
                if key == builtin.faults_key(before.card.data)
                else f"images of {builtin.title(key)}"
            )
            found.append(Caught(key, title, next(counts), next(counts), len(scored)))
    was, now = outlier_results(before), outlier_results(after)
    for key, title in _ON_THE_CARD.items():
        if total := int(now.get(f"{key}_images", 0)):
            first, second = (round(each[f"{key}_rejected"] * total) for each in (was, now))
            found.append(Caught(key, title, first, second, total))
    return found


def caught_sentence(caught: list[Caught]) -> str:
    each = (
        f"{percent(one.after, one.images)} of {one.images:,} {one.title} ({percent(one.before, one.images)} before)"
        for one in caught
    )
    return f"As outliers it rejects {', '.join(each)}." if caught else ""
