"""Randomised smoothing (Cohen et al. 2019): a radius for any network's smoothed classifier, and the noise for it."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from typing import Annotated

import torch
from pydantic import Field
from torch import Generator, Tensor

from gaussviz.certificates.certifier import Certifier
from gaussviz.certificates.proof import SLACK, Proof
from gaussviz.certificates.radii import Prover
from gaussviz.data.images import Labelled, shuffled
from gaussviz.errors import InputError
from gaussviz.listener import QUIET, Listener
from gaussviz.models.card import Record
from gaussviz.models.classifier import Classifier, evaluating
from gaussviz.store import derived
from gaussviz.store.samples import validation_set

SIGMAS = (0.015, 0.03, 0.06, 0.12, 0.25, 0.5)
MOST_COST = 0.05  # the default σ is the largest that loses no more than this share of the validation images
UNMEASURED_SIGMA = {"photo": 0.06, "object": 0.12, "strokes": 0.25}  # by the kind of image, without validation images
_EFFORT = ((32 * 32, 200, 7), (96 * 96, 100, 5), (float("inf"), 40, 3))  # up to so many pixels: images, and draws


class NoiseLevel(Record):
    sigma: float
    images: int = 0  # validation images that it was measured on; none where the cost is unmeasured
    clean: int = 0  # of those, how many the network gets right without noise
    smoothed: int = 0  # and how many a majority of its votes under noise does
    model_labelled: bool = False  # their labels are the network's own answers

    def cost(self) -> str:
        if not self.images:
            return "The noise's cost in accuracy is unknown: the model's validation images are not on this computer."
        measure = "agreement with the network's own answers" if self.model_labelled else "accuracy"
        return (
            f"With that noise, {measure} on {self.images} validation images goes from "
            f"{self.clean / self.images:.1%} to {self.smoothed / self.images:.1%}."
        )


@torch.no_grad()
def votes(
    model: Classifier,
    images: Tensor,
    sigma: float,
    draws: int,
    rng: Generator,
    report: Callable[[float], None] = lambda _: None,
) -> Tensor:
    """(N, c): how many of each image's noisy copies have each class as their nearest. `report` hears the share done."""
    classes, count, images = len(model.classes), len(images) * draws, images.cpu().float()
    tally = torch.zeros(len(images), classes, dtype=torch.long)

    def vote(rows: slice) -> None:
        owners = torch.arange(rows.start, min(rows.stop, count)) // draws
        noise = sigma * torch.randn((len(owners), *images.shape[1:]), generator=rng)  # never clipped to [0, 1]
        nearest = model(images[owners] + noise).argmax(dim=1).cpu()
        tally.index_put_((owners, nearest), torch.ones_like(owners), accumulate=True)
        report(min(rows.stop / count, 1))

    with evaluating(model):
        model.in_batches(count, vote)
    return tally


def _sample(model: Classifier) -> tuple[Labelled, int] | None:
    """Some validation images, and how many draws each gets."""
    _, height, width = model.card.shape
    images, draws = next(effort for pixels, *effort in _EFFORT if height * width <= pixels)
    split = validation_set(model.card.data, model.card.shape)
    return (split.take(shuffled(len(split))[:images]), draws) if split else None


def _measure(model: Classifier, sample: Labelled, draws: int, sigma: float, listener: Listener) -> NoiseLevel:
    def right(noise: float, count: int) -> int:
        title = f"Measuring what noise of σ = {sigma:g} costs"
        tally = votes(
            model, sample.images, noise, count, Generator().manual_seed(0), lambda done: listener.stage(title, done)
        )
        return int((tally.argmax(dim=1) == sample.labels).sum())

    labelled, count = model.card.model_labelled, len(sample.labels)
    clean = count if labelled else right(0, 1)
    return NoiseLevel(sigma=sigma, images=count, smoothed=right(sigma, draws), clean=clean, model_labelled=labelled)


def _choose(model: Classifier, sample: Labelled, draws: int, listener: Listener) -> NoiseLevel:
    """From the usual σ for such images, up while the cost stays low, or down until it is."""
    start = SIGMAS.index(UNMEASURED_SIGMA[model.card.preparation])

    def cheap(level: NoiseLevel) -> bool:
        return level.clean - level.smoothed <= MOST_COST * level.images

    chosen = _measure(model, sample, draws, SIGMAS[start], listener)
    rising = cheap(chosen)
    for sigma in SIGMAS[start + 1 :] if rising else reversed(SIGMAS[:start]):
        level = _measure(model, sample, draws, sigma, listener)
        if rising and not cheap(level):
            break
        chosen = level
        if not rising and cheap(level):
            break
    return chosen


