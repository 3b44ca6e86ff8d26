"""The verdict on the image under study, and its quick and its best proofs. All visitors share them."""

from torch import Tensor

from app.state.model_cache import Model, cached
from app.state.selected_image import SelectedImage
from gaussviz.certificates.proof import NORMS, Proof
from gaussviz.certificates.registry import best_proof
from gaussviz.inference.prediction import Verdicts

Proofs = dict[str, Proof]  # by norm


def verdict(model: Model, chosen: SelectedImage) -> Verdicts:
    return _verdict(model, chosen.key, chosen.image)


@cached(64)
def _verdict(model: Model, key: str, _image: Tensor) -> Verdicts:
    return model.predictor(_image[None])


def quick(chosen: SelectedImage, judged: Verdicts) -> Proofs:
    return {norm: judged.proof.in_norm(norm, chosen.image.numel()) for norm in NORMS}


def best(model: Model, chosen: SelectedImage, norm: str) -> Proof:
    return _best(model, chosen.key, norm, chosen.image)


@cached(256)
def _best(model: Model, key: str, norm: str, _image: Tensor) -> Proof:
    return best_proof(model.predictor, _image, norm)
