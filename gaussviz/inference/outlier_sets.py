"""Which sets of images play the outliers for a model."""

from gaussviz.data.sets import DATA_SETS
from gaussviz.inference.features import can_score_set
from gaussviz.models.card import Card
from gaussviz.models.classifier import Classifier

STAND_IN = "photos"  # plays the "other" set where there is no better one


def usual_outlier_sets(card: Card) -> dict[str, str]:
    """Their keys by their part, whether or not they are on this computer."""
    listed = DATA_SETS[card.data].outliers if card.data in DATA_SETS else {}
    return {"other": STAND_IN} | listed | {"noise": "noise"}


def outlier_sets(model: Classifier, weights_hash: str) -> dict[str, str]:
    """The keys of the sets that can play the outliers here, by their part. There is always an "other"."""
    usual = usual_outlier_sets(model.card).items()
    here = {part: key for part, key in usual if key in (STAND_IN, "noise") or can_score_set(model, weights_hash, key)}
    return {"other": STAND_IN} | here
