"""A model with noise and a denoiser before its network, and a last layer and islands that are fitted behind those."""

import copy
import math

import torch
from torch import Tensor, nn

from gaussviz.adoption.islands import Features, LinearFor, fit_islands
from gaussviz.data.images import TrainingData
from gaussviz.errors import InputError
from gaussviz.hardening.progress import Progress
from gaussviz.listener import Listener
from gaussviz.models.backbones import BACKBONES, without_end
from gaussviz.models.card import Architecture, Card, Hardening
from gaussviz.models.classifier import Classifier, evaluating
from gaussviz.models.foreign import library_of
from gaussviz.models.foreign.last_layer import linear_layer
from gaussviz.models.heads import SoftmaxHead
from gaussviz.models.noise import MOST_NOISE, generator_for, working_sides
from gaussviz.store.adapter import adapted
from gaussviz.store.denoiser import shipped_denoiser

_SIGMAS = 1.25  # that the radius is long: 99 votes of 100 prove as much
_SMALLEST_SIDE, _TRANSFORMER_SIDE = 24, 112  # that one is a whole number of patches of 14 pixels, and of 16
_COPIES, _MOST_COPIES, _DRAWS = 3, 32, 1500  # of each training image, or more of them to make up so many in all
_C = 2  # the inverse of the last layer's penalty, for centred features of length 1 and a weight of 1 for each image


def can_harden(card: Card) -> bool:
    return card.preparation == "photo" and card.shape[0] in (1, 3) and not card.architecture.hardening


def sigma_for(card: Card, radius: float) -> float:
    if card.architecture.hardening:
        raise InputError("This model is hardened already: for another radius, harden the one that it was made from.")
    if not can_harden(card):
        raise InputError(
            "Hardening is for photo models; `gaussviz train --method certified` makes a provable small one."
        )
    side = min(card.shape[1:])
    most = math.floor(100 * _SIGMAS * MOST_NOISE * max(1, side / _SMALLEST_SIDE)) / 100
    if not 0.01 <= radius <= most:
        raise InputError(f"For this model the radius must be from 0.01 to {most:g}, not {radius:g}.")
    return radius / _SIGMAS


def _own_layer(parent: Classifier) -> nn.Linear | None:
    """The last layer that came with the network, if it takes the features that hardening does."""
    if parent.islands is not None:
        return parent.islands.linear
    whole = len(without_end(parent.backbone)) == len(parent.backbone)
    return parent.head.linear if whole and isinstance(parent.head, SoftmaxHead) else None


def _has_every_class(data: TrainingData) -> bool:
    """Twice, so that no fold of the cross-fitting lacks one."""
    return bool(data.training.labels.bincount(minlength=len(data.description.classes)).min() >= 2)


def _fewer_patches(architecture: Architecture, voter: nn.Sequential) -> Architecture | None:
    """Rebuilds a transformer with a table of positions, in place, for a smaller side. None for any other network.

    DINOv2-S also gets the adapter that was trained for that side.
    """
    network = voter[0]
    if architecture.backbone in BACKBONES or not all(
        hasattr(network, name) for name in ("set_input_size", "pos_embed")
    ):
        return None
    if not library_of(architecture).architecture(architecture.name, _TRANSFORMER_SIDE).image_size:
        return None
    network.set_input_size((_TRANSFORMER_SIDE, _TRANSFORMER_SIDE))  # type: ignore[operator]
    network.load_state_dict(adapted(network.state_dict()), strict=False)
    return architecture.model_copy(update={"image_size": _TRANSFORMER_SIDE})


