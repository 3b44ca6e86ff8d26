"""The noise with which a model that is not hardened is smoothed, chosen by what it costs on validation images."""

import hashlib
from collections.abc import Callable
from contextlib import suppress

import torch
from torch import Generator, Tensor

from gaussviz.data.images import Labelled, shuffled
from gaussviz.errors import InputError
from gaussviz.listener import QUIET, Listener
from gaussviz.models.card import Record
from gaussviz.models.classifier import Classifier, evaluating
from gaussviz.models.noise import Noise, working_sides
from gaussviz.store import derived
from gaussviz.store.denoiser import shipped_denoiser
from gaussviz.store.samples import validation_set

SIGMAS = (0.015, 0.03, 0.06, 0.12, 0.25, 0.5)
MOST_COST = 0.05  # the default σ is the largest that loses no more than this share of the validation images
UNMEASURED_SIGMA = {"photo": 0.06, "object": 0.12, "strokes": 0.25}  # by the kind of image, without validation images
_EFFORT = ((32 * 32, 200, 7), (96 * 96, 100, 5), (float("inf"), 40, 3))  # up to so many pixels: images, and draws


class NoiseLevel(Record):
    sigma: float
    denoised: bool = False  # the shipped denoiser stands between the noise and the network
    images: int = 0  # validation images that it was measured on; none where the cost is unmeasured
    clean: int = 0  # of those, how many the network gets right without noise
    smoothed: int = 0  # and how many a majority of its votes under noise does
    model_labelled: bool = False  # their labels are the network's own answers

    def noise(self, model: Classifier) -> Noise:
        _, *sides = shape = model.card.shape
        if not self.denoised:
            return Noise(shape, self.sigma, sides, sides, None)
        return Noise(shape, self.sigma, working_sides(sides, self.sigma), sides, shipped_denoiser(model.device))

    def cost(self) -> str:
        if not self.images:
            return "The noise's cost in accuracy is unknown, as the model's validation images are not on this computer."
        measure = "agreement with the network's own answers" if self.model_labelled else "accuracy"
        return (
            f"With that noise, {measure} on {self.images} validation images goes from "
            f"{self.clean / self.images:.1%} to {self.smoothed / self.images:.1%}."
        )


@torch.no_grad()
def _majority(model: Classifier, noise: Noise, images: Tensor, draws: int, report: Callable[[float], None]) -> Tensor:
    """(N,): the class that is most often the nearest among each image's noisy copies."""
    rng, count = Generator().manual_seed(0), len(images) * draws

    def nearest(rows: slice) -> Tensor:
        report(rows.start / count)
        owners = torch.arange(count)[rows] // draws
        features = model.embed_copies(noise, images[owners], noise.draw(len(owners), rng))
        return model.scores_all(model.map_features(features)).argmax(dim=1).cpu()

    with evaluating(model):
        return torch.cat(model.in_batches(count, nearest)).view(-1, draws).mode(dim=1).values


class _Trial:
    """Tries levels of noise on some validation images."""

    def __init__(self, model: Classifier, sample: Labelled, draws: int, listener: Listener) -> None:
        self.model, self.sample, self.draws, self.listener = model, sample, draws, listener
        self.clean = len(sample.labels)
        if not model.card.model_labelled:
            self.clean = self._right(model.scores_all(model.embed_all(sample.images)).argmax(dim=1))

    @classmethod
    def of(cls, model: Classifier, listener: Listener) -> "_Trial | None":
        _, height, width = model.card.shape
        images, draws = next(effort for pixels, *effort in _EFFORT if height * width <= pixels)
        split = validation_set(model.card.data, model.card.shape)
        return cls(model, split.take(shuffled(len(split))[:images]), draws, listener) if split else None

    def _right(self, answers: Tensor) -> int:
        return int((answers.cpu() == self.sample.labels).sum())

    def _measured(self, sigma: float, denoised: bool) -> NoiseLevel:
        model, title = self.model, f"Measuring what noise of σ = {sigma:g} costs"
        level = NoiseLevel(sigma=sigma, denoised=denoised, model_labelled=model.card.model_labelled)
        answers = _majority(
            model, level.noise(model), self.sample.images, self.draws, lambda done: self.listener.stage(title, done)
        )
        return level.model_copy(update={"images": len(answers), "clean": self.clean, "smoothed": self._right(answers)})

    def level(self, sigma: float, *, denoised: bool = False) -> NoiseLevel:
        """With the denoiser if that helps, or if it is known to: it has been `denoised` at less noise."""
        level = self._measured(sigma, denoised)
        if denoised or level.smoothed >= level.clean or self.model.card.preparation != "photo":
            return level
        return max(level, self._measured(sigma, True), key=lambda each: each.smoothed)

    def best(self) -> NoiseLevel:
        """From the usual σ for such images, up while the cost stays low, or down until it is."""
        start = SIGMAS.index(UNMEASURED_SIGMA[self.model.card.preparation])

        def cheap(level: NoiseLevel) -> bool:
            return level.clean - level.smoothed <= MOST_COST * level.images

        chosen = self.level(SIGMAS[start])
        rising = cheap(chosen)
        for sigma in SIGMAS[start + 1 :] if rising else reversed(SIGMAS[:start]):
            level = self.level(sigma, denoised=rising and chosen.denoised)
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


def noise_level(model: Classifier, sigma: float | None = None, listener: Listener = QUIET) -> NoiseLevel:
    """What `sigma` costs or, without one, the model's default σ and its cost. Measured on first use, and stored."""
    weights_hash = model.weights_hash()
    found = filter(None, (derived.read(weights_hash, stored_as(model, each)) for each in (None, sigma)))
    stored = [NoiseLevel.model_validate_json(content) for content in found]
    if level := next((level for level in stored if sigma in (None, level.sigma)), None):
        return level
    if not (trial := _Trial.of(model, listener)):
        sigma = sigma or UNMEASURED_SIGMA[model.card.preparation]
        return NoiseLevel(sigma=sigma, denoised=any(level.denoised and level.sigma < sigma for level in stored))
    level = trial.level(sigma) if sigma else trial.best()
    with suppress(OSError):  # the models folder may be read-only
        derived.write(weights_hash, stored_as(model, sigma), level.model_dump_json().encode())
    return level


def best_noise_level(model: Classifier, listener: Listener = QUIET) -> NoiseLevel:
    """The default σ, measured afresh."""
    if not (trial := _Trial.of(model, listener)):
        raise InputError(f"The training images of '{model.card.data}' are not on this computer.")
    return trial.best()
