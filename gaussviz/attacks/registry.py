"""The attacks by name. A new one is an `Attack` and its entry here."""

from gaussviz.attacks.base import Attack
from gaussviz.attacks.carlini_wagner import CarliniWagner
from gaussviz.attacks.corruptions import CORRUPTIONS
from gaussviz.attacks.geometry import L2, LINF
from gaussviz.attacks.gradient import Fgsm, Pgd
from gaussviz.errors import check_choice

ATTACKS: dict[str, Attack] = {
    "fgsm": Fgsm(),
    "pgd-linf": Pgd(LINF),
    "pgd-l2": Pgd(L2),
    "cw": CarliniWagner(),
    **CORRUPTIONS,
}
DEFAULT_ATTACK = "pgd-linf"


def attack_named(name: str) -> Attack:
    return ATTACKS[check_choice("attack", name, ATTACKS)]