def _without_islands(parent: Classifier, card: Card, radius: float, refitted: bool) -> Classifier:
    """Its `embed` gives the features of one noisy copy. A network that keeps its last layer keeps its size too."""
    voter, architecture = copy.deepcopy(without_end(parent.backbone)), parent.card.architecture
    sigma, (_, height, width) = sigma_for(parent.card, radius), card.shape
    features = parent.with_parts(backbone=voter).embed_all(torch.zeros(1, *card.shape)).shape[1]
    sides, network_sides = working_sides((height, width), sigma), (height, width)
    too_large = max(sides) <= _TRANSFORMER_SIDE < min(network_sides)
    if refitted and too_large and (smaller := _fewer_patches(architecture, voter)):
        architecture, network_sides = smaller, (_TRANSFORMER_SIDE, _TRANSFORMER_SIDE)
    hardening = Hardening(radius=radius, sigma=sigma, sides=sides, network_sides=network_sides, features=features)
    changes = {"hardening": hardening, "head": "gauss", "dim": 1, "islands": None, "lifted": False}
    card = card.model_copy(update={"architecture": architecture.model_copy(update=changes)})
    return parent.with_noise(card, voter.eval().requires_grad_(False), copy.deepcopy(shipped_denoiser(parent.device)))


def _refitted(copies: Tensor, labels: Tensor, classes: int) -> nn.Linear:
    """Logistic regression on copies (N, K, d). It needs a far stronger penalty than one on clean images does."""
    from sklearn.linear_model import LogisticRegression  # slow to import

    points, targets = copies.flatten(0, 1).cpu().double(), labels.cpu().repeat_interleave(copies.shape[1])
    mean, counts = points.mean(dim=0), targets.bincount(minlength=classes)
    scale, rarity = (points - mean).norm(dim=1).mean().clamp(min=1e-12), (counts.max() / counts[targets]).sqrt()
    given = ((points - mean) / scale, targets, rarity / copies.shape[1])
    fitted = LogisticRegression(C=_C, max_iter=1000).fit(*(part.numpy() for part in given))
    rows = torch.cat([torch.tensor(fitted.coef_) / scale, torch.tensor(fitted.intercept_)[:, None]], dim=1)
    layer = rows if len(rows) > 1 else torch.cat([-rows, rows]) / 2
    return linear_layer(layer[:, :-1], layer[:, -1] - layer[:, :-1] @ mean).to(copies.device)


def _kept(own: nn.Linear | None) -> LinearFor:
    assert own is not None
    return lambda _: copy.deepcopy(own)


def _last_layer(own: nn.Linear | None, training: Features, validation: Features, classes: int) -> LinearFor:
    """Refitted to the copies (N, K, d), unless the network's own does better on those of the validation images."""

    def refitted(rows: Tensor) -> nn.Linear:
        return _refitted(training.penultimate[rows], training.labels[rows], classes)

    def right(layer: nn.Linear) -> int:
        return int((layer(validation.penultimate).argmax(dim=2) == validation.labels[:, None]).sum())

    everything = torch.arange(len(training.labels), device=training.labels.device)
    if own is None or right(refitted(everything)) >= right(own):
        return refitted
    return _kept(own)


@torch.no_grad()
def fit_hardened(
    parent: Classifier, card: Card, data: TrainingData, radius: float, progress: Progress, listener: Listener
) -> Classifier:
    """`card` is the new model's, but for its architecture. The shore is set on single copies of held-out images."""
    own, complete = _own_layer(parent), _has_every_class(data)
    if own is None and not complete:
        raise InputError("Hardening this model needs two images of each of its classes: give them with --data.")
    bare, count = _without_islands(parent, card, radius, complete), len(data.training)
    noise, copies = bare.noise, min(max(_COPIES, _DRAWS // count), _MOST_COPIES) if complete else 1
    assert noise is not None

    def placed(part: str, copies: int) -> Features:
        def work(image: Tensor, _label: int) -> Tensor:
            return bare.embed_copies(noise, image[None], noise.draw(copies, generator_for(image, "fitting")))

        images = getattr(data, part)
        features = progress.each(f"Placing noisy copies of the {part} images", images, work)
        if not features.isfinite().all():
            raise InputError("The network's outputs are not finite numbers on noisy copies of these images.")
        return Features(features.to(bare.device), images.labels.to(bare.device))

    with evaluating(bare):
        training, validation = placed("training", copies), placed("validation", min(copies, _COPIES))
        linear_for = _last_layer(own, training, validation, len(card.classes)) if complete else _kept(own)
        singles = Features(training.penultimate[:, 0], training.labels)
        return fit_islands(
            bare, linear_for, singles, validation.penultimate[:, 0], data.training, listener, cross_fit=True
        )
