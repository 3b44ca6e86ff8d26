"""Fitting islands to a network's features, without changing the network."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from gaussviz.adoption.linear import second_opinion
from gaussviz.data.images import Split, first_of_each, rank_in_class
from gaussviz.data.synthetic_outliers import flat_colours, shuffled_values, smooth_noise
from gaussviz.detectors.knn import knn_distances
from gaussviz.detectors.shore import REJECTED, conformal_threshold, set_shore
from gaussviz.errors import InputError
from gaussviz.inference.features import extract_features
from gaussviz.inference.rough import rough_trunk
from gaussviz.listener import Listener
from gaussviz.models.card import IslandSizes
from gaussviz.models.classifier import Classifier
from gaussviz.models.heads import GaussHead
from gaussviz.models.island_features import IslandFeatures, PairedIslands, island_layer
from gaussviz.models.reference import Reference

ENOUGH = 200  # validation images to set the shore; fewer are joined by cross-fitted training images
FITTED_IMAGES = 20_000
_FOLDS = 5
_COVERING = 10  # images of a class; among fewer, a familiar image often has no near neighbour
_USUAL = 0.75  # the quantile of familiar images at which h starts to rise
_OUTLIER_ROUNDS = (32, 32, 64, 128, 256)  # how many synthetic outliers each one makes
_FAR_OUT = 2  # times the shore's log-confidence: new outliers that all lie beyond this end the rounds


class Features(NamedTuple):
    penultimate: Tensor  # (N, d)
    labels: Tensor  # (N,)
    groups: Tensor  # (N,): a number that images share if they are not independent

    @classmethod
    def of(cls, penultimate: Tensor, images: Split) -> "Features":
        return cls(penultimate, images.labels.to(penultimate.device), images.groups.to(penultimate.device))

    def take(self, rows: Tensor) -> "Features":
        return Features(*(part[rows] for part in self))


class _HeldOut(NamedTuple):
    """Of familiar images, each under a layer that was not fitted to it."""

    logits: Tensor
    signs: Tensor


LinearFor = Callable[[Tensor], nn.Linear]  # the last layer, had only these rows of the training images been there


def extract(model: Classifier, images: Split, title: str, listener: Listener) -> Features:
    features = extract_features(model, images, title, listener).to(model.device)
    if not features.isfinite().all():
        raise InputError("The network's outputs are not finite numbers on these images.")
    return Features.of(features, images)


def _stored(features: Tensor, unit: Tensor) -> Tensor:
    """Rounded so that a checkpoint keeps them in half the space."""
    return (features / unit).clamp(-1e4, 1e4).half().float()


def _sample(training: Features, rows: Tensor) -> Features:
    """As many of these rows as a model keeps, from each class in turn."""
    kept = rows[rank_in_class(training.labels[rows]).argsort(stable=True)]
    return training.take(kept[: Reference.capacity(training.penultimate.shape[1])])


def _layer(model: Classifier, linear: nn.Linear, training: Features, rows: Tensor) -> IslandFeatures:
    """With what it learns from these rows of the training images."""
    (features, labels, groups), sizes = _sample(training, rows), IslandSizes(bank=1, outliers=1, held_out=1)
    with torch.random.fork_rng(devices=[]):
        layer = island_layer(model.card.architecture, linear.in_features, 1, sizes).to(features.device)
    if isinstance(layer, PairedIslands):
        layer.probe = second_opinion(features[:, : layer.embedding], labels, linear.out_features)
        by_class = [layer.damage(features)[labels == label].quantile(1 - REJECTED, dim=0) for label in labels.unique()]
        layer.usual_damage = torch.stack(by_class).amax(dim=0)  # one class may well be soft, or lie on white
    features = features[:, : layer.embedding]
    layer.linear, layer.unit = linear, features.norm(dim=1).mean().clamp(min=1e-12)
    layer.bank = _stored(features, layer.unit)
    layer.coverage.fill_(min(1, math.sqrt(len(groups.unique()) / len(labels.unique()) / _COVERING)))
    return layer.eval().requires_grad_(False)


def _held_out(pairs: list[tuple[IslandFeatures, Tensor]], outliers: Tensor) -> _HeldOut:
    logits, signs = [], []
    for layer, features in pairs:
        layer.outliers = _stored(outliers[:, : layer.embedding], layer.unit)
        for part in features.split(1000):
            logits.append(layer.linear(part))
            signs.append(layer.signs(part, logits[-1]))
    return _HeldOut(torch.cat(logits), torch.cat(signs))


def _set_scales(layer: IslandFeatures, held: _HeldOut) -> None:
    signs, logits = held.signs, held.logits
    layer.centre = signs.mean(dim=0)
    layer.spread = signs.std(dim=0, correction=0) + 1e-3 * layer.centre.abs() + 1e-6
    gaps = layer.gaps(logits, signs).sort(dim=1).values[:, 1:]
    layer.temperature = (layer.leak / gaps.reciprocal().norm(dim=1).median()).clamp(1e-12, 1e12)
    strangeness = layer.strangeness(signs)
    layer.usual = strangeness.quantile(_USUAL)
    layer.strange = (layer.usual + 1e-3).clamp(min=conformal_threshold(strangeness.cpu(), REJECTED))


def _head(layer: IslandFeatures, held: _HeldOut, rejected: float) -> GaussHead:
    classes = held.logits.shape[1]
    with torch.random.fork_rng(devices=[]):
        head = GaussHead(classes + 1, classes).to(held.logits.device).requires_grad_(False)
    head.fitted = True
    head.centroids.copy_(torch.eye(classes, classes + 1))
    layer.held_out = -torch.cat([head(part).amax(dim=1) for part in layer.place(*held).split(500)])
    set_shore(head, -layer.held_out[:, None], rejected)
    return head


def _synthetic(model: Classifier, images: Split, count: int, rng: torch.Generator) -> Tensor:
    """The features of flat colours, of shuffled pixels and of clouds."""
    parts = []
    for _ in range(count // 8):
        seeds = images.take(torch.randint(len(images), (8,), generator=rng)).images
        made = [flat_colours(seeds[:4], rng), shuffled_values(seeds[4:6], rng), smooth_noise(seeds[6:], rng)]
        parts.append(rough_trunk(model, count).embed_all(torch.cat(made)))
    return torch.cat(parts).nan_to_num(0, 0, 0)


def folds_of(training: Features) -> list[tuple[Tensor, Tensor]]:
    """The rows that each fold keeps, and one row of each group that it leaves out."""
    order = training.labels.argsort(stable=True)
    groups = training.groups[order].unique(return_inverse=True)[1]
    first = first_of_each(groups)
    turns = torch.arange(int(first.sum()), device=order.device) % _FOLDS
    folds = torch.empty_like(turns).scatter_(0, groups[first], turns)[groups]
    parts = [(order[folds != fold], order[(folds == fold) & first]) for fold in range(min(_FOLDS, len(turns)))]
    return [(kept, left) for kept, left in parts if len(kept)]


def _cross_fitted(
    model: Classifier, linear_for: LinearFor, training: Features, folds: list[tuple[Tensor, Tensor]] | None = None
) -> list[tuple[IslandFeatures, Tensor]]:
    folds = folds or folds_of(training)
    return [(_layer(model, linear_for(kept), training, kept), training.penultimate[left]) for kept, left in folds]


@torch.no_grad()
def fit_islands(
    model: Classifier,
    linear_for: LinearFor,
    training: Features,
    validation: Tensor,
    images: Split,
    listener: Listener,
    *,
    cross_fit: bool,
    rejected: float = REJECTED,
) -> Classifier:
    """`model`, which gives penultimate features, with islands round the `training` features.

    The shore is set from the `validation` features, and with `cross_fit` from the training features as well.
    Synthetic outliers are made from `images`, and more are added for as long as new ones are not all far out at sea.
    """
    listener.stage("Fitting the outlier detector", 0)
    everything = torch.arange(len(training.labels), device=validation.device)
    layer, rng = _layer(model, linear_for(everything), training, everything), torch.Generator().manual_seed(0)
    pairs = [(layer, validation), *(_cross_fitted(model, linear_for, training) if cross_fit else ())]
    outliers, head = validation[:0], None
    for number, count in enumerate(_OUTLIER_ROUNDS, 1):
        new = _synthetic(model, images, count, rng)
        listener.stage("Fitting the outlier detector", number / len(_OUTLIER_ROUNDS))
        far_out = head is not None and bool(head(layer(new)).amax() < _FAR_OUT * head.log_tau)
        held = _held_out(pairs, outliers := torch.cat([outliers, new]))
        _set_scales(layer, held)
        head = _head(layer, held, rejected)
        if far_out:
            break
    assert head is not None
    return _assembled(model, layer, head, Reference.of(*_sample(training, everything)), rejected)


def _assembled(
    model: Classifier, layer: IslandFeatures, head: GaussHead, reference: Reference, rejected: float
) -> Classifier:
    sizes = IslandSizes(**{name: len(layer.get_buffer(name)) for name in IslandSizes.model_fields})
    backbone = nn.Sequential()
    backbone.network, backbone.islands = model.backbone.network, layer
    fitted = model.with_parts(backbone=backbone, head=head)
    architecture = model.card.architecture.model_copy(
        update={"head": "gauss", "dim": head.classes + 1, "islands": sizes}
    )
    recipe = model.card.recipe | {"rejected": rejected, "shore_images": sizes.held_out}
    fitted.card = model.card.model_copy(update={"architecture": architecture, "recipe": recipe})
    fitted.reference = reference
    return fitted.eval().requires_grad_(False)


def rejected_share(model: Classifier) -> float:
    """Of familiar images: what the shore of a model with fitted islands leaves at sea, wherever it has been moved."""
    assert model.islands is not None
    at_sea = model.head.get_parameter("gamma")[0] * model.islands.held_out > -model.head.log_tau
    return (int(at_sea.sum()) + 1) / (len(at_sea) + 1)


def _refitted(
    model: Classifier, layer: IslandFeatures, pairs: list[tuple[IslandFeatures, Tensor]], rejected: float
) -> tuple[GaussHead, _HeldOut]:
    """Finish a new `layer` with the model's own synthetic outliers, so that no image is needed."""
    own = model.islands
    assert own is not None
    layer.outliers = _stored(outliers := own.outliers * own.unit, layer.unit)
    _set_scales(layer, held := _held_out(pairs, outliers))
    return _head(layer, held, rejected), held


