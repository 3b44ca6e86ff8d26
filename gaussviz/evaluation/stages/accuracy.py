"""Accuracy, confidence and calibration on the clean test images."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
from numpy.typing import ArrayLike
from torch import Tensor

from gaussviz.detectors.risk_control import RiskPoint, risk_curve
from gaussviz.evaluation.context import Context, example
from gaussviz.evaluation.stages.base import Estimate, Figures, Stage, Task
from gaussviz.evaluation.tables import (
    SHARES,
    Cell,
    Evaluations,
    Finding,
    Gallery,
    Table,
    having,
    optional,
    share_cell,
    share_text,
)
from gaussviz.formats import counted
from gaussviz.inference.features import STAND_IN, ScoredFeatures, centroid_agreement, logits_of
from gaussviz.inference.user_images import coverage_sentences
from gaussviz.maps.projections import centroid_distances
from gaussviz.models.card import Record
from gaussviz.paper.published import published
from gaussviz.results import Evaluation, Example, Share

MATRIX_CLASSES = 14
_MISTAKES, _RECALLED = 12, 30


class ClassMatrices(Record):
    """For all the classes or, where that would be unreadable, for those of the pairs that are confused most."""

    classes: list[int]
    confusions: list[list[int]]  # [true class][nearest class]
    centroid_distances: list[list[float]] | None

    def named(self, names: Sequence[str]) -> list[str]:
        return [names[index] for index in self.classes]


class AccuracyResult(Record):
    """On all the test images. Where they have no labels, or only the model's own, whatever needs labels is None."""

    correct: Share | None  # the most confident class is the true one, at sea or not
    rejected: Share
    confident: Share  # above 0.5
    mean_confidence: float
    calibration_error: float | None  # expected, over 15 equal bins of confidence
    probability_calibration_error: float | None = None  # the same for an adopted network's own probabilities
    correct_if_accepted: Share | None = None  # of the images that are not rejected
    chance: float | None = None  # the accuracy of the same answers, were they dealt to the images at random
    matrices: ClassMatrices | None
    nearest_centroid_agrees: int | None
    mistakes: list[Example] = []
    risk_curve: list[RiskPoint] = []  # of a model with a sea
    # For each class: the images that it rightly accepts, those that it should, and those that it does.
    class_counts: list[tuple[int, int, int]] = []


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
        example(
            context.model,
            index,
            context.test_set.files,
            image,
            int(scored.labels[index]),
            scored.log_confidences[index],
        )
        for index, image in zip(chosen.tolist(), context.test_set.images.take(chosen).images, strict=True)
    ]


def _chance(scored: ScoredFeatures) -> float | None:
    """None for images of one class, where always giving that answer is all that a model can do."""
    true, given = (
        each.bincount(minlength=scored.log_confidences.shape[1]).double() for each in (scored.labels, scored.predicted)
    )
    return float(true @ given) / len(scored) ** 2 if true.count_nonzero() > 1 else None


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
    if len(model.classes) == 1:  # it is always the nearest, which is no accuracy
        return unlabelled.model_copy(update={"class_counts": scored.class_counts()})
    correct, own_error = scored.predicted == scored.labels, None
    if model.islands:
        own_error = calibration_error(logits_of(model, scored).softmax(dim=1).amax(dim=1), correct)
    return unlabelled.model_copy(
        update={
            "correct": Share.of(correct),
            "chance": _chance(scored),
            "class_counts": scored.class_counts(),
            "risk_curve": risk_curve(scored.score.numpy(), ~correct.numpy()) if model.head.has_sea else [],
            "correct_if_accepted": None if scored.outlier.all() else Share.of(correct[~scored.outlier]),
            "calibration_error": calibration_error(scored.confidence, correct),
            "probability_calibration_error": own_error,
            "matrices": class_matrices(scored.confusions(), centroid_distances(model.head)),
            "mistakes": _mistakes(context, scored),
        }
    )


def tasks(context: Context) -> Iterator[Task]:
    yield Task("", "Accuracy", partial(_measure, context), bool(context.test))


def _notes(evaluation: Evaluation) -> list[str]:
    counts = zip(evaluation.classes, evaluation.accuracy.class_counts if evaluation.accuracy else (), strict=False)
    lacking = coverage_sentences([name for name, (_, total, _) in counts if not total])
    return [*(evaluation.images.notes if evaluation.images else lacking), *filter(None, [evaluation.promise])]


