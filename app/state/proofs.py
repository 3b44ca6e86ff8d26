"""The verdict on the image under study, and its quick and its best proofs."""

import threading
from collections.abc import Iterator
from itertools import count

from torch import Tensor

from app.state.model_cache import Model, cached_for_images
from app.state.selected_image import SelectedImage
from gaussviz.certificates.by_vote import Copies, Vote, copies_of
from gaussviz.certificates.proof import NORMS, Proof
from gaussviz.certificates.registry import best_proof
from gaussviz.inference.prediction import Verdicts

Proofs = dict[str, Proof]  # by norm
_CLOUD = 24  # noisy copies


def verdict(model: Model, chosen: SelectedImage) -> Verdicts:
    return _verdict(model, chosen.key, chosen.image)


@cached_for_images(64)
def _verdict(model: Model, key: str, _image: Tensor) -> Verdicts:
    return model.predictor(_image[None])


def quick(chosen: SelectedImage, judged: Verdicts) -> Proofs:
    return _in_each_norm(chosen, judged.proof)


def _in_each_norm(chosen: SelectedImage, proof: Proof) -> Proofs:
    return {norm: proof.in_norm(norm, chosen.image.numel()) for norm in NORMS}


class _Growth:
    """A hardened model's proofs for one image. A visitor who leaves loses none of the draws so far."""

    def __init__(self, coming: Iterator[Proof]) -> None:
        self._coming, self._known, self._lock = coming, list[Proof](), threading.Lock()

    def __iter__(self) -> Iterator[Proof]:
        for number in count():
            with self._lock:
                if number == len(self._known) and (proof := next(self._coming, None)):
                    self._known.append(proof)
            if number == len(self._known):
                return
            yield self._known[number]


@cached_for_images(64)
def _growth(model: Model, key: str, _image: Tensor) -> _Growth:
    return _Growth(Vote().growing(model.predictor, _image))


def growing(model: Model, chosen: SelectedImage) -> Iterator[Proofs]:
    """A hardened model's proofs after the quick one, each from more draws. Any other model has none."""
    if model.network.traits.smoothed:
        first = verdict(model, chosen).proof.draws
        yield from (_in_each_norm(chosen, it) for it in _growth(model, chosen.key, chosen.image) if it.draws > first)


def copies(model: Model, chosen: SelectedImage) -> Copies | None:
    """None unless the model is hardened."""
    return _copies(model, chosen.key, chosen.image) if model.network.traits.smoothed else None


@cached_for_images(64)
def _copies(model: Model, key: str, _image: Tensor) -> Copies:
    return copies_of(model.network, _image, _CLOUD)


def best(model: Model, chosen: SelectedImage, norm: str) -> Proof:
    if model.network.traits.smoothed:
        return [quick(chosen, verdict(model, chosen)), *growing(model, chosen)][-1][norm]
    return _best(model, chosen.key, norm, chosen.image)


@cached_for_images(256)
def _best(model: Model, key: str, norm: str, _image: Tensor) -> Proof:
    return best_proof(model.predictor, _image, norm)
