"""The user's own threshold: moving a model's shore, and saving the result."""

import copy
import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from torch import Tensor

from gaussviz.data import sets
from gaussviz.data.groups import grouped
from gaussviz.data.images import ImageSet, Split, image_hashes
from gaussviz.data.sources import DataSource
from gaussviz.detectors.risk_control import fewest_images, least_promise, promising_threshold
from gaussviz.detectors.shore import REJECTED, set_shore
from gaussviz.errors import DATA, InputError, Message, Setting
from gaussviz.filesystem import changing, check_free
from gaussviz.formats import interval, listed
from gaussviz.inference.card_results import held_out_results, outlier_results
from gaussviz.inference.features import (
    ScoredFeatures,
    images_of,
    score_features,
    score_image_set,
    score_images,
    score_set,
)
from gaussviz.inference.user_images import (
    classes_lacking,
    group_sentences,
    images_for,
    independent,
    left_out_sentences,
    own_test_hashes,
    seen_by,
    unseen,
)
from gaussviz.listener import QUIET, Listener
from gaussviz.models.backbones import is_smoothed
from gaussviz.models.card import Card, EarlierShore
from gaussviz.models.classifier import Classifier
from gaussviz.models.seen import Seen, Traces
from gaussviz.models.smoothed import as_smoothed
from gaussviz.store.catalogue import load, locate
from gaussviz.store.runs import check_idle, check_unreserved
from gaussviz.store.samples import validation_set

# Fitted islands mostly measure how strange an image is. At this many times their temperature, an image between two
# classes counts for more, and they rank mistakes about as well as the network's softmax does.
_FOR_MISTAKES = 10
_LACKS = "lacks "  # in the record of a promise, before the name of each class that had no image
_BY_THE_SHORE = re.compile(r"\w+_(rejected|undecided)$|certified$|test_(recall|images)\.")  # among a card's results
_NEVER = 1e9  # a score beyond every threshold
_NAMED = 6  # classes that a message lists


@dataclass(frozen=True)
class Calibration:
    model: Classifier  # with the moved shore
    kind: str  # of the images that the figures were measured on
    images: int
    rejected: int
    accepted_right: int | None  # None without true labels
    errors: str = ""  # where its errors among the accepted images fall, in a sentence
    kept: bool = False  # it kept a promise as it was

    def figures(self) -> dict[str, float]:
        (low, high), accepted = interval(self.rejected, self.images), self.images - self.rejected
        found = {
            "images": self.images,
            "rejected": self.rejected / self.images,
            "rejected_low": low,
            "rejected_high": high,
        }
        if self.accepted_right is not None and accepted:
            found["accepted_accuracy"] = self.accepted_right / accepted
        return found

    def sentence(self) -> str:
        found = self.figures()
        text = (
            f"It rejects {self.rejected:,} of {self.images:,} {self.kind} images: {found['rejected']:.1%}, "
            f"with a 95% interval of {found['rejected_low']:.1%} to {found['rejected_high']:.1%}."
        )
        if "accepted_accuracy" in found:
            text += f" Of those that it accepts, {found['accepted_accuracy']:.2%} are right."
        return f"{text} {self.errors}".strip()


def parse_share(text: str, what: str = "share to reject", *, zero: bool = False) -> float:
    """From 2% or 0.02."""
    try:
        share = float(text.strip().removesuffix("%")) / (100 if text.strip().endswith("%") else 1)
    except ValueError:
        share = math.nan
    if not (0 < share < 1 or (zero and share == 0)):
        raise InputError(f"The {what} must lie between 0 and 100%, written as 2% or 0.02, not '{text}'.")
    return share


def _top(model: Classifier, images: ScoredFeatures) -> Tensor:
    """(N,): the top log-confidences under this model's shore, whichever the images were scored with."""
    return score_features(model, images.penultimate).log_confidences.amax(dim=1)


def _rescored(moved: Classifier, scored: ScoredFeatures, images: ImageSet | None, listener: Listener) -> ScoredFeatures:
    """The same images under a moved shore. That changes a vote, which is therefore taken again."""
    if not moved.traits.smoothed:
        return score_features(moved, scored.penultimate, scored.labels)
    return (
        score_image_set(moved, "", "", images, listener, renew=True, store=False) if images else scored.take(slice(0))
    )


