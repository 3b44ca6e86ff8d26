"""Why an image got its verdict: the reason in words, its nearest training images, and where the evidence lies."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from gaussviz.data.sets import DATA_SETS
from gaussviz.data.sources.files import read_file
from gaussviz.errors import InputError
from gaussviz.exploration.evidence import evidence_maps
from gaussviz.exploration.pool import comparable
from gaussviz.exploration.training_images import thumbnail_rows
from gaussviz.inference.features import ScoredFeatures, score_images
from gaussviz.inference.file_verdicts import prepare_for
from gaussviz.models.classifier import Classifier
from gaussviz.models.image_quality import DAMAGES, Damage
from gaussviz.models.island_features import DAMAGE, FURTHER, SYNTHETIC, PatchIslands
from gaussviz.store.samples import training_thumbnails

Kind = Literal["typical", "between", "unlike", "patch", "noise", "undecided", "unknown"] | Damage
_FEWEST = 3  # training images of a class, to say how an image compares with it
_SHOWN = 4  # neighbours of each class
_UNUSUAL = 0.95  # the share of training images that have a nearer neighbour
_CLOSE_CALL = 1.25  # times as far from the runner-up's images as from the class's
_COMPARED = 300  # training images
_ROUGH = 0.5  # the correlation of neighbouring pixels, below which an image is mostly noise
_FLAT = 0.02


class Neighbour(NamedTuple):
    file: str
    label: str
    distance: float  # in the network's features
    image: Tensor  # (C, h, w), a thumbnail

    def shows(self, image: Tensor) -> bool:
        """Whether this is that very image (C, H, W)."""
        _, height, width = self.image.shape
        return bool((F.adaptive_avg_pool2d(image, (height, width)) - self.image).abs().max() <= 1 / 255)


@dataclass(frozen=True)
class Explanation:
    image: Tensor  # (C, H, W), the network's input
    label: str  # the nearest class, also of an outlier
    runner_up: str | None  # a model of one class has none
    confidence: float
    outlier: bool
    kind: Kind
    reason: str
    neighbours: list[Neighbour]  # those of `label`, and then those of `runner_up`, each from the nearest
    class_map: Tensor  # (H, W), from −1 to 1: where the evidence for `label` lies
    strangeness_map: Tensor | None  # (H, W), from 0 to 1; None where the model has none that beats chance
    note: str | None  # what is lacking

    def to_dict(self) -> dict[str, Any]:
        names = ("label", "runner_up", "confidence", "outlier", "kind", "reason", "note")
        near = [{"file": each.file, "label": each.label, "distance": each.distance} for each in self.neighbours]
        return {name: getattr(self, name) for name in names} | {"neighbours": near}


def _is_featureless(image: Tensor) -> bool:
    """Static, or one flat colour."""
    varying = image - image.mean(dim=(1, 2), keepdim=True)
    variance = varying.square().mean()
    return bool(variance < _FLAT**2 or (varying[..., 1:] * varying[..., :-1]).mean() < _ROUGH * variance)


def _by_islands(model: Classifier, scored: ScoredFeatures) -> Kind:
    """Fitted islands reject by named signs, so this is the very reason."""
    islands, features = model.islands, scored.penultimate.to(model.device)
    assert islands is not None
    signs = islands.signs(features, islands.linear(features))
    votes, height = scored.features[0, :-1], scored.features[0, -1]
    if 2 - 2 * votes.max() > height**2:
        return "between"
    alone = islands.strangeness(
        torch.where(torch.eye(signs.shape[1], device=model.device).bool(), signs, islands.centre)
    )
    strongest = int(alone.argmax())
    if signs[0, SYNTHETIC] > 1 and strongest == SYNTHETIC:
        return "noise"
    if strongest >= DAMAGE:
        return DAMAGES[strongest - DAMAGE]
    further: Kind = "patch" if isinstance(islands, PatchIslands) else "between"
    return further if strongest == FURTHER else "unlike"


def _by_neighbours(model: Classifier, distances: Tensor, top: list[int], outlier: bool) -> Kind:
    """From the `distances` (n,) to the training images."""
    assert model.reference
    points, labels = comparable(model.embedding(model.reference.features)), model.reference.labels
    by_class = torch.full((len(model.classes) + 1,), torch.inf).scatter_reduce(0, labels, distances, "amin")
    (own, rival), third = by_class[top], by_class.index_fill(0, torch.tensor(top), torch.inf).min()
    gaps = torch.cdist(points[:_COMPARED], points).fill_diagonal_(torch.inf).amin(dim=1)
    far, close_call = own > gaps.nan_to_num(posinf=0).quantile(_UNUSUAL), rival < _CLOSE_CALL * own
    if model.islands is None and (outlier or far):  # a trained network leaves all the room between its classes empty
        first, second = (points[labels == label].mean(dim=0) for label in top)
        if _CLOSE_CALL * rival < third and max(own, rival) < (first - second).norm() and rival < 2 * own:
            return "between"
    return "unlike" if outlier or far else "between" if close_call else "typical"


def _kind(model: Classifier, image: Tensor, scored: ScoredFeatures, distances: Tensor | None, top: list[int]) -> Kind:
    outlier = bool(scored.outlier)
    if scored.undecided:
        return "undecided"
    by_islands = _by_islands(model, scored) if outlier and model.islands is not None else None
    if outlier and by_islands != "patch" and _is_featureless(image):  # a good part may well be plain
        return "noise"
    if by_islands:
        return by_islands
    if len(top) == 1:
        return "typical"
    if model.reference and distances is not None and (model.reference.labels == top[0]).sum() >= _FEWEST:
        return _by_neighbours(model, distances, top, outlier)
    first, second = scored.log_confidences[0, top]
    if model.islands is not None:  # its confidence weighs how strange the image is, and says little about the class
        return "unknown"
    return "unlike" if outlier else "between" if first - second < 1 else "typical" if model.head.has_sea else "unknown"


def _reason(kind: Kind, outlier: bool, label: str, runner_up: str, truth: str | None) -> str:
    if kind == "undecided":
        return f"Undecided, because its noisy copies do not agree clearly enough; the nearest class is {label}."
    misread = f"Read as {label} though it is labelled {truth}" if truth not in (None, label) else ""
    if kind == "unknown":
        return f"{misread or f'Accepted as {label}'}. Too few training images of that class are kept to say why."
    because = {
        "typical": f"is like the training images of {label}",
        "between": f"lies between two classes, {label} and {runner_up}",
        "unlike": "is unlike any training image",
        "patch": f"has a spot that is unlike anything in the training images of “{label}”",
        "blurred": "is far more blurred than the training images",
        "overexposed": "is overexposed: far more of it is burnt out than in the training images",
        "faint": "has far less contrast than the training images",
        "noise": "looks like noise or a blank to the network",
    }[kind]
    if outlier:
        return f"Rejected, because it {because}."
    if misread:
        return f"{misread}: it {because}."
    if kind == "unlike":
        return f"Accepted as {label}, but it is an unusual one: few training images lie so far from all the others."
    if kind == "between":
        return f"Accepted as {label}, but it is nearly as much like the training images of {runner_up}."
    return f"Accepted as {label}, because it {because}."


def _neighbours(model: Classifier, distances: Tensor | None, top: list[int]) -> tuple[list[Neighbour], str | None]:
    """Those that can be shown, and why any cannot."""
    card, found = model.card, []
    if model.reference and distances is not None and (thumbnails := training_thumbnails(card.data)):
        pictured = thumbnail_rows(model.reference.labels, thumbnails.images)
        for label in top:
            rows = ((model.reference.labels == label) & (pictured >= 0)).nonzero()[:, 0]
            for row in rows[distances[rows].argsort()[:_SHOWN]].tolist():
                index = int(pictured[row])
                small = thumbnails.images.take(slice(index, index + 1)).images[0]
                found.append(Neighbour(thumbnails.file(index), card.classes[label], float(distances[row]), small))
    if len({each.label for each in found}) == len(top):
        return found, None
    if found:
        return found, "No training images of one of these two classes are kept with this model."
    if card.data in DATA_SETS and model.reference:
        return [], "Its nearest training images cannot be shown, as the training set is not on this computer."
    return [], "Its nearest training images cannot be shown, as they are not on this computer."


def _one_image(model: Classifier, image: Tensor | str | Path) -> Tensor:
    if isinstance(image, str | Path):
        return prepare_for(model.card, read_file(Path(image))).image
    model.check(batch := image[None] if torch.is_tensor(image) and image.ndim == 3 else image)
    if len(batch) != 1:
        raise InputError(f"One image is explained at a time, not {len(batch):,}.")
    return batch[0].detach().cpu().float()


class _Findings(NamedTuple):
    scored: ScoredFeatures
    top: list[int]  # the nearest class, and any runner-up
    distances: Tensor | None  # (n,), to the training images whose features are kept
    kind: Kind
    reason: str


@torch.no_grad()
def _findings(model: Classifier, image: Tensor, truth: str | None) -> _Findings:
    scored, distances = score_images(model, image[None]), None
    top = scored.log_confidences[0].topk(min(2, len(model.classes))).indices.tolist()
    if model.reference:
        known, point = (comparable(model.embedding(each)) for each in (model.reference.features, scored.penultimate))
        distances = (known - point).norm(dim=1)
    kind, (label, *others) = _kind(model, image, scored, distances, top), (model.classes[k] for k in top)
    return _Findings(scored, top, distances, kind, _reason(kind, bool(scored.outlier), label, "".join(others), truth))


def reason_for(model: Classifier, image: Tensor, truth: str | None = None) -> str:
    """The sentence of `explain` for an image (C, H, W), which takes far less time than its maps."""
    return _findings(model, image, truth).reason


@torch.no_grad()
def explain(model: Classifier, image: Tensor | str | Path, truth: str | None = None) -> Explanation:
    """Why `model` accepts, rejects or misreads an image: a file, or a tensor (C, H, W).

    truth: the name of its true class, if that is known.
    """
    image = _one_image(model, image)
    scored, top, distances, kind, reason = _findings(model, image, truth)
    label, runner_up = model.classes[top[0]], model.classes[top[1]] if top[1:] else None
    (neighbours, note), maps = _neighbours(model, distances, top), evidence_maps(model, image, top[0])
    confidence, outlier = float(scored.confidence), bool(scored.outlier)
    return Explanation(image, label, runner_up, confidence, outlier, kind, reason, neighbours, *maps, note)
