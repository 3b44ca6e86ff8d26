"""Training only a last layer: on an adopted network, or on a pretrained backbone that stays frozen for a few photos."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gaussviz.adoption.islands import ENOUGH, FITTED_IMAGES, Features, extract, fit_islands, rejects_without
from gaussviz.data.images import TrainingData
from gaussviz.device import full_precision
from gaussviz.inference.card_results import measure
from gaussviz.inference.features import ScoredFeatures
from gaussviz.listener import Listener
from gaussviz.models.card import Card
from gaussviz.models.classifier import Classifier
from gaussviz.models.foreign import library_of
from gaussviz.models.foreign.last_layer import linear_layer
from gaussviz.models.foreign.library import InputSpec
from gaussviz.models.pretrained import Pretrained

_PENALTY = 0.005  # on the squared weights, beside the summed loss, with features of length 1 on average
_NEW_PENALTY = 0.05  # the same for an output that is added
_ITERATIONS = 100
_TUNING_BATCH, _TUNING_RATE = 32, 0.002


def _minimise(loss: Callable[[], Tensor], parameters: list[Tensor]) -> None:
    optimiser = torch.optim.LBFGS(parameters, max_iter=_ITERATIONS, history_size=10, line_search_fn="strong_wolfe")

    def step() -> Tensor:
        optimiser.zero_grad()
        (value := loss()).backward()
        return value

    optimiser.step(step)


@torch.enable_grad()
def fit_linear(features: Tensor, labels: Tensor, classes: int, penalty: float = _PENALTY) -> nn.Linear:
    """Logistic regression. An image of a class that is n times rarer than the commonest counts √n times."""
    scale = features.norm(dim=1).mean().clamp(min=1e-12)
    counts = labels.bincount(minlength=classes).clamp(min=1)
    points, rarity = features / scale, (counts.max() / counts).sqrt()
    weight, bias = (features.new_zeros(shape).requires_grad_() for shape in ((classes, features.shape[1]), (classes,)))

    def loss() -> Tensor:
        summed = F.cross_entropy(F.linear(points, weight, bias), labels, rarity, reduction="sum")
        return (summed + penalty * (weight.square().sum() + bias.square().sum())) / len(labels)

    _minimise(loss, [weight, bias])
    return linear_layer(weight.detach() / scale, bias.detach())


@torch.enable_grad()
def with_new_output(linear: nn.Linear, features: Tensor, labels: Tensor) -> nn.Linear:
    """One more output, for the highest label. The others stay, so no image moves from one old class to another.

    It starts as the output of the old classes that its images pass for, and learns what sets them apart.
    """
    logits, is_new = linear(features), labels == linear.out_features
    shares = logits[is_new].softmax(dim=1).mean(dim=0)
    middle = features.mean(dim=0)
    scale = (features - middle).norm(dim=1).mean().clamp(min=1e-12)
    points, gaps = (features - middle) / scale, logits @ shares - logits.amax(dim=1)
    counts = labels.bincount()
    rarity = torch.where(is_new, counts.max() / counts[-1], 1)
    weight, bias = (features.new_zeros(shape).requires_grad_() for shape in (features.shape[1:], (1,)))

    def loss() -> Tensor:
        summed = F.binary_cross_entropy_with_logits(
            gaps + points @ weight + bias, 1.0 * is_new, rarity, reduction="sum"
        )
        return (summed + _NEW_PENALTY * weight.square().sum()) / len(labels)

    _minimise(loss, [weight, bias])
    row = weight.detach() / scale
    offset = shares @ linear.bias + bias.detach() - row @ middle
    return linear_layer(
        torch.cat([linear.weight, (shares @ linear.weight + row)[None]]), torch.cat([linear.bias, offset])
    )


@torch.enable_grad()
def tune_linear(linear: nn.Linear, features: Tensor, labels: Tensor, epochs: int) -> nn.Linear:
    """A copy after some epochs of cross-entropy, in steps that are small beside its weights."""
    tuned = linear_layer(linear.weight.clone(), linear.bias.clone()).requires_grad_()
    optimiser = torch.optim.Adam(tuned.parameters(), _TUNING_RATE * float(linear.weight.square().mean().sqrt()))
    rng = torch.Generator().manual_seed(0)
    for _ in range(epochs):
        for rows in torch.randperm(len(labels), generator=rng).to(labels.device).split(_TUNING_BATCH):
            optimiser.zero_grad()
            F.cross_entropy(tuned(features[rows]), labels[rows]).backward()
            optimiser.step()
    return tuned.requires_grad_(False)


_MOST_LEFT_OUT = 10  # classes; each takes six fits of the last layer
_MANY = 2000  # images


def input_side(backbone: Pretrained, usual: int, count: int) -> int:
    """For so many images of this usual side."""
    return backbone.small_side if count > _MANY and usual <= backbone.small_side else backbone.side


def download_backbone(backbone: Pretrained, side: int) -> torch.nn.Module:
    """In float16's precision, which halves each checkpoint."""
    architecture = backbone.architecture(side)
    return library_of(architecture).download(architecture).half().float()