def _deciding_scores(model: Classifier, images: Split, listener: Listener) -> Tensor:
    """(N,): for each image, the log-confidence that the shore must lie below for a smoothed classifier to accept it."""
    found = []
    for number, batch in enumerate(images.batches(1)):
        listener.stage("Classifying noisy copies", number / len(images))
        found.append(as_smoothed(model).deciding_confidence(batch.images[0]))
    return torch.stack(found)


def _validation_images(card: Card) -> Split | None:
    return (
        sets.training_data(card.data).validation
        if card.data in sets.DATA_SETS
        else validation_set(card.data, card.shape)
    )


def _own_scores(model: Classifier, listener: Listener) -> Tensor | None:
    """The top log-confidences of the validation images that came with the model's data, if they are here."""
    if model.islands is not None:
        return -model.head.get_parameter("gamma")[0] * model.islands.held_out
    if (found := _validation_images(model.card)) is None:
        return None
    listener.stage("Placing the validation images", 0)
    return score_images(model, found).log_confidences.amax(dim=1)


def _shore_images(model: Classifier, moved: Classifier, data: DataSource, listener: Listener) -> ImageSet:
    """Not those that it was fitted to, which it finds too familiar. Its test images stay for the test, if others do.

    They are one of each group, and `moved` is told that it has seen them all.
    """
    given = unseen(model, images_for(model, data, listener), for_shore=True)
    for sentence in left_out_sentences(model, given):
        listener.note(sentence.replace(" or they set its shore", ""))
    given = replace(given, images=grouped(given.images))
    groups = given.images.groups
    tested = torch.isin(groups, groups[torch.isin(image_hashes(given.images), own_test_hashes(model))])
    if tested.any() and not tested.all():
        listener.note(f"{int(tested.sum()):,} images were left out, as they are the model's test images.")
        given = given.part(~tested)
    moved.seen, given = seen_by(model).with_shore(given.images), independent(given)
    for sentence in group_sentences(given):
        listener.note(sentence)
    return given


def _copy(model: Classifier) -> Classifier:
    """It has its own `_shore_weights`, and shares the rest."""
    if not model.head.has_sea:
        model.head.scale_islands(1)  # says why it cannot
    shared = {id(layer): layer for layer in model.backbone.children() if layer is not model.islands}
    return model.with_parts(head=copy.deepcopy(model.head), backbone=copy.deepcopy(model.backbone, shared))


def _shore_weights(model: Classifier) -> list[Tensor]:
    """All that calibration may change. None of it changes any image's nearest class."""
    return [getattr(model.head, model.head.shore_weight), *([model.islands.temperature] if model.islands else [])]


def _with_temperature(model: Classifier, times: float) -> Classifier:
    """A copy whose fitted islands, if it has any, have so many `times` the temperature that they were fitted with."""
    moved, steps = _copy(model), len(model.card.earlier_hashes(model.weights_hash()))
    if moved.islands:
        first = model.card.provenance.earlier_shores[-steps].scale[-1] if steps else float(moved.islands.temperature)
        moved.islands.temperature.fill_(times * first)
    return moved


def _measured(model: Classifier, moved: Classifier, test: ScoredFeatures, record: dict[str, float]) -> Classifier:
    """`moved`, with a card that is up to date and keeps the shore of `model`. `test` is as `moved` scores it."""
    card = model.card
    results = {key: value for key, value in card.results.items() if not _BY_THE_SHORE.match(key)}
    if len(test):
        measured = held_out_results(moved, "test", test)
        whole = len(test) == card.results.get("test_images")
        results |= (
            measured
            if whole
            else {"test_rejected": measured["test_rejected"]}
            | {key: value for key, value in measured.items() if key not in results and "." not in key}
        )
    earlier = EarlierShore(
        weights_hash=model.weights_hash(),
        moved_to=moved.weights_hash(),
        scale=tuple(torch.cat([weight.flatten() for weight in _shore_weights(model)]).tolist()),
        calibrated=card.provenance.calibrated,
        results=card.results,
    )
    shores = [each.model_dump(mode="json") for each in (*card.provenance.earlier_shores, earlier)]
    recipe = card.recipe | {"calibrated": record, "earlier_shores": shores}
    moved.card = card.model_copy(update={"results": results | outlier_results(moved), "recipe": recipe})
    return moved


