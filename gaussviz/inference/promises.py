"""Thresholds that promise a rate of errors or of misses. A promise only ever tightens the threshold."""

import math
from dataclasses import replace

import torch
from torch import Tensor

from gaussviz.data.builtin import faults_key
from gaussviz.data.images import NO_CLASS, ImageSet, image_hashes, joined
from gaussviz.data.sources import DataSource, open_source
from gaussviz.detectors.risk_control import (
    allowed_misses,
    fewest_images,
    least_promise,
    promising_threshold,
    upper_bound,
)
from gaussviz.detectors.shore import REJECTED
from gaussviz.errors import DATA, InputError, Setting, check_choice
from gaussviz.formats import counted, interval, listed
from gaussviz.inference.calibration import (
    Calibration,
    counted_for,
    no_held_out_images,
    rescored,
    shore_images,
    top_scores,
    validation_images,
    with_results,
    with_temperature,
)
from gaussviz.inference.features import ScoredFeatures, images_of, score_features, score_image_set, score_set
from gaussviz.inference.user_images import classes_lacking, images_for, own_test_hashes, seen_by, with_any_classes
from gaussviz.listener import QUIET, Listener
from gaussviz.models.backbones import is_smoothed
from gaussviz.models.card import Card
from gaussviz.models.classifier import Classifier

# Fitted islands mostly measure how strange an image is. With this much leak into the other classes, an image
# between two counts for more, and they rank mistakes about as well as the network's softmax does.
_LEAK = 0.4
_LACKS = "lacks "  # in the record of a promise, before the name of each class that had no image
_NORMAL = "normal "  # likewise, before the name of the class that a promise about misses is of
_RATES = {"error": "errors", "miss": "misses"}  # that can be promised
_NEVER = 1e9  # a score beyond every threshold
_SPARE = 1e-3  # of a score, by which the threshold stays short of the first image that must not pass
_NAMED = 6  # classes that a message lists


def for_mistakes(model: Classifier) -> Classifier:
    """A copy whose outlier score ranks mistakes."""
    return with_temperature(model, _LEAK / model.islands.leak if model.islands else 1)


def _refuse_votes(model: Classifier) -> None:
    if model.traits.smoothed:
        cause = "Each noisy copy is tested against the threshold, so a hardened model cannot make that promise"
        raise InputError(cause, ": use ", Setting("reject"), ".")


def _labelled_for_shore(model: Classifier, moved: Classifier, data: DataSource | None, listener: Listener) -> ImageSet:
    card = model.card
    if data is not None:
        given = shore_images(model, moved, images_for(model, data, listener), listener)
    elif own := validation_images(card):
        given = ImageSet("", "the validation images", () if card.model_labelled else card.classes, own)
    else:
        raise no_held_out_images()
    if not given.classes:
        raise InputError("An error rate needs images with true labels: give a folder for each class with ", DATA, ".")
    if data is None and card.provenance.added_classes and (lacking := classes_lacking(model, given.images)):
        cause = f"Nothing was changed: the validation images hold no {listed(lacking, _NAMED)}"
        raise InputError(cause, ", so give some of every class with ", DATA, ".")
    return given


def _no_promise(scores: Tensor, wrong: Tensor, error: float, guide: Tensor) -> InputError:
    count, least = len(scores), least_promise(scores, wrong, guide, error)
    needed = f"at least {fewest_images(error):,}, and more for each mistake among them"
    if count >= fewest_images(error):
        needed = "more images, or a better model"
    now = f"they could promise {100 * least:g}% now" if least else "they can promise nothing"
    return InputError(
        f"Nothing was changed: {counted(count, 'held-out image')} with {int(wrong.sum()):,} mistakes cannot promise "
        f"{100 * error:g}%, which needs {needed}; {now}."
    )