@torch.no_grad()
def _altered(model: Classifier, data: TrainingData, flip: bool, noise: float, seed: int, listener: Listener) -> Tensor:
    """The features of each training image once more: mirrored, or noisy, or both."""
    rng, parts = torch.Generator().manual_seed(seed), []
    for number, (images, _) in enumerate(data.training.batches(model.batch)):
        listener.stage("Placing altered copies", number * model.batch / len(data.training))
        images = images.flip(3) if flip else images
        parts.append(model.embed_all(images + noise * torch.randn(images.shape, generator=rng)))
    return torch.cat(parts)


def train_frozen(
    backbone: Pretrained,
    network: torch.nn.Module,
    data: TrainingData,
    device: torch.device,
    listener: Listener,
    *,
    flip: bool = False,
    noise: float = 0,
    seed: int = 0,
) -> tuple[Classifier, Tensor]:
    """The model and its test images' penultimate features. `network` is from `download_backbone`."""
    described, architecture = data.description, backbone.architecture(data.description.shape[1])
    input_spec = library_of(architecture).input_spec(architecture.name) or InputSpec()
    recipe = {"frozen_backbone": backbone.network, "flip": flip, "noise": noise}
    card = Card(
        **vars(described),
        method="gauss",
        architecture=architecture,
        recipe=recipe,
        seed=seed,
    )
    with torch.random.fork_rng(devices=[]):
        bare = Classifier(card, network).to(device).eval().requires_grad_(False)
    bare.normalise.set(input_spec.mean, input_spec.std)
    data = replace(data, training=data.training.at_most(max(FITTED_IMAGES, 100 * len(described.classes))))
    training, validation, test = (
        extract(bare, getattr(data, part), f"Placing the {part} images", listener)
        for part in ("training", "validation", "test")
    )
    views = [training.penultimate, *([_altered(bare, data, flip, noise, seed, listener)] if flip or noise else [])]

    def linear_for(rows: Tensor) -> torch.nn.Linear:
        labels = training.labels[rows].repeat(len(views))
        return fit_linear(torch.cat([view[rows] for view in views]), labels, len(described.classes))

    with full_precision():
        few = len(data.validation) < ENOUGH
        model = fit_islands(bare, linear_for, training, validation.penultimate, data.training, listener, cross_fit=few)
    if can_leave_classes_out(model) and (left_out := leave_classes_out(model, test, listener)):
        rejected = torch.cat([by_islands for by_islands, _ in left_out.values()])
        results = {"unseen_class_rejected": float(rejected.double().mean()), "unseen_class_images": len(rejected)}
        model.card = model.card.model_copy(update={"results": results})
    measure(model, data, validation.penultimate, test.penultimate, listener)
    return model, test.penultimate


def is_frozen(model: Classifier) -> bool:
    """Such a backbone has learnt nothing of the training images, so their features are like those of any others."""
    return model.islands is not None and model.card.provenance.adopted is None and model.card.architecture.headless


def can_leave_classes_out(model: Classifier) -> bool:
    """Only from a frozen backbone can one be taken out again."""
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
