"""A smoothed classifier's proof, which is about its own verdict: within the radius it gives no other decided answer.

That can fail in two ways. The radius may be overstated, or the vote on a changed image may be unlucky. Each gets half
of the stated chance of error.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Generator, Tensor

from gaussviz.certificates.by_smoothing import ABSTAINS, MOST_DRAWS, Smoothing
from gaussviz.certificates.confidence import ALPHA, StoppingRule
from gaussviz.certificates.proof import Proof
from gaussviz.certificates.radii import Prover
from gaussviz.errors import InputError
from gaussviz.listener import QUIET, Listener
from gaussviz.models import voting
from gaussviz.models.classifier import Classifier, evaluating
from gaussviz.models.noise import Noise, generator_for
from gaussviz.models.smoothed import as_smoothed

FIRST_DRAWS, USUAL_DRAWS = 50, 100  # for a first radius, and as a rule


class Vote(Smoothing):
    """By default it stops once it has USUAL_DRAWS, and the radius that the model was built for is settled."""

    alpha = ALPHA - voting.ERROR

    def draws(self, model: Classifier) -> int:
        return self.samples or MOST_DRAWS

    def noise(self, model: Classifier, listener: Listener = QUIET) -> Noise:
        noise = as_smoothed(model).noise
        if self.sigma and not math.isclose(self.sigma, noise.sigma):
            raise InputError(f"A hardened model has its own noise, σ = {noise.sigma:g}: leave sigma out.")
        return noise

    def rule(self, model: Classifier, sigma: float) -> StoppingRule:
        if self.radius or self.samples:
            return super().rule(model, sigma)
        return StoppingRule.doubling(MOST_DRAWS, as_smoothed(model).hardening.radius / sigma, USUAL_DRAWS, self.alpha)

    def answer(self, prover: Prover, noise: Noise, image: Tensor, most: int, rng: Generator) -> tuple[int, bool]:
        found = prover.penultimate(image[None])
        verdict, undecided = prover.head(prover.end.map_features(found)), prover.end.split_votes(found)[1]
        return ABSTAINS if undecided else int(verdict.argmax()), bool(prover.model.is_outlier(verdict))

    def growing(self, prover: Prover, image: Tensor) -> Iterator[Proof]:
        """The L2 proof for one image (C, H, W) after each look from FIRST_DRAWS on. The last is that of `prove`."""
        model, noise = prover.model, self.noise(prover.model)
        for look in self.looks(prover, noise, image, self.rule(model, noise.sigma)):
            if look.last or look.draws >= FIRST_DRAWS:
                yield replace(self.proof_of(model, noise, [look]), growing=not look.last)

    def first(self, prover: Prover, images: Tensor) -> Proof:
        """The quick proof: for each image, the first that `growing` gives."""
        proofs = [next(self.growing(prover, image)) for image in images]
        if not proofs:
            return self.prove(prover, images, "l2")
        label, radii = (torch.cat([getattr(each, part) for each in proofs]) for part in ("label", "radii"))
        return max(proofs, key=lambda each: (each.growing, each.draws)).with_radii(radii, label=label)

    def caveat(self, prover: Prover, listener: Listener = QUIET) -> str:
        return (
            f"This model answers as most copies of the image do under Gaussian noise of σ = "
            f"{self.noise(prover.model).sigma:g}. “Outlier” is one of the answers, and a split vote is undecided. "
            f"Within a radius it gives no other decided answer, with probability {1 - ALPHA:.1%}."
        )


class Copies(NamedTuple):
    """Noisy copies of one image, as a smoothed classifier makes them."""

    noisy: Tensor  # (C, h, w): the first, clipped to be shown
    denoised: Tensor  # the same, as the network gets it
    penultimate: Tensor  # (N, d): the features of all


@torch.no_grad()
def copies_of(model: Classifier, image: Tensor, count: int) -> Copies:
    """Of an image (C, H, W). They are only to be looked at: no proof counts them."""
    noise = as_smoothed(model).noise
    images, draws = image[None].to(model.normalise.mean), noise.draw(count, generator_for(image, "shown"))
    with evaluating(model):
        parts = model.in_batches(count, lambda rows: model.embed_copies(noise, images, draws[rows]))
        noisy, denoised = noise.added(images, draws[:1]), noise(images, draws[:1])
    return Copies(noisy[0].clamp(0, 1).cpu(), denoised[0].clamp(0, 1).cpu(), torch.cat(parts).cpu())
