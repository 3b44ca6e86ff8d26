"""Randomised smoothing (Cohen et al. 2019): a radius for the answer that most noisy copies of an image get.

A hardened model is that smoothed classifier, so its own verdict is what is proven, and the sea is one more answer.
"""

import math
from collections.abc import Callable, Iterator
from typing import Annotated, NamedTuple

import torch
from pydantic import Field
from torch import Generator, Tensor

from gaussviz.certificates.certifier import Certifier
from gaussviz.certificates.confidence import ALPHA, StoppingRule
from gaussviz.certificates.noise_level import NoiseLevel, best_noise_level, noise_level, stored_as  # noqa: F401
from gaussviz.certificates.proof import Proof
from gaussviz.certificates.radii import Prover
from gaussviz.errors import InputError
from gaussviz.listener import QUIET, Listener
from gaussviz.models.classifier import Classifier, evaluating
from gaussviz.models.noise import Noise, generator_for
from gaussviz.models.voting import SEA, votes_of

ABSTAINS = -1
MOST_SAMPLES = 10_000_000
# A hardened model's draws: for a first radius, as a rule, and where it is still open whether its radius is reached.
FIRST_DRAWS, USUAL_DRAWS, MOST_DRAWS = 50, 100, 400
_BATCHES = 4  # a photo's copies go through the network in batches so many times the usual size


class Look(NamedTuple):
    """Where one image's proof stands."""

    label: int  # the class that it is about; for an outlier, the nearest
    at_sea: bool
    radius: float  # L2
    draws: int


@torch.no_grad()
def _votes(
    model: Classifier, noise: Noise, image: Tensor, count: int, rng: Generator, report: Callable[[int], None]
) -> Tensor:
    """(count,), on the CPU. `report` hears how many are done. The sea has a vote only in a hardened model."""

    def vote(rows: slice) -> Tensor:
        report(rows.start)
        features = model.embed_copies(noise, image[None], noise.draw(len(range(count)[rows]), rng))
        scores = model.scores_all(model.map_features(features))
        return (scores.argmax(dim=1) if model.noise is None else votes_of(scores, model.is_outlier(scores))).cpu()

    with evaluating(model):
        return torch.cat(model.in_batches(count, vote, _BATCHES if model.batch < 16 else 1))


