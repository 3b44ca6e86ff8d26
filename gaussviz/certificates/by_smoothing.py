"""Randomised smoothing (Cohen et al. 2019): a radius for the answer that most noisy copies of an image get."""

from collections import deque
from collections.abc import Callable, Iterator
from itertools import takewhile
from typing import Annotated, ClassVar, NamedTuple

import torch
from pydantic import Field
from torch import Generator, Tensor

from gaussviz.certificates.certifier import Certifier
from gaussviz.certificates.confidence import ALPHA, StoppingRule
from gaussviz.certificates.noise_level import noise_level
from gaussviz.certificates.proof import Proof
from gaussviz.certificates.radii import Prover
from gaussviz.listener import QUIET, Listener
from gaussviz.models.classifier import Classifier, evaluating
from gaussviz.models.noise import Noise, generator_for
from gaussviz.models.voting import SEA

ABSTAINS = -1
MOST_SAMPLES = 10_000_000
MOST_DRAWS = 400  # where it is still open whether a wanted radius is reached
_BATCHES = 4  # a photo's copies go through the network in batches so many times the usual size


class Look(NamedTuple):
    """Where one image's proof stands."""

    label: int  # the class that it is about; for an outlier, the nearest; ABSTAINS where there is no answer to prove
    at_sea: bool
    radius: float  # L2
    draws: int
    last: bool = True


@torch.no_grad()
def _votes(
    model: Classifier, noise: Noise, image: Tensor, count: int, rng: Generator, report: Callable[[int], None]
) -> Tensor:
    """(count,), on the CPU. `report` hears how many are done."""

    def vote(rows: slice) -> Tensor:
        report(rows.start)
        features = model.embed_copies(noise, image[None], noise.draw(len(range(count)[rows]), rng))
        return model.votes(model.scores_all(model.map_features(features))).cpu()

    with evaluating(model):
        return torch.cat(model.in_batches(count, vote, _BATCHES if model.batch < 16 else 1))


class Smoothing(Certifier):
    name = "smoothing"
    title = "randomised smoothing"
    deterministic = False
    alpha: ClassVar[float] = ALPHA  # the chance that a radius is overstated

    sigma: Annotated[float, Field(gt=0, le=10)] | None = None  # of the noise; by default the model's own
    samples: Annotated[int, Field(ge=10, le=MOST_SAMPLES)] | None = None  # noisy copies; fewer could prove nothing
    radius: Annotated[float, Field(gt=0)] | None = None  # stop once this is proven in L2, or out of reach
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0

    def draws(self, model: Classifier) -> int:
        """The most for one image."""
        _, height, width = model.card.shape
        if self.samples or self.radius:
            return self.samples or MOST_DRAWS
        return 1000 if height * width <= 32 * 32 else 300 if height * width <= 96 * 96 else 100

    def noise(self, model: Classifier, listener: Listener = QUIET) -> Noise:
        return noise_level(model, self.sigma, listener).noise(model)

    def rule(self, model: Classifier, sigma: float) -> StoppingRule:
        """Where nothing is to be decided on the way, one look at the end proves the most."""
        if self.radius:
            return StoppingRule.doubling(self.draws(model), self.radius / sigma, alpha=self.alpha)
        return StoppingRule((self.draws(model),), alpha=self.alpha)

    def answer(self, prover: Prover, noise: Noise, image: Tensor, most: int, rng: Generator) -> tuple[int, bool]:
        """The label to prove, and whether it is as an outlier. It is picked on draws of its own."""
        picking = _votes(prover.model, noise, image, min(max(most // 10, 16), 100), rng, lambda _: None)
        return int(picking.mode().values), False

    @torch.no_grad()
    def looks(
        self,
        prover: Prover,
        noise: Noise,
        image: Tensor,
        rule: StoppingRule,
        report: Callable[[float], None] = lambda _: None,
    ) -> Iterator[Look]:
        """For one image (C, H, W), with a radius that only grows."""
        model, rng, most = prover.model, generator_for(image, f"proof {self.seed}"), rule.looks[-1]
        label, at_sea = self.answer(prover, noise, image, most, rng)
        if label == ABSTAINS:
            yield Look(label, at_sea, 0, 0)
            return
        hits, done, proven = 0, 0, 0.0
        for draws in rule.looks:
            votes = _votes(model, noise, image, draws - done, rng, lambda more, done=done: report((done + more) / most))  # type: ignore[misc]
            hits, done = hits + int((votes == (SEA if at_sea else label)).sum()), draws
            proven = max(proven, rule.radius(hits, draws))
            last = draws == most or rule.stops(hits, draws, proven)
            yield Look(label, at_sea, noise.sigma * proven, draws, last)
            if last:
                return

    def reaches_radius(self, prover: Prover, noise: Noise, image: Tensor, label: int) -> bool:
        """Whether the answer is `label`, or “outlier” for SEA, and is proven to stay so within this `radius`."""
        looks = self.looks(prover, noise, image, self.rule(prover.model, noise.sigma))
        wanted = takewhile(lambda look: (SEA if look.at_sea else look.label) == label, looks)
        return any(look.radius > (self.radius or 0) for look in wanted)

    def proof_of(self, model: Classifier, noise: Noise, looks: list[Look]) -> Proof:
        """In L2, from each image's last look."""
        label = torch.tensor([look.label if look.radius else ABSTAINS for look in looks], dtype=torch.long)
        radius = torch.tensor([look.radius for look in looks], dtype=torch.float64)
        ashore = radius * torch.tensor([not look.at_sea for look in looks])
        proof = Proof.of(
            label,
            torch.stack([ashore, ashore, radius, radius - ashore], dim=1),
            method=self.name,
            probability=1 - ALPHA,
            sigma=noise.sigma,
            draws=max((look.draws for look in looks), default=0),
        )
        return proof.without_shores() if model.head.has_sea and not model.traits.smoothed else proof

    def prove(self, prover: Prover, images: Tensor, norm: str, listener: Listener = QUIET) -> Proof:
        noise, looks = self.noise(prover.model, listener), list[Look]()
        rule = self.rule(prover.model, noise.sigma)
        for number, image in enumerate(images):

            def report(done: float, number: int = number) -> None:
                listener.stage("Classifying noisy copies", (number + done) / len(images))

            looks += deque(self.looks(prover, noise, image, rule, report), maxlen=1)
        return self.proof_of(prover.model, noise, looks).in_norm(norm, images.shape[1:].numel())

    def caveat(self, prover: Prover, listener: Listener = QUIET) -> str:
        level = noise_level(prover.model, self.sigma, listener)
        denoised = ", taken out again by a denoiser" if level.denoised else ""
        sea = ", and never “outlier”" if prover.head.has_sea else ""
        return (
            f"A smoothing radius holds with probability {1 - ALPHA:.1%}. It is about the smoothed classifier, which "
            "answers with the class that is most often the nearest under Gaussian noise of "
            f"σ = {level.sigma:g}{denoised}{sea}. {level.cost()}"
        )