@torch.no_grad()
def refit_islands(
    model: Classifier,
    linear_for: LinearFor,
    training: Features,
    validation: Tensor,
    cross_fitted: Tensor,
    rejected: float,
) -> tuple[Classifier, Tensor, Tensor]:
    """`model` with new islands, whose shore leaves the share `rejected` of familiar images at sea.

    The shore is set from the `validation` features and from the training images that are true in `cross_fitted` (N,).
    Also gives the rows (M,) of one such image of each group, and their log-confidences (M, c) from a fit without it.
    """
    everything = torch.arange(len(training.labels), device=validation.device)
    layer, folds = _layer(model, linear_for(everything), training, everything), folds_of(training)
    pairs = _cross_fitted(model, linear_for, training, [(kept, left[cross_fitted[left]]) for kept, left in folds])
    head, held = _refitted(model, layer, [*pairs, (layer, validation)], rejected)
    rows = torch.cat([left[cross_fitted[left]] for _, left in folds])
    scores = head(layer.place(*held))[: len(rows)]
    return _assembled(model, layer, head, Reference.of(*_sample(training, everything)), rejected), rows, scores


@torch.no_grad()
def rejects_without(
    model: Classifier, linear_for: LinearFor, training: Features, strange: Tensor
) -> tuple[Tensor, Tensor]:
    """Which `strange` features (N, d) would be rejected, had the model been fitted to `training` alone: by its islands,
    and by plain kNN. Each is set, by cross-fitting, to reject as many familiar images as the model's shore does now.
    """
    rejected, everything = rejected_share(model), torch.arange(len(training.labels), device=strange.device)
    layer, pairs = (
        _layer(model, linear_for(everything), training, everything),
        _cross_fitted(model, linear_for, training),
    )
    head, held = _refitted(model, layer, pairs, rejected)
    by_islands = -head(layer(strange)).amax(dim=1) > conformal_threshold(
        -head(layer.place(*held)).amax(dim=1).cpu(), rejected
    )

    familiar = torch.cat([knn_distances(model.embedding(features), fitted.bank) for fitted, features in pairs])
    return by_islands, knn_distances(model.embedding(strange), layer.bank) > conformal_threshold(
        familiar.cpu(), rejected
    )