def stored_as(model: Classifier, sigma: float | None) -> str:
    """The same weights may come with other images or another order of classes."""
    data = hashlib.sha256(repr((model.card.data, model.classes)).encode()).hexdigest()[:8]
    return f"noise-{sigma or 'default'}-{data}.json"


def _stored(model: Classifier, sigma: float | None) -> NoiseLevel | None:
    weights_hash = model.weights_hash()
    found = filter(None, (derived.read(weights_hash, stored_as(model, each)) for each in (None, sigma)))
    levels = map(NoiseLevel.model_validate_json, found)
    return next((level for level in levels if sigma in (None, level.sigma)), None)


def noise_level(model: Classifier, sigma: float | None = None, listener: Listener = QUIET) -> NoiseLevel:
    """What `sigma` costs or, without one, the model's default σ and its cost. Measured on first use, and stored."""
    if level := _stored(model, sigma):
        return level
    if not (sample := _sample(model)):
        return NoiseLevel(sigma=sigma or UNMEASURED_SIGMA[model.card.preparation])
    level = _measure(model, *sample, sigma, listener) if sigma else _choose(model, *sample, listener)
    with suppress(OSError):  # the models folder may be read-only
        derived.write(model.weights_hash(), stored_as(model, sigma), level.model_dump_json().encode())
    return level


def best_noise_level(model: Classifier, listener: Listener = QUIET) -> NoiseLevel:
    """The default σ, measured afresh."""
    if not (sample := _sample(model)):
        raise InputError(f"The training images of '{model.card.data}' are not on this computer.")
    return _choose(model, *sample, listener)


ALPHA = 0.001  # the chance that an image's statement is false
ABSTAINS = -1
MOST_SAMPLES = 10_000_000


def lowest_share(count: Tensor, draws: int) -> Tensor:
    """The one-sided Clopper–Pearson bound: the true share is lower with a chance of at most ALPHA."""
    from scipy.special import betaincinv  # slow to import

    hits = count.double().numpy()
    return torch.from_numpy(betaincinv(hits, draws - hits + 1, ALPHA)).nan_to_num(0)


class Smoothing(Certifier):
    name = "smoothing"
    title = "randomised smoothing"
    deterministic = False

    sigma: Annotated[float, Field(gt=0, le=10)] | None = None  # of the noise; by default the model's own
    samples: Annotated[int, Field(ge=10, le=MOST_SAMPLES)] | None = None  # noisy copies; fewer could prove nothing
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0

    def draws(self, model: Classifier) -> int:
        _, height, width = model.card.shape
        return self.samples or (1000 if height * width <= 32 * 32 else 300 if height * width <= 96 * 96 else 100)

    def level(self, model: Classifier, listener: Listener = QUIET) -> NoiseLevel:
        return noise_level(model, self.sigma, listener)

    def prove(self, prover: Prover, images: Tensor, norm: str, listener: Listener = QUIET) -> Proof:
        """The class is picked on draws of its own, and the count is looked at once."""
        model, rng = prover.model, torch.Generator().manual_seed(self.seed)
        sigma, draws = self.sigma or self.level(model, listener).sigma, self.draws(model)
        label, count = torch.zeros(2, len(images), dtype=torch.long)
        for number, image in enumerate(images):

            def report(done: float, number: int = number) -> None:
                listener.stage("Classifying noisy copies", (number + done) / len(images))

            report(0)
            label[number] = votes(model, image[None], sigma, min(max(draws // 10, 16), 100), rng).argmax()
            count[number] = votes(model, image[None], sigma, draws, rng, report)[0, label[number]]
        share = lowest_share(count, draws)
        radius = sigma * torch.special.ndtri(share).clamp(min=0) * (1 - SLACK)
        radii = torch.stack([radius, radius, radius, torch.zeros_like(radius)], dim=1)
        label = label.masked_fill(share <= 0.5, ABSTAINS)
        proof = Proof.of(label, radii, method=self.name, probability=1 - ALPHA, sigma=sigma)
        proof = proof.in_norm(norm, images.shape[1:].numel())
        return proof.without_shores() if model.head.has_sea else proof  # a vote is for the nearest class, at sea or not

    def caveat(self, prover: Prover, listener: Listener = QUIET) -> str:
        level = self.level(prover.model, listener)
        sea = ", and never “outlier”" if prover.head.has_sea else ""
        return (
            f"A smoothing radius holds with probability {1 - ALPHA:.1%}. It is about the smoothed classifier, which "
            f"answers with the class that is most often the nearest under Gaussian noise of σ = {level.sigma:g}{sea}. "
            f"{level.cost()}"
        )