@torch.no_grad()
def calibrate_error(
    model: Classifier, error: float, data: DataSource | None = None, listener: Listener = QUIET
) -> Calibration:
    """A copy that accepts as many images as it can while, with 95% confidence, at most `error` of those are wrong.

    That holds for images like those of `data`, by default its validation images, and says nothing of new classes.
    It never accepts an image that the model rejects, so that no promise switches off its "I don't know".
    """
    _refuse_votes(model)
    if len(model.classes) == 1:
        raise InputError("A model of one class errs only by missing a fault: use ", Setting("miss"), ".")
    moved = for_mistakes(model)
    given = _labelled_for_shore(model, moved, data, listener)
    scored = score_image_set(model, "", given.key, given, listener, renew=True, store=False)
    test = score_set(model, model.weights_hash(), model.card.data, listener)
    if len(test) and not torch.isin(image_hashes(given.images), own_test_hashes(model)).any():
        guide = _tightening_scores(model, moved, test)
    elif model.reference:
        guide = _tightening_scores(model, moved, score_features(model, model.reference.features.float()))
    else:
        guide = -model.head.log_tau * torch.linspace(0, 1, 100)
    scores, wrong = _tightening_scores(model, moved, scored), scored.predicted != scored.labels
    if (threshold := promising_threshold(scores, wrong, error, guide)) is None:
        raise _no_promise(scores, wrong, error, guide)
    if kept := bool((scores <= threshold).sum() == (~scored.outlier).sum()):
        moved = moved.with_parts(head=model.head, backbone=model.backbone)
    else:
        moved.head.scale_islands(max(1, -model.head.log_tau / threshold))
    record = {"error": error, "shore_images": len(scores)}
    record |= {_LACKS + name: 1 for name in classes_lacking(model, given.images)}
    moved = with_results(model, moved, rescored(moved, test, images_of(model, model.card.data), listener), record)
    return replace(counted_for(moved, "calibration", rescored(moved, scored, given, listener), True), kept=kept)


def _tightening_scores(model: Classifier, moved: Classifier, scored: ScoredFeatures) -> Tensor:
    """(N,), whose thresholds are the choices: any shore of `moved` up to its present one, and last `model` as it is."""
    scores, shore = -top_scores(moved, scored), -model.head.log_tau
    return scores.where(scores <= shore, 2 * shore).masked_fill(scored.outlier, _NEVER)


def _images_for_misses(model: Classifier, moved: Classifier, data: DataSource | None, listener: Listener) -> ImageSet:
    """Labelled with the model's classes, and with NO_CLASS for any other kind."""
    if data is not None:
        found, outputs = with_any_classes(model, open_source(data, listener), "the given images", listener)
        found = replace(found, classes=model.classes, images=replace(found.images, labels=outputs[found.images.labels]))
        return shore_images(model, moved, found, listener)
    if (own := validation_images(model.card)) is None or model.card.model_labelled:
        raise no_held_out_images()
    if faults := images_of(model, faults_key(model.card.data)):
        moved.seen = seen_by(model).with_shore(faults.images)
        own = joined(own, replace(faults.images, labels=torch.full_like(faults.images.labels, NO_CLASS)))
    return ImageSet("", "the validation images", model.classes, own)


def _too_few_faults(count: int, name: str, miss: float) -> InputError:
    now = f", and could promise {math.ceil(100 * float(upper_bound(0, count)))}%" if count > 3 else ""
    return InputError(
        f"Nothing was changed: a promise of {100 * miss:g}% needs "
        f"{counted(fewest_images(miss), 'independent held-out image')} "
        f"that are not {name}. These have {count:,}{now}: give more with ",
        DATA,
        ".",
    )


def scores_as(scored: ScoredFeatures, normal: int) -> Tensor:
    """(N,): the outlier scores, but infinite for the images that no threshold would let pass as the `normal` class."""
    return scored.score.masked_fill(scored.predicted != normal, math.inf)


