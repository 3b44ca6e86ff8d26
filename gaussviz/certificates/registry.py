"""The certifiers, and the questions that they answer. A new certifier is a file here, and its entry in `CERTIFIERS`."""

from dataclasses import replace
from typing import Any

import torch
from pydantic import ValidationError
from torch import Tensor, nn

from gaussviz.certificates.by_bounds import Bounds
from gaussviz.certificates.by_smoothing import Smoothing
from gaussviz.certificates.by_vote import Vote
from gaussviz.certificates.certifier import Certifier, Lipschitz
from gaussviz.certificates.proof import CLASS, NORMS, PROMISES, Proof
from gaussviz.certificates.radii import Prover
from gaussviz.data.images import NO_CLASS
from gaussviz.errors import InputError, check_choice
from gaussviz.listener import QUIET, Listener
from gaussviz.models.classifier import Classifier, check_images
from gaussviz.models.module_wrapper import as_classifier
from gaussviz.models.noise import resized, stretch

# The quickest first.
CERTIFIERS: dict[str, type[Certifier]] = {kind.name: kind for kind in (Lipschitz, Bounds, Smoothing)}
QUICKEST = next(iter(CERTIFIERS))


def _deterministic() -> list[Certifier]:
    return [kind() for kind in CERTIFIERS.values() if kind.deterministic]


def _slower(prover: Prover, norm: str) -> list[Certifier]:
    return [each for each in _deterministic()[1:] if each.can_improve(prover, norm)]


def quickest_is_best(prover: Prover, norm: str = "l2") -> bool:
    """Whether the proof that comes with a verdict is the best that we have for this model."""
    return not prover.model.traits.smoothed and not _slower(prover, norm)


class Best(Certifier):
    """The largest of each radius that any deterministic certifier proves. A hardened model has only its own proof.

    For one image, the proof's `method` is the certifier that gave the headline radius.
    """

    name = "best"
    title = "the best proof for each image"

    def prove(self, prover: Prover, images: Tensor, norm: str, listener: Listener = QUIET) -> Proof:
        if prover.model.traits.smoothed:
            return Vote().prove(prover, images, norm, listener)
        best, others = CERTIFIERS[QUICKEST]().prove(prover, images, norm, listener), _slower(prover, norm)
        for each in others:
            best = _better(best, each.improve(prover, images, best, listener))
        if norm == "l2" and others:
            best = self._with_linf(prover, images, best, listener)
        return best if len(images) == 1 or not others else replace(best, method=self.name)

    def _with_linf(self, prover: Prover, images: Tensor, best: Proof, listener: Listener) -> Proof:
        """An L∞ radius is an L2 radius too. It is searched for only where one try shows that it may be larger."""
        rows = torch.zeros(len(images), dtype=torch.bool)
        for each in _slower(prover, "linf"):
            tried = each.improve(prover, images, replace(best, norm="linf"), listener).radii
            rows |= ((tried >= best.radii) & (tried > 0)).any(dim=1)
        if not rows.any():
            return best
        linf = self.prove(prover, images[rows], "linf", listener)
        radii = torch.zeros_like(best.radii).index_put((rows,), linf.radii)
        return _better(best, best.with_radii(radii, method=linf.method))


def _better(first: Proof, second: Proof) -> Proof:
    """The larger of each radius, under the name of the proof with the larger headline."""
    winner = max(first, second, key=lambda it: (float(it.outlier_radius.sum()), float(it.radius.sum()), it.proven))
    return winner.with_radii(torch.maximum(first.radii, second.radii))


def _is_smoothed(model: nn.Module | None) -> bool:
    return isinstance(model, Classifier) and model.traits.smoothed


def smoothing_for(model: Classifier, **options: Any) -> Smoothing:
    chosen = certifier(Smoothing.name, model, **options)
    assert isinstance(chosen, Smoothing)
    return chosen


def choices() -> dict[str, type[Certifier]]:
    """What a user can ask for by name."""
    return CERTIFIERS | {Best.name: Best}


