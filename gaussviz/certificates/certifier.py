"""The interface of a certifier, and the quickest one: distances in feature space, divided by the Lipschitz bound."""

from abc import abstractmethod
from typing import ClassVar

import torch
from torch import Tensor

from gaussviz.certificates.proof import Proof
from gaussviz.certificates.radii import Prover
from gaussviz.listener import QUIET, Listener
from gaussviz.models.card import Record


class Certifier(Record):
    """One kind of proof. Its fields are its options."""

    name: ClassVar[str]
    title: ClassVar[str]  # completes "proven by …"
    deterministic: ClassVar[bool] = True  # its proofs are certain, and about the network itself

    @abstractmethod
    def prove(self, prover: Prover, images: Tensor, norm: str, listener: Listener = QUIET) -> Proof:
        """The radii of `images` (N, C, H, W), on the CPU."""

    def can_improve(self, prover: Prover, norm: str) -> bool:
        """Whether it is worth asking for this model once the quickest proof is known."""
        return True

    def improve(self, prover: Prover, images: Tensor, known: Proof, listener: Listener = QUIET) -> Proof:
        """As `prove`, but it may give 0 wherever it cannot beat a proof that is known already."""
        return self.prove(prover, images, known.norm, listener)

    def holds(self, prover: Prover, images: Tensor, norm: str, eps: float, wanted: Tensor) -> Tensor:
        """(N, 4): whether each promise is proven against every change up to `eps`, at least where `wanted` (N, 4)."""
        return torch.gt(self.prove(prover, images, norm).radii, eps)

    def caveat(self, prover: Prover, listener: Listener = QUIET) -> str:
        """What must be said wherever its radii are shown."""
        return ""


class Lipschitz(Certifier):
    name = "lipschitz"
    title = "the Lipschitz bound"

    def prove(self, prover: Prover, images: Tensor, norm: str, listener: Listener = QUIET) -> Proof:
        return prover.lipschitz_proof(images).in_norm(norm, images.shape[1:].numel())
