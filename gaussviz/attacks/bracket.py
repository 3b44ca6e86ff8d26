"""One image's bracket: proven safe up to here, unknown, broken from there on. Also Theorem 2's terms."""

import math
from dataclasses import dataclass

from torch import Tensor

from gaussviz.attacks.defaults import effort
from gaussviz.attacks.geometry import L2
from gaussviz.attacks.smallest import smallest_attack
from gaussviz.inference.predictor import Predictor, Verdicts
from gaussviz.models.classifier import Classifier
from gaussviz.models.heads import DuqHead


@dataclass(frozen=True)
class TheoremTwo:
    """‖Δ‖ ≥ (‖Z_l − Z_k‖ − ‖φ(x+Δ) − Z_l‖ − ‖φ(x) − Z_k‖) / L, for one attack Δ."""

    between: float
    from_attacked: float
    from_image: float
    lipschitz: float

    @property
    def bound(self) -> float:
        return (self.between - self.from_attacked - self.from_image) / self.lipschitz


@dataclass(frozen=True)
class Bracket:
    """The promise is that the class stays or, for an outlier, that it stays one."""

    proven: float | None  # L2; None without a proof
    broken: float | None  # L2 size of the smallest attack found; None if none was
    image: Tensor  # (C, H, W): that attack
    after: Verdicts
    pair: tuple[int, int]  # the image's nearest class and its rival
    theorem_two: TheoremTwo | None


def bracket(model: Classifier, predictor: Predictor, image: Tensor) -> Bracket:
    before = predictor(image[None])
    proof, outlier = before.proof, bool(before.outlier)
    found = smallest_attack(model, image[None], before.presumed_labels(), targets=effort(model).rivals).images.cpu()
    after, own = predictor(found), int(proof.label)
    succeeded = not after.outlier if outlier else int(after.proof.label) != own
    rival = next(k for k in after.log_confidences[0].topk(2).indices.tolist() if k != own)
    head, terms = predictor.head, None
    centres = None if isinstance(head, DuqHead) else head.centres()
    if succeeded and not outlier and centres is not None and math.isfinite(proof.lipschitz):
        home, away = centres[[own, rival]].cpu()
        lengths = (away - home, after.features[0] - away, before.features[0] - home)
        between, from_attacked, from_image = (float(length.norm()) for length in lengths)
        terms = TheoremTwo(between, from_attacked, from_image, proof.lipschitz)
    return Bracket(
        before.headline_radius(),
        float(L2.size(found.double() - image)) if succeeded else None,
        found[0],
        after,
        (own, rival),
        terms,
    )
