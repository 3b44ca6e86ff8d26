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
from gaussviz.detectors.shore import set_shore
from gaussviz.errors import DATA, InputError, Message
from gaussviz.filesystem import changing, check_free
from gaussviz.formats import interval, left_out_as
from gaussviz.inference.card_results import held_out_results, outlier_results
from gaussviz.inference.features import (
    ScoredFeatures,
    images_of,
    score_features,
    score_image_set,
    score_images,
    score_set,
)
from gaussviz.inference.rough import settled
from gaussviz.inference.user_images import (
    apart_from_faults,
    group_sentences,
    images_for,
    independent,
    left_out_sentences,
    own_test_hashes,
    seen_by,
    unseen,
)
from gaussviz.listener import QUIET, Listener
from gaussviz.models.card import Card, EarlierShore
from gaussviz.models.classifier import Classifier
from gaussviz.models.seen import Seen, Traces
from gaussviz.models.smoothed import as_smoothed
from gaussviz.store.catalogue import load, locate
from gaussviz.store.runs import check_idle, check_unreserved
from gaussviz.store.samples import validation_set

_BY_THE_SHORE = re.compile(r"\w+_(rejected|undecided)$|certified$|test_(recall|images)\.")  # among a card's results


@dataclass(frozen=True)
class Calibration:
    model: Classifier  # with the moved shore
    kind: str  # of the images that the figures were measured on
    images: int
    rejected: int
    accepted_right: int | None  # None without true labels
    errors: str = ""  # where its errors among the accepted images fall, in a sentence
    kept: bool = False  # it kept a promise as it was
    misses: dict[str, float] | None = None  # the figures of a promise about those, which `errors` puts in words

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
        return found | (self.misses or {})

    def sentence(self) -> str:
        if self.misses:
            return self.errors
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


def top_scores(model: Classifier, images: ScoredFeatures) -> Tensor:
    """(N,): the top log-confidences under this model's shore, whichever the images were scored with."""
    return score_features(model, images.penultimate).log_confidences.amax(dim=1)


def rescored(moved: Classifier, scored: ScoredFeatures, images: ImageSet | None, listener: Listener) -> ScoredFeatures:
    """The same images under a moved shore. That changes a vote, which is therefore taken again."""
    if not moved.traits.smoothed:
        features = settled(moved, scored.penultimate, images.images) if images else scored.penultimate
        return score_features(moved, features, scored.labels)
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


def validation_images(card: Card) -> Split | None:
    return (
        sets.training_data(card.data).validation
        if card.data in sets.DATA_SETS
        else validation_set(card.data, card.shape)
    )


def _own_scores(model: Classifier, listener: Listener) -> Tensor | None:
    """The top log-confidences of the validation images that came with the model's data, if they are here."""
    if model.islands is not None:
        return -model.head.get_parameter("gamma")[0] * model.islands.held_out
    if (found := validation_images(model.card)) is None:
        return None
    listener.stage("Embedding the validation images", 0)
    return score_images(model, found).log_confidences.amax(dim=1)


def shore_images(model: Classifier, moved: Classifier, images: ImageSet, listener: Listener) -> ImageSet:
    """Not those that it was fitted to, which it finds too familiar. Its test images stay for the test, if others do.

    They are one of each group, and `moved` is told that it has seen them all.
    """
    given = unseen(model, images, for_shore=True)
    for sentence in left_out_sentences(model, given):
        listener.note(sentence.replace(" or to set its threshold", ""))
    given = replace(given, images=grouped(given.images))
    groups = given.images.groups
    tested = torch.isin(groups, groups[torch.isin(image_hashes(given.images), own_test_hashes(model))])
    if tested.any() and not tested.all():
        listener.note(left_out_as(int(tested.sum()), "is one of the model's test images"))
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


def with_temperature(model: Classifier, times: float) -> Classifier:
    """A copy whose fitted islands, if it has any, have so many `times` the temperature that they were fitted with."""
    moved, steps = _copy(model), len(model.card.earlier_hashes(model.weights_hash()))
    if moved.islands:
        first = model.card.provenance.earlier_shores[-steps].scale[-1] if steps else float(moved.islands.temperature)
        moved.islands.temperature.fill_(times * first)
    return moved


def with_results(model: Classifier, moved: Classifier, test: ScoredFeatures, record: dict[str, float]) -> Classifier:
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
        raise InputError("This model's threshold has not been moved, so there is no earlier one to go back to.")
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