@torch.no_grad()
def with_earlier_shore(model: Classifier) -> Classifier:
    """A copy of the model as it was before its shore was last moved, so that its stored results are its own again."""
    card = model.card
    if not card.earlier_hashes(model.weights_hash()):
        raise InputError("This model's shore has not been moved, so there is no earlier one to go back to.")
    *others, last = card.provenance.earlier_shores
    restored = _copy(model)
    weights = _shore_weights(restored)
    for weight, values in zip(weights, torch.tensor(last.scale).split([each.numel() for each in weights]), strict=True):
        weight.copy_(values.view_as(weight))
    recipe = card.recipe | {
        "calibrated": last.calibrated,
        "earlier_shores": [each.model_dump(mode="json") for each in others],
    }
    restored.card = card.model_copy(update={"results": last.results, "recipe": recipe})
    return restored


def _counted(moved: Classifier, kind: str, scored: ScoredFeatures, labelled: bool) -> Calibration:
    right = int((~scored.outlier & (scored.predicted == scored.labels)).sum())
    counted = Calibration(moved, kind, len(scored), int(scored.outlier.sum()), None)
    return replace(counted, accepted_right=right, errors=_where_errors_fall(moved, scored)) if labelled else counted


def _where_errors_fall(model: Classifier, scored: ScoredFeatures) -> str:
    """A rate over all the images can hide a rare class that is mostly misread."""
    if not (wrong := ~scored.outlier & (scored.predicted != scored.labels)).any():
        return ""
    totals = scored.labels.bincount()
    counts = scored.labels[wrong].bincount(minlength=len(totals))
    worst = int((counts / (totals + 1)).argmax())
    taken_for = scored.predicted[wrong & (scored.labels == worst)].unique()
    other = model.classes[int(taken_for)] if len(taken_for) == 1 else "another class"
    return (
        f"Its errors fall most on {model.classes[worst]}: {int(counts[worst]):,} of those {int(totals[worst]):,} "
        f"images are accepted as {other}."
    )


@torch.no_grad()
def calibrate(
    model: Classifier, rejected: float, data: DataSource | None = None, listener: Listener = QUIET
) -> Calibration:
    """A copy whose shore leaves this share of familiar images at sea, going by `data` or its validation images."""
    moved = _with_temperature(model, 1)
    given = None if data is None else _shore_images(model, moved, data, listener)
    own, test = images_of(model, model.card.data), _test_scores(model, listener)
    scored = test.take(slice(0))
    if given and model.traits.smoothed:
        top = _deciding_scores(moved, given.images, listener)
    elif given:
        top = _top(moved, scored := score_image_set(model, "", given.key, given, listener, renew=True, store=False))
    elif (kept := _own_scores(model, listener)) is not None:
        top = kept
    elif len(test):
        listener.note("No validation images were kept with this model, so its test images set the shore.")
        tested = Seen(Traces(), Traces(own_test_hashes(model)))
        top, moved.seen = _top(moved, scored := test), seen_by(model).joined(tested)
    else:
        raise _no_held_out_images()
    if (len(top) + 1) * rejected < 1:
        few = (
            f"{len(top):,} held-out images can promise no less than {1 / (len(top) + 1):.1%}, so the shore lies just "
            f"beyond the strangest of them; {100 * rejected:g}% needs {math.ceil(1 / rejected) - 1:,}, by "
        )
        listener.note(Message(few, DATA, "."))
    narrowing = set_shore(moved.head, top[:, None], rejected)
    test = _rescored(moved, test, own, listener)
    moved = _measured(model, moved, test, {"rejected": rejected, "shore_images": len(top)})
    if given or len(scored):
        labelled = bool(given.classes) if given else not model.card.model_labelled
        return _counted(moved, "calibration", _rescored(moved, scored, given, listener), labelled)
    if len(test):
        return _counted(moved, "test", test, not model.card.model_labelled)
    kind = "noisy copies of calibration" if model.traits.smoothed else "calibration"
    return Calibration(moved, kind, len(top), int((top * narrowing < model.head.log_tau).sum()), None)


def _test_scores(model: Classifier, listener: Listener) -> ScoredFeatures:
    """None of a vote, which the moved model has to take again anyway."""
    if model.traits.smoothed:
        return score_features(model, torch.zeros(0, model.penultimate_dim))
    return score_set(model, model.weights_hash(), model.card.data, listener)


def _no_held_out_images() -> InputError:
    return InputError("This model's held-out images are not on this computer: give some images with ", DATA, ".")


