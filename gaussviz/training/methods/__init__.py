"""What each training method adds to the one loop. A new method is a file here, and its entry in `METHODS`."""

from gaussviz.errors import check_choice
from gaussviz.training.methods.adversarial import Adversarial
from gaussviz.training.methods.base import Method
from gaussviz.training.methods.certified import Certified
from gaussviz.training.methods.ddu import Ddu
from gaussviz.training.methods.duq import Duq
from gaussviz.training.methods.gauss import Gauss
from gaussviz.training.methods.interval import IntervalTraining

# In the order in which lists show their models.
METHODS: dict[str, type[Method]] = {
    "softmax": Method,
    "at": Adversarial,
    "duq": Duq,
    "ddu": Ddu,
    "gauss": Gauss,
    "certified": Certified,
    "interval": IntervalTraining,
}


def method_named(name: str) -> type[Method]:
    return METHODS[check_choice("method", name, METHODS)]


def folder_methods() -> dict[str, type[Method]]:
    """Those that can train on a user's own images."""
    return {name: method for name, method in METHODS.items() if method.folder_defaults is not None}