def accuracy_table(evaluations: Evaluations) -> Table:
    rows = []
    for start, name, clean in having(evaluations, "accuracy"):
        accuracy, confidence, _ = published(name, evaluations[name].data)
        rows.append(
            start
            | {
                "Accuracy": share_cell(clean.correct),
                "Paper's accuracy": optional(accuracy, ".1%"),
                "Rejected": share_cell(clean.rejected),
                "Accuracy if accepted": share_cell(clean.correct_if_accepted) if clean.rejected.count else None,
                "Mean confidence": f"{clean.mean_confidence:.3f}",
                "Paper's confidence": optional(confidence, ".2f"),
                "Calibration error": optional(clean.calibration_error, ".3f"),
                "Calibration error of the network's own softmax": optional(clean.probability_calibration_error, ".3f"),
            }
        )
    titles = " and ".join(dict.fromkeys(each.title for each in evaluations.values()))
    notes = dict.fromkeys(note for each in evaluations.values() for note in _notes(each))
    titles = " ".join([f"{titles}.", *notes]).removesuffix(".")
    if not any(each.labelled for each in evaluations.values()):
        return Table.of(
            "Confidence", f"The test images are those of {titles}. They have no true labels to check. {SHARES}", rows
        )
    note = (
        f"The test images are those of {titles}. An image counts as correct if its nearest class is right, even when "
        "it is rejected. "
        f"Calibration error is the mean gap between confidence and accuracy over 15 bins. {SHARES}"
    )
    return Table.of("Accuracy and confidence", note, rows)


def _by_recall(evaluation: Evaluation) -> list[tuple[str, Share]]:
    return sorted(evaluation.recall.items(), key=lambda item: item[1].share)


def recall_table(evaluations: Evaluations) -> Table:
    rows: dict[str, dict[str, Cell | str | None]] = {}
    for name, evaluation in evaluations.items():
        for label, share in _by_recall(evaluation)[:_RECALLED]:
            rows.setdefault(label, {"Class": label})[name if len(evaluations) > 1 else "Recall"] = share_cell(share)
    note = (
        f"The share of each class's test images that the class accepts, for up to {_RECALLED} classes from the worst."
    )
    return Table.of("Recall of each class", note, rows.values())


def _finding(evaluation: Evaluation) -> Finding | None:
    if (clean := evaluation.accuracy) is None:
        return None
    images = f"{counted(clean.rejected.total, 'test image')} of {evaluation.title}"
    left_out = "".join(f" {note}" for note in _notes(evaluation))
    if len(evaluation.classes) == 1:
        return Finding("False alarms", f"{share_text(clean.rejected)} rejected", f"That is of {images}.{left_out}")
    if clean.correct is None:
        sentence = f"That is of {images}. They have no true labels, so nothing says how often it is right.{left_out}"
        return Finding("Familiar images", f"{share_text(clean.rejected)} rejected", sentence)
    low, high = clean.correct.interval
    sentence = f"On {images}; the 95% interval is {100 * low:.1f}–{high:.1%}. It rejects {share_text(clean.rejected)}"
    if clean.rejected.count and clean.correct_if_accepted:
        sentence += f", and is right on {share_text(clean.correct_if_accepted)} of the rest"
    for name, share in _by_recall(evaluation)[:1]:
        sentence += f". Its lowest recall is for {name}: {share.count:,} of {share.total:,}"
    return Finding("Accuracy", f"{share_text(clean.correct)} right", f"{sentence}.{left_out}")


def _figures(result: AccuracyResult, evaluation: Evaluation) -> Figures:
    yield from (("accuracy", result.correct), ("accuracy_if_accepted", result.correct_if_accepted))
    yield "rejected", result.rejected
    for name, (right, *totals) in zip(evaluation.classes, result.class_counts, strict=False):
        for figure, total in zip(("recall", "precision"), totals, strict=True):
            yield f"{figure}.{name}", Share(count=right, total=total) if total else None
        others = result.rejected.total - totals[0]
        yield f"missed.{name}", Share(count=totals[1] - right, total=others) if others else None
    for key, strange in evaluation.outliers.items() if len(evaluation.classes) == 1 else ():
        passed = Share(count=strange.rejected.total - strange.rejected.count, total=strange.rejected.total)
        yield f"missed.{evaluation.classes[0]}", None if key in ("noise", STAND_IN) else passed
    if result.calibration_error is not None:
        yield "calibration_error", Estimate(result.calibration_error, result.rejected.total)


def _galleries(evaluation: Evaluation) -> Iterator[Gallery]:
    if clean := evaluation.accuracy:
        yield Gallery("Its most confident mistakes", [(each.file or "", each) for each in clean.mistakes])


STAGE = Stage(
    tasks,
    AccuracyResult,
    accuracy_table,
    further_tables=(recall_table,),
    figures=_figures,
    shares=("accuracy", "accuracy_if_accepted", "rejected", "calibration_error", "recall", "precision", "missed"),
    needs=lambda model: ("outliers",) * (len(model.classes) == 1),
    gate_needs=("chance", "class_counts"),
    question="Accuracy",
    finding=_finding,
    galleries=_galleries,
)
