"""Whether a network hides its gradient ("gradient masking"), and which gradients to follow if it does.

Only the user's own code is examined, on a few images. All looks at the network's logits, so a sea plays no part.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from gaussviz.attacks.geometry import LINF
from gaussviz.attacks.objectives import best_other
from gaussviz.attacks.pgd import ALL, Objective, decaying, gradient_at, pgd
from gaussviz.attacks.straight_through import Guided, guided
from gaussviz.models.classifier import Classifier
from gaussviz.models.heads import pick
from gaussviz.models.layers import is_altered

PROBES = 4  # images
DRAWS = 8  # of a random network, for each answer and each gradient
_NUDGE, _STRIDE = 1e-3, 8 / 255  # of each pixel: to check a gradient's slope, and to compare two gradients
_LEEWAY = 10  # the factor by which an honest gradient's forecast for a nudge may be out
_UNBOUNDED_STEPS = 30


class Masking(NamedTuple):
    guides: tuple[Classifier, ...]  # the model's answers with other gradients, the most promising first
    random: bool


def may_mask(model: Classifier) -> bool:
    """Our own backbones and the libraries' hide nothing, unless something has been hooked on."""
    return model.traits.own_code or any(map(is_altered, model.modules()))


def _lead(model: Classifier, features: Tensor) -> Objective:
    """Of the best rival over the class that these penultimate `features` have. It takes the `trunk`'s features."""
    own = model.logits(features).argmax(dim=1)

    def lead(moved: Tensor, rows: slice) -> Tensor:
        logits = model.logits(moved)
        return best_other(logits, own[rows]) - pick(logits, own[rows])

    return lead


class _Probes:
    def __init__(self, model: Classifier, images: Tensor) -> None:
        self.images = images[:: max(1, len(images) // PROBES)][:PROBES].detach().to(model.normalise.mean)
        self.features = model.trunk.embed_all(self.images)
        self.lead = _lead(model, self.features)

    def gradient(self, guide: Classifier) -> tuple[Tensor, bool]:
        """Also whether the features came out differently this time."""
        iterate, gradient = gradient_at(guide.trunk, self.images, self.lead)
        return gradient, bool((iterate.features - self.features).norm() > 1e-3 * self.features.norm())

    def step(self, guide: Classifier, gradient: Tensor, size: float) -> tuple[Tensor, Tensor]:
        """(N,) each: what a step along the gradient's sign gains, and what the gradient forecasts."""
        moved = (self.images + size * gradient.sign()).clamp(0, 1)
        gain = self.lead(guide.trunk.embed_all(moved), ALL) - self.lead(self.features, ALL)
        return gain, (gradient * (moved - self.images)).flatten(1).sum(dim=1)


def _alike(first: Tensor, second: Tensor) -> bool:
    return bool((F.cosine_similarity(first.flatten(1), second.flatten(1), eps=1e-30) > 0.99).all())


@torch.no_grad()
def find_masking(model: Classifier, images: Tensor, *, suspected: bool = False) -> Masking | None:
    """None for a network whose own gradient can be followed, which takes about three passes of four images to see."""
    if not len(images) or not (suspected or may_mask(model)):
        return None
    probes, straight = _Probes(model, images), guided(model)
    gradient, random = probes.gradient(straight)
    mended = any(layer.mended for layer in straight.modules() if isinstance(layer, Guided))
    if model.traits.smoothed:  # any change to an image draws fresh noise, so it is attacked as a random network is
        hidden = mended or suspected or not gradient.any()
        return Masking(_ranked_guides(model, probes, 1), random=True) if hidden else None
    if random and not mended:
        return Masking((guided(model, DRAWS, straight=False),), random)
    if not (suspected or random):
        own = probes.gradient(guided(model, straight=False))[0] if mended else gradient
        gain, forecast = probes.step(model, own, _NUDGE)
        faithful = (gain > forecast / _LEEWAY) & (gain < forecast * _LEEWAY)
        if faithful.all() and torch.allclose(own, gradient, rtol=1e-3, atol=1e-3 * float(own.abs().max())):
            return None
    return Masking(_ranked_guides(model, probes, DRAWS if random else 1), random)


def _ranked_guides(model: Classifier, probes: _Probes, draws: int) -> tuple[Classifier, ...]:
    """Those whose gradients exist and differ, by how far a step along each one gets. There is always one."""
    guides = guided(model, draws), guided(model, draws, bypass=True), guided(model, draws, straight=False)
    kept: list[tuple[float, Classifier, Tensor]] = []
    for guide in guides:
        gradient, _ = probes.gradient(guide)
        if gradient.any() and not any(_alike(gradient, other) for *_, other in kept):
            gain = float(probes.step(guide, gradient, _STRIDE)[0].sum())
            kept.append((gain if kept else gain + abs(gain) / 2, guide, gradient))  # the first is the likeliest
    return tuple(guide for _, guide, _ in sorted(kept, key=lambda each: -each[0])) or guides[:1]


@torch.no_grad()
def wins_unbounded(guide: Classifier, images: Tensor) -> Tensor:
    """(N,): whether following the gradient, with no limit on the change, alters each image's nearest class."""
    trunk = guide.trunk
    lead, won = _lead(guide, trunk.embed_all(images)), images.new_zeros(len(images), dtype=torch.bool)
    for iterate in pgd(trunk, images, lead, LINF, 1, decaying(1, _UNBOUNDED_STEPS, 0.15), momentum=0.4):
        won |= iterate.value > 0
        if won.all():
            break
    return won
