"""A model with noise and a denoiser before its network, and a last layer and islands that are fitted behind those."""

import copy
import math

import torch
from torch import Tensor, nn

from gaussviz.adoption.islands import Features, LinearFor, fit_islands
from gaussviz.adoption.linear import fit_linear
from gaussviz.data.images import TrainingData
from gaussviz.errors import DATA, InputError
from gaussviz.hardening.progress import Progress
from gaussviz.listener import Listener
from gaussviz.models.backbones import BACKBONES, is_smoothed, without_end
from gaussviz.models.card import Architecture, Card, Hardening
from gaussviz.models.classifier import Classifier, evaluating
from gaussviz.models.foreign import library_of
from gaussviz.models.foreign.last_layer import linear_layer
from gaussviz.models.heads import SoftmaxHead
from gaussviz.models.noise import MOST_NOISE, generator_for, working_sides
from gaussviz.models.pretrained import pretrained_of
from gaussviz.models.smoothed import SmoothedClassifier
from gaussviz.store.adapter import adapted
from gaussviz.store.denoiser import shipped_denoiser

_SIGMAS = 1.25  # that the radius is long: 99 votes of 100 prove as much
_SMALLEST_SIDE, _TRANSFORMER_SIDE = 24, 112  # that one is a whole number of patches of 14 pixels, and of 16
_COPIES, _MOST_COPIES, _DRAWS = 3, 32, 1500  # of each training image, or more of them to make up so many in all
_PENALTY = 0.25  # of the last layer: on noisy copies it needs a far stronger one than on clean images


def can_harden(card: Card) -> bool:
    return len(card.classes) > 1 and card.preparation == "photo" and card.shape[0] in (1, 3) and not is_smoothed(card)


def sigma_for(card: Card, radius: float) -> float:
    if is_smoothed(card):
        raise InputError("This model is hardened already: for another radius, harden the one that it was made from.")
    if len(card.classes) == 1:
        raise InputError(
            "A model of one class cannot be hardened: the noise would hide the small faults that it looks for."
        )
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
        return parent.islands.linear if parent.card.architecture.normal_class is None else None
    whole = len(without_end(parent.backbone)) == len(parent.backbone)
    return parent.head.linear if whole and isinstance(parent.head, SoftmaxHead) else None


def _has_every_class(data: TrainingData) -> bool:
    """Twice, so that no fold of the cross-fitting lacks one."""
    return bool(data.training.labels.bincount(minlength=len(data.description.classes)).min() >= 2)


def _fewer_patches(architecture: Architecture, voter: nn.Sequential) -> Architecture | None:
    """Rebuilds a transformer with a table of positions, in place, for a smaller side. None for any other network."""
    network = voter[0]
    if architecture.backbone in BACKBONES or not all(
        hasattr(network, name) for name in ("set_input_size", "pos_embed")
    ):
        return None
    if not library_of(architecture).architecture(architecture.name, _TRANSFORMER_SIDE).image_size:
        return None
    network.set_input_size((_TRANSFORMER_SIDE, _TRANSFORMER_SIDE))  # type: ignore[operator]
    return architecture.model_copy(update={"image_size": _TRANSFORMER_SIDE})


def _adapt(architecture: Architecture, network: nn.Module, fits: bool, listener: Listener) -> None:
    """Give a backbone the adapter that was trained for it, or say why it goes without."""
    if not ((backbone := pretrained_of(architecture)) and backbone.adapter):
        return
    if fits and (changed := adapted(network.state_dict())):
        network.load_state_dict(changed, strict=False)
        return
    cause = "other weights" if fits else f"a refitted last layer, and a side of {_TRANSFORMER_SIDE}"
    listener.note(f"The adapter that helps {backbone.title} read noisy copies is left out, as it was made for {cause}.")


def _without_islands(
    parent: Classifier, card: Card, radius: float, refitted: bool, listener: Listener
) -> SmoothedClassifier:
    """Its `embed` gives the features of one noisy copy. A network that keeps its last layer keeps its size too."""
    voter, architecture = copy.deepcopy(without_end(parent.backbone)), parent.card.architecture
    sigma, (channels, height, width) = sigma_for(parent.card, radius), card.shape
    sides, network_sides = working_sides((height, width), sigma), (height, width)
    if patches := architecture.patches:
        voter.network, network_sides = voter.get_submodule("network.network"), patches.sides
        architecture = architecture.model_copy(update={"patches": None})
        if patches.normal is not None:
            listener.note(
                "The hardened model goes by the whole image and not by its patches, so it misses more small faults."
            )
    features = parent.with_parts(backbone=voter).embed_all(torch.zeros(1, channels, *network_sides)).shape[1]
    too_large = max(sides) <= _TRANSFORMER_SIDE < min(network_sides)
    if refitted and too_large and (smaller := _fewer_patches(architecture, voter)):
        architecture, network_sides = smaller, (_TRANSFORMER_SIDE, _TRANSFORMER_SIDE)
    _adapt(architecture, voter[0], refitted and network_sides == (_TRANSFORMER_SIDE, _TRANSFORMER_SIDE), listener)
    hardening = Hardening(radius=radius, sigma=sigma, sides=sides, network_sides=network_sides, features=features)
    changes = {"hardening": hardening, "head": "gauss", "dim": 1, "islands": None, "lifted": False}
    card = card.model_copy(update={"architecture": architecture.model_copy(update=changes)})
    denoiser = copy.deepcopy(shipped_denoiser(parent.device))
    return SmoothedClassifier.unfitted(parent, card, voter.eval().requires_grad_(False), denoiser)


def _refitted(copies: Tensor, labels: Tensor, classes: int) -> nn.Linear:
    """Logistic regression on centred copies (N, K, d), each of which counts as a K-th of an image."""
    points, each = copies.flatten(0, 1), copies.shape[1]
    layer = fit_linear(points - (mean := points.mean(dim=0)), labels.repeat_interleave(each), classes, _PENALTY * each)
    return linear_layer(layer.weight, layer.bias - layer.weight @ mean)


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
        raise InputError("Hardening this model needs two images of each of its classes: give them with ", DATA, ".")
    bare, count = _without_islands(parent, card, radius, complete, listener), len(data.training)
    noise, copies = bare.noise, min(max(_COPIES, _DRAWS // count), _MOST_COPIES) if complete else 1

    def placed(part: str, copies: int) -> Features:
        def work(image: Tensor, _label: int) -> Tensor:
            return bare.embed_copies(noise, image[None], noise.draw(copies, generator_for(image, "fitting")))

        images = getattr(data, part)
        features = progress.each(f"Embedding noisy copies of the {part} images", images, work)
        if not features.isfinite().all():
            raise InputError("The network's outputs are not finite numbers on noisy copies of these images.")
        return Features.of(features.to(bare.device), images)

    with evaluating(bare):
        training, validation = placed("training", copies), placed("validation", min(copies, _COPIES))
        linear_for = _last_layer(own, training, validation, len(card.classes)) if complete else _kept(own)
        singles = training._replace(penultimate=training.penultimate[:, 0])
        held_out, rejected = validation.penultimate[:, 0], card.recipe["rejected"]
        return fit_islands(
            bare, linear_for, singles, held_out, data.training, listener, cross_fit=True, rejected=rejected
        )
