"""One image's bracket: proven safe up to here, unknown, broken from there on. Also Theorem 2's terms."""

import math
from dataclasses import dataclass

from torch import Tensor

from gaussviz.attacks.defaults import effort
from gaussviz.attacks.geometry import BALLS, L2, Ball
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
    """The promise is that the class stays or, for an outlier, that it stays one. Sizes are in the norm of `ball`."""

    ball: Ball
    proven: float | None  # by the quick proof; None without one
    broken: float | None  # the size of the smallest attack found; None if none was
    image: Tensor  # (C, H, W): that attack
    after: Verdicts
    pair: tuple[int, int]  # the image's nearest class and its rival
    theorem_two: TheoremTwo | None


def _theorem_two(predictor: Predictor, before: Verdicts, after: Verdicts, pair: tuple[int, int]) -> TheoremTwo | None:
    centres = None if isinstance(predictor.head, DuqHead) else predictor.head.centres()
    if centres is None or math.isinf(predictor.lipschitz):
        return None
    home, away = centres[list(pair)].cpu()
    lengths = (away - home, after.features[0] - away, before.features[0] - home)
    between, from_attacked, from_image = (float(length.norm()) for length in lengths)
    return TheoremTwo(between, from_attacked, from_image, predictor.lipschitz)


def _smallest(model: Classifier, image: Tensor, labels: Tensor, ball: Ball) -> Tensor:
    """(1, C, H, W). Where a flat gradient stalls the search in this norm, another norm's attack still counts."""
    for each in dict.fromkeys((ball, *BALLS.values())):
        found = smallest_attack(model, image[None], labels, effort(model).rivals, ball=each)
        if found.size.isfinite():
            break
    return found.images.cpu()


def bracket(model: Classifier, predictor: Predictor, image: Tensor, ball: Ball = L2) -> Bracket:
    before = predictor(image[None])
    own, outlier = int(before.label), bool(before.outlier)
    found = _smallest(model, image, before.presumed_labels(), ball)
    after = predictor(found)
    succeeded = not after.outlier if outlier else int(after.label) != own
    pair = own, next(k for k in after.top_two() if k != own)
    return Bracket(
        ball,
        before.proof.in_norm(ball.name, image.numel()).headline(outlier),
        float(ball.size(found.double() - image)) if succeeded else None,
        found[0],
        after,
        pair,
        _theorem_two(predictor, before, after, pair) if succeeded and not outlier and ball is L2 else None,
    )
