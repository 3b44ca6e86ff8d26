"""What a model says about images: `predict` for its answers, and `Predictor` for whole verdicts with their proofs.

A verdict on a small image is worked out in float64, so that the batch makes no difference.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from gaussviz.certificates.by_vote import Vote
from gaussviz.certificates.proof import Proof
from gaussviz.certificates.radii import Prover
from gaussviz.certificates.registry import Best, quickest_is_best
from gaussviz.data.images import NO_CLASS, Split
from gaussviz.inference.features import score_images
from gaussviz.inference.rough import is_frozen_photo_model, quick_features
from gaussviz.listener import QUIET, Listener
from gaussviz.models.module_wrapper import as_classifier


class Answers(NamedTuple):
    """Each (N,), on the images' device."""

    label: Tensor  # the index of the most confident class, also for an outlier
    confidence: Tensor
    outlier: Tensor  # no class accepts the image


class Prediction(Answers):
    undecided: Tensor  # a hardened model's vote was split, so that the image counts as an outlier


def predict(model: nn.Module, images: Tensor) -> Prediction:
    """`model` is a gaussviz model, or any nn.Module that returns logits. Only one with islands finds outliers."""
    scored = score_images(as_classifier(model, images), images)
    found = Prediction(*(part.to(images.device) for part in (scored.predicted, scored.confidence, scored.outlier)))
    found.undecided = scored.undecided.to(images.device)
    return found


_MOST_EXACT_PIXELS = 96 * 96


def radius_field(norm: str, promise: str = "radius") -> str:
    """Of a record that has radii in L2 and in another norm."""
    return promise if norm == "l2" else f"{norm}_{promise}"


def answer_word(record: Mapping[str, Any]) -> str | None:
    """A record's answer as tables show it."""
    return "undecided" if record.get("undecided") else "outlier" if record.get("outlier") else record.get("label")


def headline_radius(record: Mapping[str, Any], norm: str = "l2") -> float | None:
    """How far the class is proven to stay or, for an outlier, how far it is proven to stay one."""
    return record.get(radius_field(norm, "outlier_radius" if record.get("outlier") else "radius"))


@dataclass(frozen=True)
class Verdicts:
    classes: tuple[str, ...]
    features: Tensor  # (N, d)
    log_confidences: Tensor  # (N, c)
    distances: Tensor | None  # (N, c), to the centroids of a head that has them
    outlier: Tensor  # (N,)
    undecided: Tensor  # (N,): those outliers on which a vote was split
    own_probability: Tensor | None  # (N,): the softmax that an adopted network itself gives its answer
    prove: Callable[[], Proof]
    voted: bool = False  # by a hardened model, whose smoothed answer is its verdict

    @cached_property
    def proof(self) -> Proof:
        """The quick proof in L2, worked out when it is first asked for: a verdict never waits for it.

        It is by the Lipschitz bound or, for a hardened model, by its vote.
        """
        return self.prove()

    @property
    def label(self) -> Tensor:
        """(N,): the most confident class; an outlier's nearest."""
        return self.log_confidences.argmax(dim=1)

    def headline_radius(self, index: int = 0) -> float | None:
        return self.proof.headline(bool(self.outlier[index]), index)

    def top_two(self) -> tuple[int, int]:
        """The first image's nearest class and its nearest rival. A lone class stands for both."""
        first, second, *_ = 2 * self.log_confidences[0].argsort(descending=True, stable=True)[:2].tolist()
        return first, second

    def presumed_labels(self, truth: int | None = None) -> Tensor:
        """(N,): the model's answers, taken as what an attack sets out to break.

        An outlier belongs to no class, unless its nearest one is known to be the `truth`.
        """
        label = self.label
        return label.masked_fill(self.outlier & (label != (NO_CLASS if truth is None else truth)), NO_CLASS)

    def answer(self, index: int = 0) -> dict[str, Any]:
        """One image's verdict in plain values. An outlier's label is its nearest class."""
        answer = {
            "label": self.classes[self.label[index]],
            "confidence": self.log_confidences[index].max().exp().item(),
            "outlier": bool(self.outlier[index]),
        }
        if self.voted:
            answer["undecided"] = bool(self.undecided[index])
        if self.own_probability is not None:
            answer["own_probability"] = self.own_probability[index].item()
        return answer

    def record(self, proof: Proof, index: int = 0) -> dict[str, Any]:
        """The `answer`, with what a proof for these images says."""
        answer = self.answer(index)
        about = {"proof": proof.method, "norm": proof.norm}
        if proof.sigma is None:
            return answer | radii_of(proof, index) | about
        about_noise = {"sigma": proof.sigma, "probability": proof.probability}
        if self.voted:
            return answer | radii_of(proof, index) | about | about_noise | {"growing": proof.growing}
        label = int(proof.label[index])
        smoothed = {
            "smoothed_label": self.classes[label] if label >= 0 else None,
            "smoothed_radius": proof.radius[index].item(),
        }
        return answer | about | smoothed | about_noise


