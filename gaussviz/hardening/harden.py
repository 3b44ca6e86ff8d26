"""Hardening a model, and measuring what that gained and what it cost."""

import math
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch
from torch import Tensor

from gaussviz.certificates.by_smoothing import MOST_DRAWS
from gaussviz.certificates.confidence import ALPHA
from gaussviz.certificates.noise_level import NoiseLevel
from gaussviz.certificates.radii import Prover
from gaussviz.certificates.registry import smoothing_for
from gaussviz.data.images import Split, TrainingData, image_hashes, spread_over_classes
from gaussviz.data.sources import DataSource
from gaussviz.errors import InputError
from gaussviz.formats import counted, floored, linf_levels
from gaussviz.hardening.fitting import fit_hardened, sigma_for
from gaussviz.hardening.images import hardening_data
from gaussviz.hardening.progress import Progress
from gaussviz.inference.card_results import measure
from gaussviz.inference.features import images_of, keep_test_features, score_images
from gaussviz.inference.promises import inherited_settings, promise
from gaussviz.listener import QUIET, Listener
from gaussviz.models import voting
from gaussviz.models.card import Card
from gaussviz.models.classifier import Classifier
from gaussviz.models.hashing import tensors_hash
from gaussviz.models.noise import Noise
from gaussviz.models.smoothed import SmoothedClassifier, as_smoothed
from gaussviz.store.catalogue import load, locate
from gaussviz.store.runs import discard_progress, progress_file
from gaussviz.store.user_models import place_for, save_model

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
        "added_classes": parent.card.provenance.added_classes,
        "vote": voting.VERSION,
    } | inherited_settings(parent.card)
    return parent.card.model_copy(
        update=vars(data.description) | {"method": "hardened", "recipe": recipe, "results": {}}
    )


def _key(parent: Classifier, data: TrainingData, radius: float) -> str:
    parts = {"training": data.training, "validation": data.validation, "test": data.test}
    images = {name: torch.stack([image_hashes(part), part.labels]) for name, part in parts.items()}
    return f"{parent.weights_hash()} {tensors_hash(images)} {radius} {voting.VERSION}"


def _proven(model: Classifier, noise: Noise, images: Split, radius: float, title: str, progress: Progress) -> float:
    """The share that is right, accepted where “outlier” is an answer, and proven to stay so."""
    holds = partial(smoothing_for(model, radius=radius, samples=MOST_DRAWS // 2).reaches_radius, Prover(model), noise)
    found = progress.each(title, images, lambda *each: torch.tensor(holds(*each)), *model.head.parameters())
    return float(found.double().mean())


def _original_results(parent: Classifier, data: TrainingData, progress: Progress) -> dict[str, float]:
    """Its card has them if it was measured on these very images."""

    def answer(image: Tensor, _label: int) -> Tensor:
        scored = score_images(parent, image[None])
        return torch.cat([scored.predicted, scored.outlier.long()])

    card, test = parent.card, data.test
    if (card.data, card.results.get("test_images")) == (
        data.description.data,
        len(test),
    ) and "test_rejected" in card.results:
        right, rejected = card.results.get("test_accuracy", 1), card.results["test_rejected"]
    else:
        labels, at_sea = progress.each("Testing the original", test, answer).T
        right, rejected = (float(each.double().mean()) for each in (labels == test.labels, at_sea))
    return {"original_right": right, "original_rejected": rejected}


def _gain(parent: Classifier, model: SmoothedClassifier, sample: Split, progress: Progress) -> dict[str, float]:
    plain, radius = NoiseLevel(sigma=model.hardening.sigma).noise(parent), model.hardening.radius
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
    path = place_for(name, force)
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
    results = _gain(parent, as_smoothed(hardened), _sample(used.test, _PROVEN[small]), progress)
    results |= _original_results(parent, used, progress)
    hardened.card, hardened.seen = hardened.card.model_copy(update={"results": results}), parent.seen
    measure(hardened, used, validation, test, listener)
    is_new = images_of(hardened, whole.description.data) is None
    save_model(hardened, path, force, whole if is_new else None, listener)
    if path:
        discard_progress(progress_file(path))
        if used.test is whole.test:
            keep_test_features(hardened, test)
    return hardened


def summary(model: Classifier) -> list[str]:
    """Of a model that `harden` has just made."""
    card, hardening = model.card, as_smoothed(model).hardening
    results, (_, height, width) = card.results, card.shape
    right, measured = ("given the original's answer", "agreement") if card.model_labelled else ("right", "accuracy")
    count, levels = results["certified_images"], floored(linf_levels(hardening.radius, math.prod(card.shape)), 2)
    return [
        f"It is built for an L2 radius of {hardening.radius:g} at {height} × {width}, which is {levels} grey levels in "
        f"every pixel. Copies with noise of σ = {hardening.sigma:g} vote, denoised at "
        f"{' × '.join(map(str, hardening.sides))}.",
        f"It proves that radius for {results['certified'] * count:.0f} of {count:.0f} test images, with probability "
        f"{1 - ALPHA:.1%}; those are also {right} and accepted. Smoothing the original with the same noise proves it "
        f"for {results['original_certified'] * count:.0f}.",
        f"That has a cost: on {counted(results['test_images'], 'test image')}, {measured} goes from "
        f"{results['original_right']:.1%} to "
        f"{results[f'test_{measured}']:.1%}, and the share rejected from {results['original_rejected']:.1%} to "
        f"{results['test_rejected']:.1%}, of which {results['test_undecided']:.1%} are undecided. A verdict takes "
        f"{voting.FEWEST} or more passes through the network.",
        *filter(None, [promise(card, "")]),
    ]