def counted_for(moved: Classifier, kind: str, scored: ScoredFeatures, labelled: bool) -> Calibration:
    right = int((~scored.outlier & (scored.predicted == scored.labels)).sum())
    counted = Calibration(moved, kind, len(scored), int(scored.outlier.sum()), None)
    return (
        replace(counted, accepted_right=right, errors=_where_errors_fall(moved, scored))
        if labelled and len(moved.classes) > 1
        else counted
    )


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
    moved = with_temperature(model, 1)
    familiar = apart_from_faults(model, data, listener)[0]
    given = None if data is None else shore_images(model, moved, images_for(model, familiar, listener), listener)
    own, test = images_of(model, model.card.data), own_test_scores(model, listener)
    scored = test.take(slice(0))
    if given and model.traits.smoothed:
        top = _deciding_scores(moved, given.images, listener)
    elif given:
        top = top_scores(
            moved, scored := score_image_set(model, "", given.key, given, listener, renew=True, store=False)
        )
    elif (kept := _own_scores(model, listener)) is not None:
        top = kept
    elif len(test):
        listener.note("No validation images were kept with this model, so its test images set the threshold.")
        tested = Seen(Traces(), Traces(own_test_hashes(model)))
        top, moved.seen = top_scores(moved, scored := test), seen_by(model).joined(tested)
    else:
        raise no_held_out_images()
    if (len(top) + 1) * rejected < 1:
        few = (
            f"{len(top):,} held-out images can promise no less than {1 / (len(top) + 1):.1%}, so the "
            f"threshold lies just "
            f"beyond the strangest of them; {100 * rejected:g}% needs {math.ceil(1 / rejected) - 1:,}, by "
        )
        listener.note(Message(few, DATA, "."))
    narrowing = set_shore(moved.head, top[:, None], rejected)
    test = rescored(moved, test, own, listener)
    moved = with_results(model, moved, test, {"rejected": rejected, "shore_images": len(top)})
    if given or len(scored):
        labelled = bool(given.classes) if given else not model.card.model_labelled
        return counted_for(moved, "calibration", rescored(moved, scored, given, listener), labelled)
    if len(test):
        return counted_for(moved, "test", test, not model.card.model_labelled)
    kind = "noisy copies of calibration" if model.traits.smoothed else "calibration"
    return Calibration(moved, kind, len(top), int((top * narrowing < model.head.log_tau).sum()), None)


def own_test_scores(model: Classifier, listener: Listener) -> ScoredFeatures:
    """None of a vote, which the moved model has to take again anyway."""
    if model.traits.smoothed:
        return score_features(model, torch.zeros(0, model.penultimate_dim))
    return score_set(model, model.weights_hash(), model.card.data, listener)


def no_held_out_images() -> InputError:
    return InputError("This model's held-out images are not on this computer: give some images with ", DATA, ".")


@torch.no_grad()
def move_shore(model: Classifier, score: float, test: ScoredFeatures, listener: Listener = QUIET) -> Calibration:
    """A copy that rejects exactly the images to which `model` gives an outlier score above `score`."""
    if not 0 < score < math.inf:
        raise InputError("A threshold there would reject all images or none: choose a confidence between 0 and 1.")
    moved = _copy(model)
    moved.head.scale_islands(-model.head.log_tau / score)
    record = {"confidence": math.exp(-score)}
    record |= {"rejected": float((test.score > score).double().mean())} if len(test) else {}
    test = rescored(moved, test, images_of(model, model.card.data), listener)
    if not len(test):
        raise InputError("This model's test images are not on this computer, so nothing can say what that would do.")
    return counted_for(with_results(model, moved, test, record), "test", test, not model.card.model_labelled)


def setting_sentence(card: Card, weights_hash: str) -> str:
    """How its threshold was last set. Empty if it is still the first."""
    if not card.earlier_hashes(weights_hash):
        return ""
    move, rescaled = card.provenance.calibrated, "All confidences were rescaled, so that it lies at the usual value."
    if "confidence" in move:
        return f"The saved threshold is at what was confidence {move['confidence']:.4g}. {rescaled}"
    if "rejected" in move:
        return f"The saved threshold rejects {100 * move['rejected']:g}% of familiar images. {rescaled}"
    return "The saved threshold makes a promise."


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
