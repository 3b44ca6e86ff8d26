"""The paper's four attacks, as it runs them: through advertorch, on the model's own training loss."""

from typing import NamedTuple

from torch import Tensor

from gaussviz.models.classifier import Classifier

PAPER_EPS = 0.1  # in both norms
_PGD = {"nb_iter": 40, "eps_iter": 0.01}


class PaperAttack(NamedTuple):
    title: str
    norm: str | None  # None for no budget
    adversary: str | None  # advertorch's class, for an attack that follows the loss
    settings: dict[str, float]


PAPER_ATTACKS = {
    "fgsm": PaperAttack("FGSM", "linf", "GradientSignAttack", {}),
    "pgd-linf": PaperAttack("PGD L∞", "linf", "LinfPGDAttack", _PGD),
    "pgd-l2": PaperAttack("PGD L2", "l2", "L2PGDAttack", _PGD),
    "cw": PaperAttack("C&W", None, None, {}),
}
# Of the worst case that stands beside each. Within L∞ 1 lies every image.
PAPER_BUDGETS = {name: (each.norm, PAPER_EPS) if each.norm else ("linf", 1.0) for name, each in PAPER_ATTACKS.items()}


def paper_attack(
    model: Classifier, images: Tensor, labels: Tensor, name: str, eps: float = PAPER_EPS, seed: int | None = 0
) -> Tensor:
    """The last iterate of one of them. PGD starts at random, or at the image if `seed` is None."""
    from gaussviz.attacks.advertorch_attacks import carlini_wagner, maximise_loss  # advertorch is slow to import

    _, _, adversary, settings = PAPER_ATTACKS[name]
    if adversary is None:
        return carlini_wagner(model, images, labels, None, iterations=100, settings=settings)
    start = {"rand_init": seed is not None} if settings else {}
    return maximise_loss(model, images, labels, adversary, {"eps": eps, **settings, **start}, seed or 0)
