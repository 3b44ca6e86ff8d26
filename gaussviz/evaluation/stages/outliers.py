"""Telling strange images from familiar ones: by the model's own rule, and by the other detectors beside it."""

from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor

from gaussviz.data.builtin import FOLDERS, title
from gaussviz.data.images import NO_CLASS, ImageSet, Split
from gaussviz.detectors import DETECTORS, OWN, build_detector, detectors_for
from gaussviz.detectors.base import Detector
from gaussviz.detectors.logits import has_rescaled_logits
from gaussviz.detectors.metrics import detection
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
    share_cell,
    share_text,
)
from gaussviz.inference.features import STAND_IN, ScoredFeatures, can_score_set, scores_by
from gaussviz.models.backbones import is_smoothed
from gaussviz.models.card import Card, Record
from gaussviz.models.hashing import tensors_hash
from gaussviz.results import Evaluation, Example, Share

OUTLIER_RADIUS = 0.5
_MISSED = 12


class Ranking(Record):
    """How well a score ranks strange images above familiar ones."""

    auroc: float
    aupr: float
    fpr95: float


class OutlierResult(Ranking):
    title: str
    rejected: Share
    confident: Share  # above 0.5
    mean_confidence: float
    certified: Share  # proven to stay outliers at L2 0.5
    missed: list[Example] = []  # by a model of one class: those that it accepts most surely


class DetectorsResult(Record):
    title: str  # of the strange images
    scores: dict[str, Ranking]  # by detector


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


def measure_outliers(
    context: Context, name: str, strange: ScoredFeatures, images: Split, files: tuple[str, ...] = ()
) -> OutlierResult:
    return OutlierResult(
        title=name,
        **vars(_ranking(context.scored(context.data).score, strange.score)),
        rejected=Share.of(strange.outlier),
        confident=Share.of(strange.confidence > 0.5),
        mean_confidence=float(strange.confidence.mean()),
        certified=Share(count=_certified(context, strange, images), total=len(strange)),
        missed=[
            example(
                context.model,
                row,
                files,
                images.take(slice(row, row + 1)).images[0],
                NO_CLASS,
                strange.log_confidences[row],
            )
            for row in strange.score.argsort()[: _MISSED * (len(context.model.classes) == 1)].tolist()
            if not strange.outlier[row]
        ],
    )


def _pixels(images: ImageSet | None) -> dict[str, str]:
    """A folder can hold other images under the same name."""
    return {"pixels": images.digest} if images and images.key in FOLDERS else {}


def _has_features(context: Context, key: str, images: ImageSet | None) -> bool:
    """They may be stored where the pixels are missing."""
    return bool(images) or can_score_set(context.model, context.weights_hash, key)


def tasks(context: Context) -> Iterator[Task]:
    def measure(found: ImageSet | None) -> OutlierResult:
        assert found
        return measure_outliers(context, found.title, context.scored(found.key), found.images, found.files)

    for key, found in context.outlier_sets.items():
        possible = bool(found) and _has_features(context, context.data, context.test)
        name = found.title if found else title(key)
        yield Task(key, f"Outliers: {name}", partial(measure, found), possible, settings=_pixels(found))


def detector_tasks(context: Context) -> Iterator[Task]:
    names, reference = list(detectors_for(context.model)), context.model.reference
    settings = {"detectors": " ".join(names), "reference": tensors_hash(reference.tensors())[:16] if reference else ""}
    settings |= {"logits": "as trained"} if has_rescaled_logits(context.model.card) else {}
    built: Callable[[str], Detector] = cache(partial(build_detector, context.model))

    @cache
    def scores(name: str, key: str) -> Tensor:
        return scores_by(built(name), context.scored(key))

    def measure(key: str, name: str) -> DetectorsResult:
        rankings = {each: _ranking(scores(each, context.data), scores(each, key)) for each in names}
        return DetectorsResult(title=name, scores=rankings)

    for key, found in context.outlier_sets.items():
        possible = _has_features(context, key, found) and _has_features(context, context.data, context.test)
        name = found.title if found else title(key)
        yield Task(key, f"Detectors: {name}", partial(measure, key, name), possible, settings=settings | _pixels(found))


def detector_title(name: str) -> str:
    return DETECTORS[name].title if name in DETECTORS else "Own score" if name == OWN else name


DETECTION_CONVENTION = (
    "Strange images are the positive class. AUPR is average precision. "
    "FPR at 95% is the share of familiar images flagged when 95% of the strange ones are caught."
)