def certifier(method: str, model: nn.Module | None = None, **options: Any) -> Certifier:
    """An option that is None takes its default. Smoothing a `model` that is smoothed already proves its own vote."""
    kind = choices()[check_choice("proof", method, choices())]
    kind = Vote if kind is Smoothing and _is_smoothed(model) else kind
    given = {name: value for name, value in options.items() if value is not None}
    if unknown := [name for name in given if name not in kind.model_fields]:
        raise InputError(f"The {method} proof has no option '{unknown[0]}'.")
    try:
        return kind(**given)
    except ValidationError as error:
        first = error.errors()[0]
        raise InputError(f"The option '{first['loc'][0]}' is wrong: {first['msg'].lower()}.") from error


def _at_any_size(chosen: Certifier, model: Classifier, images: Tensor, listener: Listener) -> Proof:
    """The L2 proof for the model behind an average over areas, which brings `images` to its own size."""
    check_images(images)
    factor, fitted = stretch(images.shape[2:], model.card.shape[1:]), resized(images.detach(), model.card.shape[1:])
    model.check(fitted := fitted.clamp(0, 1))
    if isinstance(chosen, Smoothing) and chosen.radius:
        chosen = chosen.model_copy(update={"radius": chosen.radius * factor})
    proof = chosen.prove(Prover(model), fitted, "l2", listener)
    return proof.with_radii(proof.radii / factor, sigma=proof.sigma and proof.sigma / factor)


def certify(
    model: nn.Module,
    images: Tensor,
    norm: str = "l2",
    method: str | None = None,
    listener: Listener = QUIET,
    **options: Any,
) -> Proof:
    """Prove what `method` can about each image, in the norm "l2" or "linf". `options` are the certifier's fields.

    By default that is the Lipschitz bound or, for a hardened model, its vote. That one takes images of any size.
    """
    chosen = certifier(method or (Smoothing.name if _is_smoothed(model) else QUICKEST), model, **options)
    check_choice("norm", norm, NORMS)
    if isinstance(model, Classifier) and model.traits.smoothed:
        proof = _at_any_size(chosen, model, images, listener).in_norm(norm, images.shape[1:].numel())
    else:
        proof = chosen.prove(Prover(as_classifier(model, images)), images.detach(), norm, listener)
    return proof if images.is_mps else proof.to(images.device)  # MPS has no float64


def best_proof(prover: Prover, image: Tensor, norm: str = "l2") -> Proof:
    """For one image (C, H, W)."""
    return Best().prove(prover, image[None], check_choice("norm", norm, NORMS))


def promises_kept(prover: Prover, images: Tensor, norm: str, eps: float, wanted: Tensor) -> Tensor:
    """(N, 4): which of the `wanted` (N, 4) promises some deterministic certifier proves against the budget `eps`.

    That takes one look at the budget, where a radius takes a search.
    """
    check_choice("norm", norm, NORMS)
    if not eps >= 0:
        raise InputError(f"A budget must be 0 or more, not {eps}.")
    kept = torch.zeros_like(wanted)
    for each in _deterministic():
        left = wanted & ~kept
        if (rows := left.any(dim=1)).any():
            kept[rows] |= each.holds(prover, images[rows], norm, eps, left[rows])
    return kept & wanted


def is_certified(prover: Prover, images: Tensor, labels: Tensor, norm: str, eps: float) -> Tensor:
    """(N,): whether each image's nearest class is its label, and is proven to stay so against the budget `eps`."""
    wanted = torch.zeros(len(images), len(PROMISES), dtype=torch.bool)
    wanted[:, CLASS] = prover.labels(images) == labels.cpu()
    return promises_kept(prover, images, norm, eps, wanted)[:, CLASS]


def proven_against(prover: Prover, image: Tensor, label: int, norm: str, eps: float) -> str | None:
    """What is proven of one image (C, H, W) of this `label` against every change up to `eps`.

    "outlier" (it stays one), "held", "class" (the nearest stays), "unfooled" (no other class accepts it), or None.
    """
    classless, right = label == NO_CLASS, label == int(prover.labels(image[None]))
    wanted = torch.tensor([[right, right, right, classless]])
    stays, ashore, unfooled, at_sea = promises_kept(prover, image[None], norm, eps, wanted)[0].tolist()
    if stays:
        return "held" if ashore else "class"
    return "unfooled" if unfooled else "outlier" if at_sea else None
