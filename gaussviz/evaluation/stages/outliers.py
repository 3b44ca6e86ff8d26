"""Telling strange images from familiar ones: by the model's own rule, and by the other detectors beside it."""

from collections.abc import Callable, Iterator
from functools import cache, partial

import torch
from torch import Tensor

from gaussviz.data.image_sets import ImageSet, title
from gaussviz.data.split import Split
from gaussviz.detectors import DETECTORS, OWN, build_detector, detectors_for
from gaussviz.detectors.base import Detector
from gaussviz.detectors.metrics import detection
from gaussviz.evaluation.context import Context
from gaussviz.evaluation.results import DetectorsResult, OutlierResult, Ranking, Share
from gaussviz.evaluation.stages.base import Task
from gaussviz.inference.features import ScoredFeatures, can_score_set
from gaussviz.models.hashing import tensors_hash

OUTLIER_RADIUS = 0.5


def _ranking(familiar: Tensor, strange: Tensor) -> Ranking:
    detected = detection(familiar, strange)
    return Ranking(auroc=detected.auroc, aupr=detected.aupr, fpr95=detected.fpr95)


def _certified(context: Context, strange: ScoredFeatures, images: Split) -> int:
    """Float64 is slow, so it is spent only on the images that have a chance."""
    prover = context.prover
    if not strange.outlier.any():
        return 0
    rough = prover.prove(strange.features.to(next(prover.head.parameters()))).outlier_radius.cpu()
    if not (hopeful := rough > OUTLIER_RADIUS / 2).any():
        return 0
    return int(torch.count_nonzero(prover.lipschitz_proof(images.part(hopeful)).outlier_radius > OUTLIER_RADIUS))


def measure_outliers(context: Context, name: str, strange: ScoredFeatures, images: Split) -> OutlierResult:
    return OutlierResult(
        title=name,
        **vars(_ranking(context.scored(context.data).score, strange.score)),
        rejected=Share.of(strange.outlier),
        confident=Share.of(strange.confidence > 0.5),
        mean_confidence=float(strange.confidence.mean()),
        certified=Share(count=_certified(context, strange, images), total=len(strange)),
    )


def _pixels(images: ImageSet | None) -> dict[str, str]:
    """A folder can hold other images under the same name."""
    return {"pixels": images.digest} if images and images.can_change else {}


def _has_features(context: Context, key: str, images: ImageSet | None) -> bool:
    """They may be stored where the pixels are missing."""
    return bool(images) or can_score_set(context.model, context.weights_hash, key)


def tasks(context: Context) -> Iterator[Task]:
    def measure(found: ImageSet | None) -> OutlierResult:
        assert found
        return measure_outliers(context, found.title, context.scored(found.key), found.images)

    for key, found in context.outlier_sets.items():
        possible = bool(found) and _has_features(context, context.data, context.test)
        name = found.title if found else title(key)
        yield Task(key, f"Outliers: {name}", partial(measure, found), possible, settings=_pixels(found))


def detector_tasks(context: Context) -> Iterator[Task]:
    names, reference = list(detectors_for(context.model)), context.model.reference
    settings = {"detectors": " ".join(names), "reference": tensors_hash(reference.tensors())[:16] if reference else ""}
    built: Callable[[str], Detector] = cache(partial(build_detector, context.model))

    @cache
    def scores(name: str, key: str) -> Tensor:
        return built(name).score_all(context.scored(key).penultimate)

    def measure(key: str, name: str) -> DetectorsResult:
        rankings = {each: _ranking(scores(each, context.data), scores(each, key)) for each in names}
        return DetectorsResult(title=name, scores=rankings)

    for key, found in context.outlier_sets.items():
        possible = _has_features(context, key, found) and _has_features(context, context.data, context.test)
        name = found.title if found else title(key)
        yield Task(key, f"Detectors: {name}", partial(measure, key, name), possible, settings=settings | _pixels(found))


def detector_title(name: str) -> str:
    return DETECTORS[name].title if name in DETECTORS else "Own score" if name == OWN else name
