"""A model's features for a set of images: extracted once, then scored and drawn many ways."""

from dataclasses import dataclass

import torch
from torch import Tensor

from gaussviz.data import builtin
from gaussviz.data.images import ImageSet, Split
from gaussviz.data.sets import DATA_SETS
from gaussviz.detectors import build_detector
from gaussviz.detectors.base import Detector
from gaussviz.detectors.confidence import TopConfidence
from gaussviz.errors import InputError
from gaussviz.inference import embedding_cache
from gaussviz.inference.rough import quick_features, rough_trunk, settled
from gaussviz.listener import QUIET, Listener
from gaussviz.models.behaviour import behaviour
from gaussviz.models.card import Card
from gaussviz.models.classifier import Classifier
from gaussviz.models.heads import by_rows
from gaussviz.store import derived, samples
from gaussviz.store.downloadable import remedy

STAND_IN = "photos"  # five pictures and their crops play the "other" set for want of one; no figure rests on them


@dataclass(frozen=True)
class ScoredFeatures:
    """All on the CPU."""

    labels: Tensor  # (N,), in the images' own set
    features: Tensor  # (N, d)
    log_confidences: Tensor  # (N, c)
    outlier: Tensor  # (N,)
    score: Tensor  # (N,): the model's own outlier score, where higher is stranger
    penultimate: Tensor  # what detectors score: `features`, or an adopted network's own
    undecided: Tensor  # (N,): a smoothed classifier's vote was split, and the image counts as an outlier

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, index: Tensor | slice) -> "ScoredFeatures":
        return ScoredFeatures(*(part[index] for part in vars(self).values()))

    def joined(self, other: "ScoredFeatures") -> "ScoredFeatures":
        return ScoredFeatures(*map(torch.cat, zip(vars(self).values(), vars(other).values(), strict=True)))

    @property
    def predicted(self) -> Tensor:
        return self.log_confidences.argmax(dim=1)

    @property
    def confidence(self) -> Tensor:
        return self.log_confidences.amax(dim=1).exp()

    def nearest(self, features: Tensor, count: int) -> tuple[Tensor, Tensor]:
        """The distances and indices of the images nearest to one point (d,)."""
        distances, indices = (self.features - features).norm(dim=1).topk(min(count, len(self)), largest=False)
        return distances, indices

    def confusions(self) -> Tensor:
        """(c, c): how many images of each true class (row) are nearest to each class (column)."""
        classes = self.log_confidences.shape[1]
        return (self.labels * classes + self.predicted).bincount(minlength=classes**2).view(classes, classes)

    def class_counts(self) -> list[tuple[int, int, int]]:
        """For each class: the images that it rightly accepts, those that it should, and those that it does."""
        accepted, classes = self.predicted[~self.outlier], self.log_confidences.shape[1]
        columns = accepted[accepted == self.labels[~self.outlier]], self.labels, accepted
        return list(zip(*(column.bincount(minlength=classes).tolist() for column in columns), strict=True))

    def most_confused(self) -> tuple[int, int]:
        """Where none are confused, the two commonest classes. A lone class stands for both."""
        confusions = self.confusions().double()
        sizes = confusions.sum(dim=1) / (2 * len(self) + 1)
        both_ways = (confusions + confusions.T + 1 + sizes + sizes[:, None]).triu(1)
        return divmod(int(both_ways.argmax()), len(both_ways))


@torch.no_grad()
def score_features(model: Classifier, penultimate: Tensor, labels: Tensor | None = None) -> ScoredFeatures:
    """From the features of the model's `trunk`."""
    features = torch.cat([model.map_features(rows.to(model.device)) for rows in penultimate.split(4096)])
    log_confidences = model.scores_all(features)
    score = build_detector(model).score_all(penultimate)
    parts = (features, log_confidences, model.is_outlier(log_confidences), score, *model.split_votes(penultimate))
    return ScoredFeatures(
        torch.zeros(len(features)).long() if labels is None else labels, *(part.cpu() for part in parts)
    )


def scores_by(detector: Detector, scored: ScoredFeatures) -> Tensor:
    """(N,). The model's own score is there already, and knows which votes were undecided."""
    return scored.score if isinstance(detector, TopConfidence) else detector.score_all(scored.penultimate)


def score_images(model: Classifier, images: Tensor | Split, labels: Tensor | None = None) -> ScoredFeatures:
    return score_features(model, quick_features(model, images), labels)


@torch.no_grad()
def logits_of(model: Classifier, scored: ScoredFeatures) -> Tensor:
    """(N, c) on the CPU: an adopted network's own logits, and otherwise the head's scores."""
    return by_rows(model.head, lambda rows: model.logits(rows.to(model.device)).cpu(), scored.penultimate)


