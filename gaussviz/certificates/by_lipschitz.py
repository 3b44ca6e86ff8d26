"""The quick certifier: distances in feature space, divided by the network's Lipschitz bound."""

from torch import Tensor

from gaussviz.certificates.certifier import Certifier
from gaussviz.certificates.proof import Proof
from gaussviz.certificates.radii import Prover
from gaussviz.listener import QUIET, Listener


class Lipschitz(Certifier):
    name = "lipschitz"
    title = "the Lipschitz bound"

    def prove(self, prover: Prover, images: Tensor, norm: str, listener: Listener = QUIET) -> Proof:
        return prover.lipschitz_proof(images).in_norm(norm, images.shape[1:].numel())
