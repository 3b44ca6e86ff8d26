"""Randomised smoothing (Cohen et al. 2019): a radius for any network's smoothed classifier, with a probability."""

from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor

from gaussviz.certificates.certifier import Certifier
from gaussviz.certificates.noise import NoiseLevel, noise_level, votes
from gaussviz.certificates.proof import SLACK, Proof
from gaussviz.certificates.radii import Prover
from gaussviz.listener import QUIET, Listener
from gaussviz.models.classifier import Classifier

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