def radii_of(proof: Proof, index: int = 0, named: str = "l2") -> dict[str, float | None]:
    """A record's fields, which are `named` for a norm."""
    promises = {"radius": False, "outlier_radius": True}
    return {radius_field(named, promise): proof.headline(outlier, index) for promise, outlier in promises.items()}


class Predictor(Prover):
    """Gives any number of verdicts for one model."""

    @property
    def _is_large(self) -> bool:
        """Float64 would take seconds, so a verdict is in float32 and only its proof is not."""
        _, height, width = self.model.card.shape
        return self.network is not None and (height * width > _MOST_EXACT_PIXELS or not self.is_exact)

    @cached_property
    def has_quick_proof(self) -> bool:
        """Whether the proof that comes with a verdict is its best, in each of the model's norms."""
        return all(quickest_is_best(self, norm) for norm in self.model.card.norms)

    @property
    def together(self) -> int:
        """How many images may share a batch, with no change to any verdict."""
        exact = self.network is not None and not self._is_large
        return 4 * self.model.batch if exact or is_frozen_photo_model(self.model) else 1

    def best_records(self, images: Tensor, listener: Listener = QUIET) -> list[dict[str, Any]]:
        """Each image's verdict, with the best proof in each of the model's norms."""
        verdicts, (first, *others) = self(images), self.model.card.norms
        proof = verdicts.proof if quickest_is_best(self, first) else Best().prove(self, images, first, listener)
        records = [verdicts.record(proof, index) for index in range(len(images))]
        for norm in others:
            proof = Best().prove(self, images, norm, listener)
            records = [record | radii_of(proof, index, norm) for index, record in enumerate(records)]
        return records

    def _seen(self, images: Tensor | Split) -> Tensor:
        if is_frozen_photo_model(self.model):
            return quick_features(self.model, images).to(self.end.device).double()
        return self.rough_penultimate(images) if self._is_large else self.penultimate(images)

    def embed(self, images: Tensor | Split) -> Tensor:
        """φ as a verdict has it."""
        return self.end.map_features(self._seen(images))

    def _proving(self, images: Tensor, penultimate: Tensor) -> Callable[[], Proof]:
        if self.model.traits.smoothed:
            return partial(Vote().first, self, images.clone())
        return (
            partial(self.lipschitz_proof, images.clone()) if self._is_large else partial(self.proof_from, penultimate)
        )

    @torch.no_grad()
    def __call__(self, images: Tensor) -> Verdicts:
        self.model.check(images)
        penultimate = self._seen(images)
        features = self.end.map_features(penultimate)
        log_confidences, distances = self.head(features), self.head.distances(features)
        return Verdicts(
            self.model.classes,
            features.cpu(),
            log_confidences.cpu(),
            None if distances is None else distances.cpu(),
            self.model.is_outlier(log_confidences).cpu(),
            self.end.split_votes(penultimate)[1].cpu(),
            None
            if self.end.islands is None or len(self.model.classes) == 1
            else self.end.logits(penultimate).softmax(dim=1).amax(dim=1).cpu(),
            self._proving(images, penultimate),
            self.model.traits.smoothed,
        )
