"""A model of a few photos: a last layer and islands on a pretrained backbone that stays frozen."""

import copy
import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial

import torch
from cachetools import LRUCache, cached
from torch import Tensor, nn

from gaussviz.adoption.islands import ENOUGH, FITTED_IMAGES, Features, extract, fit_islands, rejects_without
from gaussviz.adoption.linear import fit_linear
from gaussviz.adoption.views import View, best_view, views_of
from gaussviz.data.images import TrainingData
from gaussviz.device import full_precision
from gaussviz.inference.card_results import measure
from gaussviz.inference.features import ScoredFeatures
from gaussviz.listener import Listener
from gaussviz.models.card import Architecture, Card
from gaussviz.models.classifier import Classifier
from gaussviz.models.foreign import library_of
from gaussviz.models.foreign.library import InputSpec
from gaussviz.models.pretrained import Pretrained

_MOST_LEFT_OUT = 10  # classes; each takes six fits of the last layer


@cached(LRUCache(1), key=repr)
def _downloaded(architecture: Architecture) -> nn.Module:
    return library_of(architecture).download(architecture).half().float()


def download_backbone(architecture: Architecture) -> nn.Module:
    """In float16's precision, which halves each checkpoint."""
    return copy.deepcopy(_downloaded(architecture))


def input_spec_for(architecture: Architecture) -> InputSpec:
    return library_of(architecture).input_spec(architecture.name) or InputSpec()


def _bare(backbone: Pretrained, data: TrainingData, device: torch.device, fields: dict) -> Classifier:
    architecture = backbone.architecture(data.description.shape[1:], patches=True)
    card = Card(**vars(data.description), method="gauss", architecture=architecture, **fields)
    with torch.random.fork_rng(devices=[]):
        bare = Classifier(card, download_backbone(architecture)).to(device).eval().requires_grad_(False)
    input_spec = input_spec_for(architecture)
    bare.normalise.set(input_spec.mean, input_spec.std)
    return bare


def _altered(view: View, flip: bool, noise: float, seed: int, listener: Listener) -> Tensor:
    """The features of each training image once more: mirrored, or noisy, or both."""
    rng = torch.Generator().manual_seed(seed)

    def alter(images: Tensor) -> Tensor:
        return (images.flip(3) if flip else images) + noise * torch.randn(images.shape, generator=rng).to(images)

    return view.read(view.data.training, "Embedding altered copies", listener, alter)


def train_frozen(
    backbone: Pretrained,
    framings: Iterable[TrainingData],
    device: torch.device,
    listener: Listener,
    *,
    flip: bool = False,
    noise: float = 0,
    seed: int = 0,
) -> tuple[Classifier, Tensor, TrainingData]:
    """The model, its test images' penultimate features, and the data as it frames them.

    framings: the same images, cropped or scaled in each way that may be tried, from the cheapest.
    """
    wholes: dict[str, TrainingData] = {}

    def views() -> Iterator[View]:
        for whole in framings:
            (_, height, width), classes = whole.description.shape, len(whole.description.classes)
            recipe = {"frozen_backbone": backbone.network, "flip": flip, "noise": noise}
            recipe |= {"fault_kinds": whole.faults.classes} if whole.faults else {}
            data = replace(whole, training=whole.training.at_most(max(FITTED_IMAGES, 100 * classes)))
            title = (
                f"Trying {height} × {width} pixels of the whole frame" if wholes else "Embedding the training images"
            )
            wholes[whole.description.data] = whole
            yield from views_of(_bare(backbone, data, device, {"recipe": recipe, "seed": seed}), data, title, listener)

    view = best_view(views(), listener)
    bare, data, training = view.model, view.data, view.training(listener)
    validation, test = (
        extract(bare, getattr(data, part), f"Embedding the {part} images", listener) for part in ("validation", "test")
    )
    versions = [training.penultimate, *([_altered(view, flip, noise, seed, listener)] if flip or noise else [])]

    def linear_for(rows: Tensor) -> nn.Linear:
        labels = training.labels[rows].repeat(len(versions))
        return fit_linear(torch.cat([each[rows] for each in versions]), labels, len(bare.classes))

    with full_precision():
        few = len(data.validation) < ENOUGH
        model = fit_islands(bare, linear_for, training, validation.penultimate, data.training, listener, cross_fit=few)
    if can_leave_classes_out(model) and (left_out := leave_classes_out(model, test, listener)):
        rejected = torch.cat([by_islands for by_islands, _ in left_out.values()])
        results = {"unseen_class_rejected": float(rejected.double().mean()), "unseen_class_images": len(rejected)}
        model.card = model.card.model_copy(update={"results": results})
    measure(model, data, validation.penultimate, test.penultimate, listener)
    return model, test.penultimate, wholes[data.description.data]


def is_frozen(model: Classifier) -> bool:
    """Such a backbone has learnt nothing of the training images, so their features are like those of any others."""
    return model.islands is not None and model.card.provenance.adopted is None and model.card.architecture.headless


def can_leave_classes_out(model: Classifier) -> bool:
    """Only from a frozen backbone can one be taken out again, and not from a bank of patches."""
    if model.card.architecture.normal_class is not None:
        return False
    return is_frozen(model) and model.reference is not None and len(model.reference.labels.unique()) >= 3


def leave_classes_out(
    model: Classifier, test: Features | ScoredFeatures, listener: Listener
) -> dict[int, tuple[Tensor, Tensor]]:
    """By class: which of its `test` images a model of the other classes rejects, and which plain kNN does.

    That is what to expect of a new class which is like the known ones. Of many classes, ten are spread over the list.
    """
    assert model.reference
    features, labels, groups = (part.to(model.device) for part in model.reference)
    tested, found = test.labels.unique().tolist(), {}
    for number, left in enumerate(chosen := tested[:: math.ceil(len(tested) / _MOST_LEFT_OUT)]):
        listener.stage("Leaving each class out in turn", number / len(chosen))
        classes, renumbered = labels[labels != left].unique(return_inverse=True)
        others = Features(features[labels != left].float(), renumbered, groups[labels != left])
        strange = test.penultimate[test.labels == left].to(model.device)
        with full_precision():
            found[left] = rejects_without(model, partial(_fitted_to, others, len(classes)), others, strange)
    return found


def _fitted_to(training: Features, classes: int, rows: Tensor) -> nn.Linear:
    return fit_linear(training.penultimate[rows], training.labels[rows], classes)
