"""The proofs about the image under study: the quick ones, and the best, which all visitors share."""

from torch import Tensor

from app.state.model_cache import Model, cached
from app.state.selected_image import SelectedImage
from gaussviz.certificates.proof import NORMS, Proof
from gaussviz.certificates.registry import best_proof
from gaussviz.inference.predictor import Verdicts

Proofs = dict[str, Proof]  # by norm


def quick(chosen: SelectedImage, verdict: Verdicts) -> Proofs:
    return {norm: verdict.proof.in_norm(norm, chosen.image.numel()) for norm in NORMS}


def best(model: Model, chosen: SelectedImage, norm: str) -> Proof:
    return _best(model, chosen.key, norm, chosen.image)


@cached(256)
def _best(model: Model, key: str, norm: str, _image: Tensor) -> Proof:
    return best_proof(model.predictor, _image, norm)
