"""Which sets of images play the outliers for a model."""

from gaussviz.data.sets import DATA_SETS
from gaussviz.inference.features import can_score_set
from gaussviz.models.classifier import Classifier


def outlier_sets(model: Classifier, weights_hash: str) -> dict[str, str]:
    """The keys of the sets that can play the outliers here, by their part. There is always an "other"."""
    listed = DATA_SETS[model.card.data].outliers if model.card.data in DATA_SETS else {}
    usual = {part: key for part, key in listed.items() if can_score_set(model, weights_hash, key)}
    return {"other": "photos"} | usual | {"noise": "noise"}