@torch.no_grad()
def calibrate_miss(
    model: Classifier, miss: float, normal: str | None, data: DataSource | None = None, listener: Listener = QUIET
) -> Calibration:
    """A copy that, with 95% confidence, accepts at most `miss` of all other images as the `normal` class.

    That holds for others like those of `data`, which may be of kinds that the model lacks.
    """
    _refuse_votes(model)
    if normal is None and len(model.classes) > 1:
        raise InputError("Name the class that faulty images must not pass for, with ", Setting("normal"), ".")
    name = check_choice("class", model.classes[0] if normal is None else normal, model.classes)
    moved, index = for_mistakes(model), model.classes.index(name)
    given = _images_for_misses(model, moved, data, listener)
    scored = score_features(model, model.trunk.embed_all(given.images), given.images.labels)
    others = scored.take(scored.labels != index)
    if (allowed := allowed_misses(len(others), miss)) < 0:
        raise _too_few_faults(len(others), name, miss)
    scores = _tightening_scores(model, moved, others).masked_fill(others.predicted != index, _NEVER)
    if kept := bool((limit := float(scores.sort().values[allowed])) >= _NEVER):
        moved = moved.with_parts(head=model.head, backbone=model.backbone)
    else:
        moved.head.scale_islands(max(1, -model.head.log_tau / max(limit * (1 - _SPARE), 1e-9)))
    test = score_set(model, model.weights_hash(), model.card.data, listener)
    tested = rescored(moved, test, images_of(model, model.card.data), listener)
    moved = with_results(model, moved, tested, {"miss": miss, "shore_images": len(others), _NORMAL + name: 1})
    after = score_features(moved, scored.penultimate, scored.labels)
    passed, own = ~after.outlier & (after.predicted == index), after.labels == index
    is_test = (test.labels == index).sum() > own.sum()  # the cost is counted where there are more
    now, before, kind = (tested, test, "test") if is_test else (after, scored, "calibration")
    alarms, earlier = ((each.outlier | (each.predicted != index))[each.labels == index] for each in (now, before))
    figures = {"missed": float(passed[~own].double().mean())}
    words = (
        f"It misses {int(passed[~own].sum()):,} of {counted(len(others))} that are not {name}, by accepting them "
        f"as {name}."
    )
    if len(alarms):
        figures["false_alarms"], (low, high) = float(alarms.double().mean()), interval(int(alarms.sum()), len(alarms))
        words += (
            f" It raises a false alarm on {int(alarms.sum()):,} of {len(alarms):,} {kind} images of {name} "
            f"({int(earlier.sum()):,} before), with a 95% interval of {low:.1%} to {high:.1%}."
        )
    return Calibration(moved, "calibration", len(after), int(after.outlier.sum()), None, words, kept, figures)


def _promised(card: Card) -> dict[str, float] | None:
    return next((move for move in reversed(card.provenance.moves) if move.keys() & _RATES), None)


def _named(move: dict[str, float], prefix: str) -> list[str]:
    return [key.removeprefix(prefix) for key in move if key.startswith(prefix)]


def promise(card: Card, weights_hash: str) -> str:
    """What to say beside a model's verdicts about its errors or misses. Empty if nothing was ever promised."""
    if (last := _promised(card)) is None:
        made = card.provenance
        if (rate := made.lapsed_error or made.lapsed_miss) is None:
            return ""
        kind = "error" if made.lapsed_error else "miss"
        again = "" if is_smoothed(card) else f": `gaussviz calibrate --{kind}` makes a new one"
        return f"Its original's promise of at most {100 * rate:g}% {_RATES[kind]} has lapsed{again}."
    (kind,) = last.keys() & _RATES
    share = f"{100 * last[kind]:g}%"
    if kind not in card.provenance.calibrated or not card.earlier_hashes(weights_hash):
        return f"Its promise of at most {share} {_RATES[kind]} has lapsed, as its threshold or weights have changed."
    among = f"among images like the {last['shore_images']:,.0f} that it was calibrated on"
    if kind == "miss":
        normal = _named(last, _NORMAL)[0]
        return (
            f"With 95% confidence, it misses at most {share} of the images that are not {normal}, "
            f"{among}. That says nothing of new kinds of fault."
        )
    lacking = _named(last, _LACKS)
    return (
        f"With 95% confidence, at most {share} of the images that it accepts are wrong, {among}. That says nothing of "
        "new classes" + (f", or of {listed(lacking, _NAMED)}, of which there were none." if lacking else ".")
    )


def inherited_settings(card: Card) -> dict[str, float]:
    """For the recipe of a model that is made from this one: the share to reject, and any promise that it loses."""
    made, shares = card.provenance, [move["rejected"] for move in card.provenance.moves if "rejected" in move]
    if made.calibrated.keys() == {"confidence"} and "test_rejected" in card.results:  # before shares were recorded
        shares.append(card.results["test_rejected"])
    rejected = next(share for share in (*reversed(shares), made.rejected, REJECTED) if share is not None)
    rates = {
        kind: made.calibrated.get(kind, None if _promised(card) else getattr(made, f"lapsed_{kind}")) for kind in _RATES
    }
    return {"rejected": rejected} | {f"lapsed_{kind}": rate for kind, rate in rates.items() if rate}
