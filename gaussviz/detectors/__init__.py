"""Outlier scores behind one interface, their metrics, and setting the shore.

A new score is a `Detector` and its entry in `DETECTORS`.
"""

from torch import Tensor, nn

from gaussviz.detectors.base import Detector
from gaussviz.detectors.confidence import Density, TopConfidence
from gaussviz.detectors.knn import Knn
from gaussviz.detectors.logits import Energy, Entropy, MaxLogit, MaxSoftmax
from gaussviz.detectors.mahalanobis import Mahalanobis
from gaussviz.errors import InputError, check_choice
from gaussviz.models.classifier import Classifier
from gaussviz.models.module_wrapper import as_classifier

OWN = "own"  # the name of a model's own score
DETECTORS: dict[str, type[Detector]] = {
    "max-softmax": MaxSoftmax,
    "max-logit": MaxLogit,
    "energy": Energy,
    "knn": Knn,
    "mahalanobis": Mahalanobis,
}
_OWN_BY_HEAD: dict[str, type[Detector]] = {"softmax": Entropy, "ddu": Density}  # for heads without a sea


def detectors_for(model: Classifier) -> dict[str, type[Detector]]:
    """The model's own score, and every other one that it has the training features for."""
    own = TopConfidence if model.head.has_sea else _OWN_BY_HEAD[model.card.architecture.head]
    usable = {name: kind for name, kind in DETECTORS.items() if model.reference or not kind.needs_fitting}
    usable = {name: kind for name, kind in usable.items() if len(model.classes) > 1 or not kind.needs_rivals}
    return {OWN: own} | usable


def build_detector(model: Classifier, name: str | None = None) -> Detector:
    """Fitted and ready. By default the model's own."""
    name = check_choice("detector", name or OWN, [OWN, *DETECTORS])
    if (kind := detectors_for(model).get(name)) is None:
        raise InputError(
            f"The detector {name} needs several classes, or training features that this model does not keep."
        )
    detector = kind(model)
    if model.reference and kind.needs_fitting:
        features, labels, _ = model.reference
        detector.fit(model.embedding(features).to(model.normalise.mean), labels.to(model.device))
    return detector


def outlier_score(model: nn.Module, images: Tensor, detector: str | None = None) -> Tensor:
    """(N,), higher is stranger.

    detector: max-softmax, max-logit, energy, knn or mahalanobis. By default the model's own score, which is
        −log top confidence (Gauss, DUQ, adopted), entropy (softmax) or −log density (DDU).
    """
    classifier = as_classifier(model, images)
    return build_detector(classifier, detector).score_all(classifier.trunk.embed_all(images)).to(images.device)
