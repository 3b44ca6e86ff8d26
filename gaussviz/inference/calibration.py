"""The user's own threshold: moving a model's shore, and saving the result."""

import copy
import math
from dataclasses import dataclass

import torch
from torch import Tensor

from gaussviz.data import sets
from gaussviz.data.images import ImageSet
from gaussviz.data.sources import DataSource
from gaussviz.detectors.shore import set_shore
from gaussviz.errors import InputError
from gaussviz.formats import interval
from gaussviz.inference.card_results import held_out_results, outlier_results
from gaussviz.inference.features import ScoredFeatures, score_features, score_image_set, score_images, score_set
from gaussviz.inference.user_images import images_for, is_own_data
from gaussviz.listener import QUIET, Listener
from gaussviz.models.classifier import Classifier
from gaussviz.store.samples import validation_set


@dataclass(frozen=True)
class Calibration:
    model: Classifier  # with the moved shore
    kind: str  # of the images that the figures were measured on
    images: int
    rejected: int
    accepted_right: int | None  # None without true labels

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
        return text


def parse_share(text: str) -> float:
    """From 2% or 0.02."""
    try:
        share = float(text.strip().removesuffix("%")) / (100 if text.strip().endswith("%") else 1)
    except ValueError:
        share = math.nan
    if not 0 < share < 1:
        raise InputError(f"The share to reject must lie between 0 and 100%, written as 2% or 0.02, not '{text}'.")
    return share


def _own_scores(model: Classifier, listener: Listener) -> Tensor | None:
    """The top log-confidences of the validation images that came with the model's data, if they are here."""
    card = model.card
    if model.islands is not None:
        return -model.head.get_parameter("gamma")[0] * model.islands.held_out
    found = sets.training_data(card.data).validation if card.data in sets.DATA_SETS else None
    if (found := found or validation_set(card.data, card.shape)) is None:
        return None
    listener.stage("Placing the validation images", 0)
    return score_images(model, found).log_confidences.amax(dim=1)


def _new_images(model: Classifier, data: DataSource, listener: Listener) -> ImageSet | None:
    """None if they are the model's own data, most of which it has learnt and so finds too familiar."""
    given = images_for(model, data, listener)
    if is_own_data(model, given):
        listener.note("The model was fitted to these images, so only those that were held out then set the shore.")
        return None
    return given


def _copy(model: Classifier) -> Classifier:
    if not model.head.has_sea:
        model.head.scale_islands(1)  # says why it cannot
    return model.with_parts(head=copy.deepcopy(model.head))


def _measured(moved: Classifier, test: ScoredFeatures, record: dict[str, float]) -> Classifier:
    """With its card brought up to date."""
    results = {key: value for key, value in moved.card.results.items() if not key.endswith("_rejected")}
    if len(test):
        results |= held_out_results(moved, "test", score_features(moved, test.penultimate, test.labels))
    recipe = moved.card.recipe | {"calibrated": record}
    moved.card = moved.card.model_copy(update={"results": results | outlier_results(moved), "recipe": recipe})
    return moved


def _counted(moved: Classifier, kind: str, images: ScoredFeatures, labelled: bool) -> Calibration:
    scored = score_features(moved, images.penultimate, images.labels)
    right = int((~scored.outlier & (scored.predicted == scored.labels)).sum())
    return Calibration(moved, kind, len(scored), int(scored.outlier.sum()), right if labelled else None)


@torch.no_grad()
def calibrate(
    model: Classifier, rejected: float, data: DataSource | None = None, listener: Listener = QUIET
) -> Calibration:
    """A copy whose shore leaves this share of familiar images at sea, going by `data` or its validation images."""
    moved, given = _copy(model), None if data is None else _new_images(model, data, listener)
    scored = score_image_set(model, "", given.key, given, listener, renew=True, store=False) if given else None
    top = _own_scores(model, listener) if scored is None else scored.log_confidences.amax(dim=1)
    test = score_set(model, model.weights_hash(), model.card.data, listener)
    if top is None:
        if not len(test):
            raise InputError("This model's held-out images are not on this computer: give some images with --data.")
        listener.note("No validation images were kept with this model, so its test images set the shore.")
        scored, top = test, test.log_confidences.amax(dim=1)
    if (len(top) + 1) * rejected < 1:
        listener.note(
            f"{len(top):,} held-out images can promise no less than {1 / (len(top) + 1):.1%}, so the shore lies just "
            f"beyond the strangest of them; {100 * rejected:g}% needs {math.ceil(1 / rejected) - 1:,}, by --data."
        )
    narrowing = set_shore(moved.head, top[:, None], rejected)
    moved = _measured(moved, test, {"rejected": rejected, "shore_images": len(top)})
    if scored is not None:
        return _counted(moved, "calibration", scored, bool(given.classes) if given else not model.card.model_labelled)
    if len(test):
        return _counted(moved, "test", test, not model.card.model_labelled)
    at_sea = top * narrowing < model.head.log_tau
    return Calibration(moved, "calibration", len(top), int(at_sea.sum()), None)


@torch.no_grad()
def move_shore(model: Classifier, score: float, test: ScoredFeatures) -> Calibration:
    """A copy that rejects exactly the images to which `model` gives an outlier score above `score`."""
    if not 0 < score < math.inf:
        raise InputError("A shore there would reject all images or none: choose a confidence between 0 and 1.")
    moved = _copy(model)
    moved.head.scale_islands(-model.head.log_tau / score)
    return _counted(
        _measured(moved, test, {"confidence": math.exp(-score)}), "test", test, not model.card.model_labelled
    )
