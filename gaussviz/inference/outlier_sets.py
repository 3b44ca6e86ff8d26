"""Which sets of images play the outliers for a model."""

from gaussviz.inference.features import can_score_set
from gaussviz.models.classifier import Classifier

_USUAL = {
    "mnist": {"other": "fashion"},
    "mnist5": {"other": "fashion", "unseen": "unseen-digits"},
    "fashion": {"other": "mnist"},
    "cifar10": {"other": "svhn-recropped", "near": "cifar100-test"},
    "cifar100": {"other": "svhn-recropped", "near": "cifar10"},
}


def outlier_sets(model: Classifier, weights_hash: str) -> dict[str, str]:
    """The keys of the sets that can play the outliers here, by their part. There is always an "other"."""
    usual = {
        part: key for part, key in _USUAL.get(model.card.data, {}).items() if can_score_set(model, weights_hash, key)
    }
    return {"other": "photos"} | usual | {"noise": "noise"}
