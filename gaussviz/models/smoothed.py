"""A hardened model: noisy copies of an image are denoised and classified, and their vote is the answer."""

import copy
from collections import OrderedDict
from typing import Any, Self

import torch
from torch import Tensor, nn

from gaussviz.models import voting
from gaussviz.models.backbones import build_backbone, traits_of, without_end
from gaussviz.models.card import Card, Hardening
from gaussviz.models.classifier import Classifier, evaluating
from gaussviz.models.denoiser import Denoiser
from gaussviz.models.island_features import island_layer
from gaussviz.models.noise import Noise, generator_for

_WITH_GRADIENT = 5  # copies; the gradient of one alone would lead an attack astray
_OFFSHORE = 1.1  # an undecided image's log-confidences are at most so many times log τ


class SmoothedClassifier(Classifier):
    """The `voter` gives each copy's features, and the `backbone` has only what follows the vote.

    Its `trunk` gives the features of a typical copy, with one more column that is 1 where the vote is undecided.
    Whatever takes those also takes the features of single copies, which lack that column.
    """

    @classmethod
    def unfitted(cls, parent: Classifier, card: Card, voter: nn.Sequential, denoiser: nn.Module) -> Self:
        """With the `parent`'s normalisation. Until it has islands to vote with, one copy stands for an image."""
        model = cls.__new__(cls)
        vars(model).update(vars(parent.with_parts(normalise=copy.deepcopy(parent.normalise))))
        model.card, model.traits = card, traits_of(card.architecture)
        model.backbone = model._behind(voter, denoiser)
        return model

    @property
    def hardening(self) -> Hardening:
        assert self.card.architecture.hardening
        return self.card.architecture.hardening

    def _built(self, network: nn.Module | None) -> nn.Sequential:
        plain = self.card.architecture.model_copy(
            update={"dim": self.penultimate_dim, "islands": None, "lifted": False}
        )
        shape = (self.card.shape[0], *self.hardening.network_sides)
        return self._behind(without_end(build_backbone(shape, plain, network)), Denoiser())

    def _behind(self, voter: nn.Sequential, denoiser: Any) -> nn.Sequential:
        """The backbone that follows this voter and its noise."""
        card, hardening = self.card, self.hardening
        self.noise = Noise(card.shape, hardening.sigma, hardening.sides, hardening.network_sides, denoiser)
        self.voter: nn.Module = voter
        layers = OrderedDict[str, nn.Module](network=nn.Identity())
        if sizes := card.architecture.islands:
            layers["islands"] = island_layer(card.architecture, hardening.features, len(card.classes), sizes)
        self._judges = (layers.get("islands"),)  # no submodule: the `trunk` gives no φ, and must still take the vote
        return nn.Sequential(layers)

    @property
    def layers(self) -> nn.Module:
        return self.voter

    @property
    def penultimate_dim(self) -> int:
        return self.hardening.features

    def with_parts(self, **parts: nn.Module) -> Self:
        other = super().with_parts(**parts)
        if other.islands is not None:
            other._judges = (other.islands,)
        return other

    def with_layers(self, layers: nn.Module) -> Self:
        return self.with_parts(voter=layers)

    def split_votes(self, found: Tensor) -> tuple[Tensor, Tensor]:
        return found[:, : self.penultimate_dim], (found[:, self.penultimate_dim :] > 0.5).any(dim=1)

    def map_features(self, penultimate: Tensor) -> Tensor:
        """An undecided image is lifted out to sea, so that whatever reads its confidence finds an outlier."""
        if self.islands is None:
            return penultimate
        features, undecided = self.split_votes(penultimate)
        votes, height = self.islands(features).tensor_split([-1], dim=1)
        least = (-_OFFSHORE * self.head.log_tau / self.head.get_parameter("gamma").min()).sqrt()
        return torch.cat([votes, height + (undecided[:, None] * (least - height).clamp(min=0)).detach()], dim=1)

    def logits(self, penultimate: Tensor) -> Tensor:
        return super().logits(self.split_votes(penultimate)[0])

    def votes(self, log_confidences: Tensor) -> Tensor:
        """“Outlier” is one of the answers."""
        return log_confidences.argmax(dim=1).masked_fill(self.is_outlier(log_confidences), voting.SEA)

    def embed(self, images: Tensor) -> Tensor:
        """One image at a time, so that no other in the batch can change a rounding, and with that a vote."""
        images = images.to(self.normalise.mean)
        found = [self._voted(image) for image in images]
        return self.map_features(torch.stack(found) if found else images.new_zeros(0, self.penultimate_dim))

    def _voted(self, image: Tensor) -> Tensor:
        """The gradient is that of the mean of the first copies."""
        rng, (islands,) = generator_for(image, "verdict"), self._judges

        def draw(count: int) -> Tensor:
            sizes = map(len, torch.arange(count).split(voting.FEWEST))
            return torch.cat([self.embed_copies(self.noise, image[None], self.noise.draw(n, rng)) for n in sizes])

        if islands is None:
            return draw(1)[0]

        def judge(features: Tensor) -> tuple[Tensor, Tensor]:
            return self.votes(log_confidences := self.head(islands(features))), log_confidences

        first = draw(_WITH_GRADIENT)
        with torch.no_grad():
            election = voting.elect(first.detach(), draw, judge)
        mean = first.mean(dim=0)
        return torch.cat([election.features + (mean - mean.detach()), mean.new_tensor([not election.decided])])

    @torch.no_grad()
    def deciding_confidence(self, image: Tensor) -> Tensor:
        """The log-confidence that three copies in four of an image (C, H, W) reach. A vote accepts about from there."""
        draws = self.noise.draw(voting.FEWEST, generator_for(image, "threshold"))
        with evaluating(self):
            copies = self.head(self.map_features(self.embed_copies(self.noise, image[None], draws)))
        return copies.amax(dim=1).quantile(0.25).cpu()

    def random_inputs(self, count: int) -> dict[str, Tensor]:
        return {"noise": self.noise.draw(count, torch.Generator().manual_seed(0))}

    def one_pass(self, images: Tensor, *random_inputs: Tensor) -> Tensor:
        """Of one noisy copy of each image."""
        return super().one_pass(self.noise(images, *random_inputs))

    def export_metadata(self) -> dict[str, Any]:
        tests = ", ".join(f"{level:.3g} after {count}" for count, level in voting.LEVELS.items())
        rule = (
            "Each row is one vote, not the model's answer. Give 'noise' fresh standard normal values of shape "
            f"(N, {', '.join(map(str, self.noise.shape))}), unscaled and unclipped, and repeat the image N times. A "
            "row votes “outlier” if it is one, and otherwise for its label. Test the commonest vote against the "
            f"runner-up with a one-sided binomial test, at a level of {tests} rows in all. The first test that passes "
            "makes that vote the answer. If none does, the answer is undecided, which counts as an outlier. For a "
            "radius, fix N beforehand, count the answer's votes on new noise, and take the one-sided Clopper–Pearson "
            f"lower bound p of their share at α = {voting.ERROR:g}. If p > ½, a change to 'images' that is shorter in "
            f"L2 than {self.noise.sigma:g} × Φ⁻¹(p) gets no other decided answer, with probability "
            f"{1 - 2 * voting.ERROR:.1%}."
        )
        return {"sigma": self.noise.sigma, "noise_shape": self.noise.shape, "voting": rule}


def build_classifier(card: Card, network: nn.Module | None = None) -> Classifier:
    """Of the kind that the card describes, with untrained weights."""
    return (SmoothedClassifier if card.architecture.hardening else Classifier)(card, network)


def as_smoothed(model: Classifier) -> SmoothedClassifier:
    """For a model whose traits say that it is one."""
    assert isinstance(model, SmoothedClassifier)
    return model
