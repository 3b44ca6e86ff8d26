"""Accuracy, confidence and calibration on the clean test images."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from numpy.typing import ArrayLike
from torch import Tensor

from gaussviz.evaluation.context import Context
from gaussviz.evaluation.results import AccuracyResult, ClassMatrices, Example, Share
from gaussviz.evaluation.sample import example
from gaussviz.evaluation.stages.base import Task
from gaussviz.inference.features import ScoredFeatures, centroid_agreement, logits_of
from gaussviz.maps.projections import centroid_distances

MATRIX_CLASSES = 14
_MISTAKES = 12


def calibration_error(confidence: Tensor, correct: Tensor, bins: int = 15) -> float:
    """The gap between accuracy and mean confidence in each bin of confidence, weighted by the bin's size."""
    index = (confidence * bins).long().clamp(max=bins - 1)
    return float(index.bincount(correct.double() - confidence, bins).abs().sum() / len(confidence))


def class_matrices(confusions: ArrayLike, distances: ArrayLike | None) -> ClassMatrices:
    """From the whole (c, c) matrices."""
    counts = np.asarray(confusions)
    kept = list(range(len(counts)))
    if len(kept) > MATRIX_CLASSES:
        pairs = np.argsort(-np.triu(counts + counts.T + 1, 1), axis=None, kind="stable")[: MATRIX_CLASSES**2]
        by_confusion = np.column_stack(np.unravel_index(pairs, counts.shape)).ravel().tolist()
        kept = list(dict.fromkeys(by_confusion))[:MATRIX_CLASSES]
    cells = np.ix_(kept, kept)
    apart = None if distances is None else np.asarray(distances, np.float64)[cells].round(4).tolist()
    return ClassMatrices(classes=kept, confusions=counts[cells].tolist(), centroid_distances=apart)


def _mistakes(context: Context, scored: ScoredFeatures) -> list[Example]:
    """The most confident ones."""
    wrong = ((scored.predicted != scored.labels) & ~scored.outlier).nonzero()[:, 0]
    chosen = wrong[scored.confidence[wrong].argsort(descending=True, stable=True)[:_MISTAKES]]
    return [
        example(index, context.test_set.files, image, int(scored.labels[index]), scored.log_confidences[index])
        for index, image in zip(chosen.tolist(), context.test_set.images.take(chosen).images, strict=True)
    ]


def _measure(context: Context) -> AccuracyResult:
    model, scored = context.model, context.scored(context.data)
    unlabelled = AccuracyResult(
        correct=None,
        rejected=Share.of(scored.outlier),
        confident=Share.of(scored.confidence > 0.5),
        mean_confidence=float(scored.confidence.mean()),
        calibration_error=None,
        matrices=None,
        nearest_centroid_agrees=centroid_agreement(model, scored),
    )
    if not context.labelled:
        return unlabelled
    correct, own_error = scored.predicted == scored.labels, None
    if model.islands:
        own_error = calibration_error(logits_of(model, scored).softmax(dim=1).amax(dim=1), correct)
    return unlabelled.model_copy(
        update={
            "correct": Share.of(correct),
            "correct_if_accepted": None if scored.outlier.all() else Share.of(correct[~scored.outlier]),
            "calibration_error": calibration_error(scored.confidence, correct),
            "probability_calibration_error": own_error,
            "matrices": class_matrices(scored.confusions(), centroid_distances(model.head)),
            "mistakes": _mistakes(context, scored),
        }
    )


def tasks(context: Context) -> Iterator[Task]:
    yield Task("", "Accuracy", partial(_measure, context), bool(context.test))