@torch.no_grad()
def looks_at(
    prover: Prover,
    noise: Noise,
    image: Tensor,
    rule: StoppingRule,
    seed: int = 0,
    report: Callable[[float], None] = lambda _: None,
) -> Iterator[Look]:
    """For one image (C, H, W), with a radius that only grows. The answer is picked first, on draws of its own."""
    model, rng, most = prover.model, generator_for(image, f"proof {seed}"), rule.looks[-1]
    if model.noise is None:
        picking = _votes(model, noise, image, min(max(most // 10, 16), 100), rng, lambda _: None)
        label, at_sea = int(picking.mode().values), False
    else:
        verdict = prover.head(prover.embed(image[None]))
        label, at_sea = int(verdict.argmax()), bool(model.is_outlier(verdict))
    hits, done, proven = 0, 0, 0.0
    for draws in rule.looks:
        votes = _votes(model, noise, image, draws - done, rng, lambda more, done=done: report((done + more) / most))  # type: ignore[misc]
        hits, done = hits + int((votes == (SEA if at_sea else label)).sum()), draws
        proven = max(proven, rule.radius(hits, draws))
        yield Look(label, at_sea, noise.sigma * proven, draws)
        if rule.stops(hits, draws, proven):
            return


def proof_of(model: Classifier, noise: Noise, looks: list[Look]) -> Proof:
    """In L2, from each image's last look."""
    label = torch.tensor([look.label if look.radius else ABSTAINS for look in looks], dtype=torch.long)
    radius = torch.tensor([look.radius for look in looks], dtype=torch.float64)
    ashore = radius * torch.tensor([not look.at_sea for look in looks])
    proof = Proof.of(
        label,
        torch.stack([ashore, ashore, radius, radius - ashore], dim=1),
        method=Smoothing.name,
        probability=1 - ALPHA,
        sigma=noise.sigma,
        draws=max((look.draws for look in looks), default=0),
    )
    return proof.without_shores() if model.head.has_sea and model.noise is None else proof


def growing_proofs(prover: Prover, image: Tensor) -> Iterator[Proof]:
    """A hardened model's L2 proof for one image (C, H, W), after each look. The draws are those of `certify`."""
    noise, rule = prover.model.noise, StoppingRule.doubling(MOST_DRAWS, 0, MOST_DRAWS)
    assert noise is not None
    return (proof_of(prover.model, noise, [look]) for look in looks_at(prover, noise, image, rule))


def first_proof(prover: Prover, images: Tensor) -> Proof:
    """A hardened model's quick proof in L2: the first of those looks that give a radius."""
    noise, rule = prover.model.noise, StoppingRule.doubling(MOST_DRAWS, 0, FIRST_DRAWS)
    assert noise is not None
    return proof_of(prover.model, noise, [[*looks_at(prover, noise, image, rule)][-1] for image in images])


class Smoothing(Certifier):
    name = "smoothing"
    title = "randomised smoothing"
    deterministic = False

    sigma: Annotated[float, Field(gt=0, le=10)] | None = None  # of the noise; by default the model's own
    samples: Annotated[int, Field(ge=10, le=MOST_SAMPLES)] | None = None  # noisy copies; fewer could prove nothing
    radius: Annotated[float, Field(gt=0)] | None = None  # stop once this is proven in L2, or out of reach
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0

    def draws(self, model: Classifier) -> int:
        """The most for one image."""
        _, height, width = model.card.shape
        if self.samples or self.radius or model.noise is not None:
            return self.samples or MOST_DRAWS
        return 1000 if height * width <= 32 * 32 else 300 if height * width <= 96 * 96 else 100

    def noise(self, model: Classifier, listener: Listener = QUIET) -> Noise:
        if model.noise is None:
            return noise_level(model, self.sigma, listener).noise(model)
        if self.sigma and not math.isclose(self.sigma, model.noise.sigma):
            raise InputError(f"A hardened model has its own noise, σ = {model.noise.sigma:g}: leave sigma out.")
        return model.noise

    def rule(self, model: Classifier, sigma: float) -> StoppingRule:
        """Where nothing is to be decided on the way, one look at the end proves the most."""
        if self.radius:
            return StoppingRule.doubling(self.draws(model), self.radius / sigma)
        if (hardening := model.card.architecture.hardening) and not self.samples:
            return StoppingRule.doubling(MOST_DRAWS, hardening.radius / sigma, USUAL_DRAWS)
        return StoppingRule((self.draws(model),))

    def prove(self, prover: Prover, images: Tensor, norm: str, listener: Listener = QUIET) -> Proof:
        noise, looks = self.noise(prover.model, listener), []
        rule = self.rule(prover.model, noise.sigma)
        for number, image in enumerate(images):

            def report(done: float, number: int = number) -> None:
                listener.stage("Classifying noisy copies", (number + done) / len(images))

            looks.append([*looks_at(prover, noise, image, rule, self.seed, report)][-1])
        return proof_of(prover.model, noise, looks).in_norm(norm, images.shape[1:].numel())

    def caveat(self, prover: Prover, listener: Listener = QUIET) -> str:
        if (noise := prover.model.noise) is not None:
            return (
                f"A radius holds with probability {1 - ALPHA:.1%}. This model answers as most copies of the image do "
                f"under Gaussian noise of σ = {noise.sigma:g}, and “outlier” is one of the answers."
            )
        level = noise_level(prover.model, self.sigma, listener)
        denoised = ", taken out again by a denoiser" if level.denoised else ""
        sea = ", and never “outlier”" if prover.head.has_sea else ""
        return (
            f"A smoothing radius holds with probability {1 - ALPHA:.1%}. It is about the smoothed classifier, which "
            "answers with the class that is most often the nearest under Gaussian noise of "
            f"σ = {level.sigma:g}{denoised}{sea}. {level.cost()}"
        )