def _real(results: dict[str, Any]) -> dict[str, Any]:
    """Without the crops of the five sample photos."""
    return {key: result for key, result in results.items() if key != STAND_IN}


def outlier_table(evaluations: Evaluations) -> Table:
    rows = []
    for start, name, results in having(evaluations, "outliers"):
        paper = evaluations[name].paper
        rows += [
            start
            | {
                "Strange images": strange.title,
                "AUROC": f"{strange.auroc:.4f}",
                "AUPR": f"{strange.aupr:.4f}",
                "FPR at 95%": f"{strange.fpr95:.1%}",
                "Mean confidence": f"{strange.mean_confidence:.2f}",
                "Rejected": share_cell(strange.rejected),
                f"Certified outliers at L2 {OUTLIER_RADIUS}": (
                    share_cell(strange.certified, proven=True) if strange.certified.count else None
                ),
            }
            for strange in (*_real(results).values(), *([paper.attacked_outliers] if paper else []))
        ]
        if crops := results.get(STAND_IN):  # as earlier releases measured them
            rows.append(start | {"Strange images": title(STAND_IN), "Rejected": share_text(crops.rejected)})
    return Table.of("Telling strange images from familiar ones", f"{DETECTION_CONVENTION} {SHARES}", rows)


def detector_table(evaluations: Evaluations) -> Table:
    rows = []
    for start, _, results in having(evaluations, "detectors"):
        for result in _real(results).values():
            aurocs = {detector_title(name): round(ranking.auroc, 4) for name, ranking in result.scores.items()}
            cells = {
                title: Cell(f"{auroc:.4f}", strong=auroc == max(aurocs.values())) for title, auroc in aurocs.items()
            }
            rows.append(start | {"Strange images": result.title} | cells)
    note = (
        "AUROC on the same features, where 1 is perfect and 0.5 is chance. Only the model's own score rejects images."
    )
    return Table.of("The model's own outlier score beside other detectors", note, rows)


def _finding(evaluation: Evaluation) -> Finding | None:
    if not (results := list(_real(evaluation.outliers).values())):
        return None
    each = "; ".join(f"{one.title}: {share_text(one.rejected)} rejected, AUROC {one.auroc:.3f}" for one in results)
    least = min((one.rejected for one in results), key=lambda share: share.share)
    if unseen := evaluation.unseen_class:
        each += f"; a class that it has not learnt: {share_text(unseen.rejected)} rejected"
        least = min(least, unseen.rejected, key=lambda share: share.share)
    elif list(_real(evaluation.outliers)) == ["noise"]:
        sentence = f"{each}. That is the easiest test: `gaussviz evaluate --outliers` takes real strange images."
        return Finding("Strange images", "only noise", sentence)
    start = "That is for the hardest set. " if len(results) > 1 or unseen else ""
    return Finding("Strange images", f"{share_text(least)} rejected", f"{start}{each}.")


def _changes_with_the_shore(card: Card) -> bool:
    """A vote does. Fitted islands change their score only to promise an error rate."""
    return (
        is_smoothed(card)
        or not card.architecture.islands
        or any({"error", "miss"} & move.keys() for move in card.provenance.moves)
    )


def _figures(results: dict[str, OutlierResult], evaluation: Evaluation) -> Figures:
    """Without a set's key, every set must meet it. Noise alone is too easy to stand for strange images."""
    sets = _real(results)
    for key, result in sets.items():
        count = min(result.rejected.total, evaluation.accuracy.rejected.total)
        for ending in (f".{key}", "") if sets.keys() != {"noise"} else (f".{key}",):
            yield from (
                (f"auroc{ending}", Estimate(result.auroc, count)),
                (f"outliers_rejected{ending}", result.rejected),
            )


STAGE = Stage(
    tasks,
    OutlierResult,
    outlier_table,
    in_parts=True,
    figures=_figures,
    shares=("auroc", "outliers_rejected"),
    question="Strange images",
    finding=_finding,
    galleries=lambda evaluation: (
        Gallery(f"{each.title} that it accepts", [("", one) for one in each.missed])
        for each in evaluation.outliers.values()
    ),
)
DETECTORS_STAGE = Stage(
    detector_tasks,
    DetectorsResult,
    detector_table,
    in_parts=True,
    needs_shore=_changes_with_the_shore,
    is_outdated=lambda card, entry: has_rescaled_logits(card) and "logits" not in entry.settings,
)
