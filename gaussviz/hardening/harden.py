"""Hardening a model, and measuring what that gained and what it cost."""

import math
from dataclasses import replace
from itertools import takewhile
from pathlib import Path

import torch
from torch import Tensor

from gaussviz.certificates.by_smoothing import MOST_DRAWS, looks_at
from gaussviz.certificates.confidence import ALPHA, StoppingRule
from gaussviz.certificates.noise_level import NoiseLevel
from gaussviz.certificates.radii import Prover
from gaussviz.data.images import Split, TrainingData, image_hashes, spread_over_classes
from gaussviz.data.sources import DataSource
from gaussviz.errors import InputError
from gaussviz.formats import floored, linf_levels
from gaussviz.hardening.fitting import fit_hardened, sigma_for
from gaussviz.hardening.images import hardening_data
from gaussviz.hardening.progress import Progress
from gaussviz.inference.card_results import measure
from gaussviz.inference.features import images_of, keep_test_features, score_images
from gaussviz.listener import QUIET, Listener
from gaussviz.models.card import Card
from gaussviz.models.classifier import Classifier
from gaussviz.models.hashing import tensors_hash
from gaussviz.models.noise import Noise
from gaussviz.store.catalogue import destination, load, locate
from gaussviz.store.runs import discard_progress, progress_file
from gaussviz.store.samples import hold_samples
from gaussviz.store.user_models import save_model

RADIUS = 0.5
# The most images, for a photo of over 64 × 64 pixels and for a smaller one:
_FITTED, _VALIDATED, _TESTED, _PROVEN = (1000, 5000), (100, 500), (300, 1000), (20, 50)


def _sample(images: Split, count: int) -> Split:
    """Its pixels are its own, so that the images left out do not pass for training images."""
    return images if len(images) <= count else Split.of(*images.take(spread_over_classes(images.labels)[:count]))


def _limited(data: TrainingData, small: bool) -> TrainingData:
    training = data.training.at_most(max(_FITTED[small], 10 * len(data.description.classes)))
    validation, test = _sample(data.validation, _VALIDATED[small]), _sample(data.test, _TESTED[small])
    return replace(data, training=training, validation=validation, test=test)


def _card(parent: Classifier, data: TrainingData, model_labelled: bool) -> Card:
    recipe = {
        "hardened_from": parent.weights_hash(),
        "adopted": parent.card.provenance.adopted,
        "model_labelled": model_labelled,
        "fitted_images": len(data.training),
    }
    return parent.card.model_copy(
        update=vars(data.description) | {"method": "hardened", "recipe": recipe, "results": {}}
    )


def _key(parent: Classifier, data: TrainingData, radius: float) -> str:
    parts = {"training": data.training, "validation": data.validation, "test": data.test}
    images = {name: torch.stack([image_hashes(part), part.labels]) for name, part in parts.items()}
    return f"{parent.weights_hash()} {tensors_hash(images)} {radius}"