def _labelled_for_shore(model: Classifier, moved: Classifier, data: DataSource | None, listener: Listener) -> ImageSet:
    card = model.card
    if data is not None:
        given = _shore_images(model, moved, data, listener)
    elif own := _validation_images(card):
        given = ImageSet("", "the validation images", () if card.model_labelled else card.classes, own)
    else:
        raise _no_held_out_images()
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
        f"Nothing was changed: {count:,} held-out images with {int(wrong.sum()):,} mistakes cannot promise "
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
    if model.traits.smoothed:
        cause = "Each noisy copy is tested against the threshold, so a hardened model cannot promise an error rate"
        raise InputError(cause, ": use ", Setting("reject"), ".")
    moved = _with_temperature(model, _FOR_MISTAKES)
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
    moved = _measured(model, moved, _rescored(moved, test, None, listener), record)
    return replace(_counted(moved, "calibration", _rescored(moved, scored, given, listener), True), kept=kept)


def _tightening_scores(model: Classifier, moved: Classifier, scored: ScoredFeatures) -> Tensor:
    """(N,), whose thresholds are the choices: any shore of `moved` up to its present one, and last `model` as it is."""
    scores, shore = -_top(moved, scored), -model.head.log_tau
    return scores.where(scores <= shore, 2 * shore).masked_fill(scored.outlier, _NEVER)


def _promised(card: Card) -> dict[str, float] | None:
    return next((move for move in reversed(card.provenance.moves) if "error" in move), None)


def promise(card: Card, weights_hash: str) -> str:
    """What to say beside a model's verdicts about its error rate. Empty if none was ever promised."""
    if (last := _promised(card)) is None:
        if (error := card.provenance.lapsed_error) is None:
            return ""
        again = "" if is_smoothed(card) else ": `gaussviz calibrate --error` makes a new one"
        return f"Its original's promise of at most {100 * error:g}% errors does not cover it, and has lapsed{again}."
    rate = f"{100 * last['error']:g}%"
    if "error" not in card.provenance.calibrated or not card.earlier_hashes(weights_hash):
        return f"Its promise of at most {rate} errors has lapsed, as its shore or its weights have changed since."
    lacking = [key.removeprefix(_LACKS) for key in last if key.startswith(_LACKS)]
    return (
        f"With 95% confidence, at most {rate} of the images that it accepts are wrong, among images like the "
        f"{last['shore_images']:,.0f} that set its shore. That says nothing of new classes"
        + (f", or of {listed(lacking, _NAMED)}, of which there were none." if lacking else ".")
    )


def inherited_settings(card: Card) -> dict[str, float]:
    """For the recipe of a model that is made from this one: the share to reject, and any promise that it loses."""
    made, shares = card.provenance, [move["rejected"] for move in card.provenance.moves if "rejected" in move]
    if made.calibrated.keys() == {"confidence"} and "test_rejected" in card.results:  # before shares were recorded
        shares.append(card.results["test_rejected"])
    rejected = next(share for share in (*reversed(shares), made.rejected, REJECTED) if share is not None)
    error = made.calibrated.get("error", None if _promised(card) else made.lapsed_error)
    return {"rejected": rejected} | ({"lapsed_error": error} if error else {})


@torch.no_grad()
def move_shore(model: Classifier, score: float, test: ScoredFeatures) -> Calibration:
    """A copy that rejects exactly the images to which `model` gives an outlier score above `score`."""
    if not 0 < score < math.inf:
        raise InputError("A shore there would reject all images or none: choose a confidence between 0 and 1.")
    moved = _copy(model)
    moved.head.scale_islands(-model.head.log_tau / score)
    record = {"confidence": math.exp(-score)}
    record |= {"rejected": float((test.score > score).double().mean())} if len(test) else {}
    test = _rescored(moved, test, images_of(model, model.card.data), QUIET)
    if not len(test):
        raise InputError("This model's test images are not on this computer, so nothing can say what that would do.")
    return _counted(_measured(model, moved, test, record), "test", test, not model.card.model_labelled)


@contextmanager
def opened_to_change(
    name: str, path: Path, force: bool, device: str | torch.device | None = None
) -> Iterator[Classifier]:
    """The model as it is now. Until this ends, nothing else can change `path`, where the caller saves its copy."""
    with changing(path):
        check_unreserved(path)
        if path == locate(name):
            check_idle("evaluate", path)  # what it is measuring would be thrown away
        else:
            check_free(path, force)
        yield load(name, device)