def images_of(model: Classifier, key: str) -> ImageSet | None:
    """A set's pixels, if they are on this computer and fit the model."""
    found = samples.image_set(key, model.card.shape)
    return None if found and key == model.card.data and len(found.classes) != len(model.classes) else found


def familiar_images(model: Classifier) -> ImageSet:
    """The test images of the model's own data."""
    if found := images_of(model, model.card.data):
        return found
    title = builtin.title(model.card.data, model.card.title)
    raise InputError(f"This needs the test images of {title}, which are not on this computer: {remedy(model.card)}.")


def _same_features(model: Classifier, weights_hash: str) -> list[str]:
    """Moving a shore changes the weights' hash, and no feature, unless a vote chooses those."""
    return [weights_hash, *(() if model.traits.smoothed else model.card.earlier_hashes(weights_hash))]


def can_score_set(model: Classifier, weights_hash: str, key: str) -> bool:
    return any(derived.has_features(each, key) for each in _same_features(model, weights_hash)) or bool(
        images_of(model, key)
    )


def extract_features(model: Classifier, images: Split, title: str, listener: Listener) -> Tensor:
    """The penultimate features (N, d) on the CPU, with progress under this title. A verdict needs them `settled`."""

    def extracted(some: Split) -> Tensor:
        trunk, parts = rough_trunk(model, len(some)), list[Tensor]()
        for batch in some.batches(model.batch, model.device):
            listener.stage(title, len(parts) * model.batch / max(len(some), 1))
            parts.append(trunk.embed_all(batch.images).cpu())
        return torch.cat(parts)

    return embedding_cache.remembered(model, images, extracted)


def score_set(model: Classifier, weights_hash: str, key: str, listener: Listener = QUIET) -> ScoredFeatures:
    """A set by its key; empty where there are neither pixels nor stored features."""
    return score_image_set(model, weights_hash, key, images_of(model, key), listener)


def score_image_set(
    model: Classifier,
    weights_hash: str,
    key: str,
    images: ImageSet | None,
    listener: Listener = QUIET,
    *,
    renew: bool = False,
    store: bool = True,
) -> ScoredFeatures:
    """Photos' features are slow to extract, so they are stored. The shipped ones also draw maps without the pixels."""
    code = behaviour(model)
    for each in () if renew and images else _same_features(model, weights_hash):
        if stored := derived.read_features(each, images.key if images else key, images, code):
            return score_features(model, settled(model, stored[0], images.images) if images else stored[0], stored[1])
    if images is None:
        return score_features(model, torch.zeros(0, model.penultimate_dim))
    features = extract_features(model, images.images, f"Embedding: {images.title}", listener)
    if store and model.card.preparation == "photo":
        derived.write_features(weights_hash, images, features, code)
    return score_features(model, settled(model, features, images.images), images.images.labels)


def keep_test_features(model: Classifier, penultimate: Tensor) -> None:
    """Those that were extracted to measure a new model, so that its map opens at once."""
    if model.card.preparation == "photo" and (images := images_of(model, model.card.data)):
        derived.write_features(model.weights_hash(), images, penultimate[: len(images.images)].cpu(), behaviour(model))


def centroid_agreement(model: Classifier, scored: ScoredFeatures) -> int | None:
    """Theorem 1, measured: on how many images the nearest centroid is the predicted class. None without centroids."""
    head = model.exact_head()
    if head.centres() is None:
        return None

    def agrees(features: Tensor) -> Tensor:
        distances = head.distances(features)
        assert distances is not None
        return distances.argmin(dim=1) == head(features).argmax(dim=1)

    return int(by_rows(head, agrees, scored.features.to(next(head.parameters()))).sum())


def usual_outlier_sets(card: Card) -> dict[str, str]:
    """Their keys by their part, whether or not they are on this computer."""
    listed = DATA_SETS[card.data].outliers if card.data in DATA_SETS else {}
    listed = {"other": builtin.faults_key(card.data)} if card.provenance.fault_kinds else listed
    return {"other": STAND_IN} | listed | {"noise": "noise"}


def outlier_sets(model: Classifier, weights_hash: str) -> dict[str, str]:
    """The keys of the sets that can play the outliers here, by their part. There is always an "other"."""
    usual = usual_outlier_sets(model.card).items()
    here = {part: key for part, key in usual if key in (STAND_IN, "noise") or can_score_set(model, weights_hash, key)}
    return {"other": STAND_IN} | here