def _proven(model: Classifier, noise: Noise, images: Split, radius: float, title: str, progress: Progress) -> float:
    """The share that is right, accepted where the sea votes, and proven to stay so."""
    prover, rule = Prover(model), StoppingRule.doubling(MOST_DRAWS // 2, radius / noise.sigma)

    def holds(image: Tensor, label: int) -> Tensor:
        right = takewhile(lambda look: look.label == label and not look.at_sea, looks_at(prover, noise, image, rule))
        return torch.tensor(any(look.radius > radius for look in right))

    return float(progress.each(title, images, holds, *model.head.parameters()).double().mean())


def _original_results(parent: Classifier, data: TrainingData, progress: Progress) -> dict[str, float]:
    """Its card has them if it was measured on these very images."""

    def answer(image: Tensor, _label: int) -> Tensor:
        scored = score_images(parent, image[None])
        return torch.cat([scored.predicted, scored.outlier.long()])

    card, test = parent.card, data.test
    if (card.data, card.results.get("test_images")) == (data.description.data, len(test)):
        right, rejected = card.results.get("test_accuracy", 1), card.results["test_rejected"]
    else:
        labels, at_sea = progress.each("Testing the original", test, answer).T
        right, rejected = (float(each.double().mean()) for each in (labels == test.labels, at_sea))
    return {"original_right": right, "original_rejected": rejected}


def _gain(parent: Classifier, model: Classifier, sample: Split, progress: Progress) -> dict[str, float]:
    hardening = model.card.architecture.hardening
    assert hardening
    assert model.noise is not None
    plain, radius = NoiseLevel(sigma=hardening.sigma).noise(parent), hardening.radius
    return {
        "certified": _proven(model, model.noise, sample, radius, "Certifying some test images", progress),
        "original_certified": _proven(parent, plain, sample, radius, "Smoothing the original", progress),
        "certified_images": len(sample),
    }


@torch.inference_mode(False)
def harden(
    model: Classifier | str | Path,
    data: DataSource | None = None,
    name: str | Path | None = None,
    *,
    radius: float = RADIUS,
    force: bool = False,
    device: str | torch.device | None = None,
    listener: Listener = QUIET,
) -> Classifier:
    """A model that answers by a vote of denoised noisy copies, so that `certify` can prove its answers.

    model: a photo model, or its name. It is left as it is.
    data: images to fit the last layer and the islands to. By default the model's own.
    name: save the result under this name, or at this path. A stopped run with a name goes on where it was.
    radius: the L2 radius to build it for, at the size of the model's input.
    device: for a model that is given by name.
    """
    if not isinstance(model, Classifier | str | Path):
        raise InputError(f"Only a gaussviz model can be hardened, not {type(model).__name__}: adopt it first.")
    path = None if name is None else destination(name, force)
    if path and not isinstance(model, Classifier) and path.resolve() == locate(model).resolve():
        raise InputError("The original stays as it is, so the hardened model needs another name.")
    parent = model if isinstance(model, Classifier) else load(model, device)
    sigma_for(parent.card, radius)
    whole, model_labelled = hardening_data(parent, data, listener)
    used = _limited(whole, small := math.prod(parent.card.shape[1:]) <= 64 * 64)
    progress = Progress(path and progress_file(path), _key(parent, used, radius), listener)
    hardened = fit_hardened(parent, _card(parent, used, model_labelled), used, radius, progress, listener)

    def placed(title: str, images: Split) -> Tensor:
        trunk = hardened.trunk
        return progress.each(
            title, images, lambda image, _: trunk.embed_all(image[None])[0], *hardened.head.parameters()
        )

    validation, test = placed("Voting on the validation images", used.validation), placed("Testing it", used.test)
    results = _gain(parent, hardened, _sample(used.test, _PROVEN[small]), progress)
    results |= _original_results(parent, used, progress)
    hardened.card, hardened.seen = hardened.card.model_copy(update={"results": results}), parent.seen
    measure(hardened, used, validation, test, listener)
    is_new = images_of(hardened, whole.description.data) is None
    if path:
        save_model(hardened, path, force, whole if is_new else None)
        discard_progress(progress_file(path))
        if used.test is whole.test:
            keep_test_features(hardened, test)
    elif is_new:
        hold_samples(whole)
    return hardened


def summary(card: Card) -> list[str]:
    """Of a model that `harden` has just made."""
    hardening, results, (_, height, width) = card.architecture.hardening, card.results, card.shape
    assert hardening
    right, measured = ("given the original's answer", "agreement") if card.model_labelled else ("right", "accuracy")
    count, levels = results["certified_images"], floored(linf_levels(hardening.radius, math.prod(card.shape)), 2)
    return [
        f"It is built for an L2 radius of {hardening.radius:g} at {height} × {width}, which is {levels} grey levels in "
        f"every pixel. Copies with noise of σ = {hardening.sigma:g} vote, denoised at "
        f"{' × '.join(map(str, hardening.sides))}.",
        f"Gained: {results['certified'] * count:.0f} of {count:.0f} test images are {right}, accepted, and proven to "
        f"stay so within that radius, with probability {1 - ALPHA:.1%}. With the same noise the original has "
        f"{results['original_certified'] * count:.0f} {right} and proven.",
        f"Cost: on {results['test_images']:,.0f} test images, {measured} goes from {results['original_right']:.1%} to "
        f"{results[f'test_{measured}']:.1%}, and the share rejected from {results['original_rejected']:.1%} to "
        f"{results['test_rejected']:.1%}. A verdict takes five or more passes through the network.",
    ]
